//! Rows from the elements of arrays, maps and VARIANTs: LATERAL VIEW, UNNEST, and `explode` in a SELECT list.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_variant::is_variant;
use datafusion::common::{Column, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast::{self, TableFactor};

use super::from::aliased;
use super::grouping::refuse_aggregates;
use super::refuse_clauses;
use crate::binder::context::{Binder, Typed, contains, project, substitute};
use crate::binder::functions::{arguments, function_name};
use crate::binder::routines::Routine;
use crate::binder::scope::{Named, Outer, Relation, Scope};
use crate::binder::types::type_name;

const FUNCTIONS: &[&str] = &["explode", "inline", "json_tuple", "posexplode", "stack", "unnest", "variant_explode"];

/// A call that yields rows.
pub struct Generator {
    /// One of [`FUNCTIONS`].
    pub function: String,
    pub args: Vec<ast::Expr>,
    pub alias: Option<ast::TableAlias>,
    /// A row without elements is kept, with NULLs.
    pub keeps_empty: bool,
}

impl Generator {
    pub fn new(
        name: &ast::ObjectName,
        args: &[ast::FunctionArg],
        alias: Option<ast::TableAlias>,
    ) -> Result<Option<Self>> {
        let name = function_name(name);
        let function = name.strip_suffix("_outer").unwrap_or(&name);
        if !FUNCTIONS.contains(&function) {
            return Ok(None);
        }
        let args = arguments(&name, args.to_vec())?;
        Ok(Some(Self { function: function.into(), args, alias, keeps_empty: function != name }))
    }

    pub fn of(factor: &TableFactor) -> Result<Option<Self>> {
        let generator = match factor {
            TableFactor::Table {
                name,
                alias,
                args: Some(ast::TableFunctionArgs { args, .. }),
                with_ordinality: false,
                ..
            }
            | TableFactor::Function { name, alias, args, with_ordinality: false, .. } => {
                Self::new(name, args, alias.clone())?
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality: false, .. } => Some(Self {
                function: "unnest".into(),
                args: array_exprs.clone(),
                alias: alias.clone(),
                keeps_empty: false,
            }),
            _ => None,
        };
        let is_sampled = generator.is_some() && matches!(factor, TableFactor::Table { sample: Some(_), .. });
        refuse_clauses(&[(is_sampled, "TABLESAMPLE on explode and the like")])?;
        Ok(generator)
    }

    pub fn of_view(view: ast::LateralView) -> Result<Self> {
        let column = |name| ast::TableAliasColumnDef { name, data_type: None };
        let name = Some(&view.lateral_view_name).filter(|name| !name.0.is_empty());
        let name = name.map(|name| super::unqualified(name, "LATERAL VIEW")).transpose()?;
        let alias = name.map(|name| ast::TableAlias {
            explicit: false,
            name: name.clone(),
            columns: view.lateral_col_alias.into_iter().filter(|name| !name.value.is_empty()).map(column).collect(),
            at: None,
        });
        let generator = match &view.lateral_view {
            ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) => {
                Self::new(name, &list.args, alias)?
            }
            _ => None,
        };
        let generator = generator.ok_or_else(|| {
            Error::invalid(format!("LATERAL VIEW takes one of {}, not {}", FUNCTIONS.join(", "), view.lateral_view))
        })?;
        Ok(Self { keeps_empty: generator.keeps_empty || view.outer, ..generator })
    }
}

impl Binder<'_> {
    /// Repeats each row of `left` for each element that the generator yields for it.
    pub(super) fn explode(&mut self, left: Relation, generator: Generator, outer: Outer<'_>) -> Result<Relation> {
        let function = generator.function.as_str();
        let mut args = self.exprs(generator.args, &Scope::new(&left.columns, outer))?;
        args.iter().try_for_each(|arg| refuse_aggregates(&arg.expr, function))?;
        let mut function = function;
        if matches!(function, "stack" | "json_tuple") {
            (args, function) = (vec![self.rows_of_arguments(function, args)?], "inline");
        }
        if args.is_empty() || (args.len() > 1 && function != "unnest") {
            return Err(Error::invalid(format!("{function} takes one argument")));
        }
        let plan = self.join_subqueries(left.plan, args.iter_mut().map(|arg| &mut arg.expr))?;

        // Each list, and whether its elements are structs whose fields become the columns.
        let mut lists = Vec::new();
        for arg in args {
            let (list, is_spread) = match (function, &arg.data_type) {
                ("variant_explode", _) => (self.call(function, vec![arg])?, true),
                (_, DataType::Map(..)) => (self.call("map_entries", vec![arg])?, true),
                _ => (arg, function == "inline"),
            };
            let element = self.array_element_type(function, &list)?;
            let list = self.coerce(list, &DataType::new_list(element, true))?;
            if function == "posexplode" {
                let returns = DataType::new_list(DataType::Int32, true);
                lists.push((self.kernel(Routine::POSITIONS, returns).call([list.clone()]), "pos", false));
            }
            lists.push((list, "col", is_spread));
        }
        let exprs = lists.iter().map(|(list, ..)| match generator.keeps_empty {
            true => self.kernel(Routine::NULL_IF_EMPTY, list.data_type.clone()).call([list.clone()]).expr,
            false => list.expr.clone(),
        });
        let (plan, elements) = self.unnest(plan, exprs.collect(), generator.keeps_empty)?;

        let (mut spellings, mut values) = (Vec::new(), Vec::new());
        for (element, (_, name, is_spread)) in elements.into_iter().zip(lists) {
            let element = Typed::of(Expr::Column(element), plan.schema())?;
            match &element.data_type {
                DataType::Struct(fields) if is_spread && !is_variant(&element.data_type) => {
                    for field in fields {
                        values.push(self.subscript(element.clone(), Typed::literal(field.name().as_str()))?.expr);
                        spellings.push(field.name().clone());
                    }
                }
                _ => {
                    values.push(element.expr);
                    spellings.push(name.into());
                }
            }
        }
        // As in PostgreSQL, a single column goes by the alias too: `UNNEST(xs) AS x`.
        if let ([only], Some(alias), "unnest") = (&mut spellings[..], &generator.alias, function) {
            only.clone_from(&alias.name.value);
        }
        let (plan, added) = self.extend(plan, values, function)?;
        let added = spellings.into_iter().zip(added).map(|(spelling, column)| Named::of(spelling, column, &plan));
        let added = aliased(Relation { columns: added.collect::<Result<_>>()?, plan }, generator.alias.as_ref())?;
        Ok(Relation { plan: added.plan, columns: left.columns.into_iter().chain(added.columns).collect() })
    }

    pub fn array_element_type(&self, function: &str, array: &Typed) -> Result<DataType> {
        match &array.data_type {
            DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                Ok(element.data_type().clone())
            }
            variant if is_variant(variant) => Err(Error::invalid(format!(
                "{function} cannot take a VARIANT. Use LATERAL VIEW variant_explode(v), or CAST it to ARRAY<VARIANT>."
            ))),
            other => Err(Error::invalid(format!("{function} needs an ARRAY here, not {}", type_name(other)))),
        }
    }

    /// Plans the `explode` calls among a SELECT's expressions. Several advance side by side.
    pub(super) fn explode_in_place(&mut self, plan: LogicalPlan, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
        let is_call = |part: &Expr| matches!(part, Expr::Unnest(_));
        let mut lists: Vec<Expr> = Vec::new();
        for expr in exprs.iter_mut().filter(|expr| contains(expr, is_call)) {
            substitute(expr, |part| {
                if let Expr::Unnest(call) = part
                    && !contains(&call.expr, is_call)
                    && !lists.contains(&call.expr)
                {
                    lists.push((*call.expr).clone());
                }
                Ok(None)
            })?;
        }
        if lists.is_empty() {
            return Ok(plan);
        }
        let (plan, elements) = self.unnest(plan, lists.clone(), false)?;
        for expr in exprs.iter_mut() {
            substitute(expr, |part| {
                let Expr::Unnest(call) = part else { return Ok(None) };
                Ok(lists
                    .iter()
                    .zip(&elements)
                    .find(|(list, _)| **list == *call.expr)
                    .map(|(_, c)| Expr::Column(c.clone())))
            })?;
        }
        self.explode_in_place(plan, exprs)
    }

    fn unnest(&mut self, plan: LogicalPlan, lists: Vec<Expr>, keeps_null: bool) -> Result<(LogicalPlan, Vec<Column>)> {
        let (lists, columns): (Vec<_>, Vec<_>) = lists.into_iter().map(|list| self.name_expr(list, "element")).unzip();
        let exprs = plan.schema().columns().into_iter().map(Expr::Column).chain(lists).collect();
        let options = UnnestOptions::new().with_preserve_nulls(keeps_null);
        let plan =
            LogicalPlanBuilder::from(project(plan, exprs)?).unnest_columns_with_options(columns.clone(), options)?;
        Ok((plan.build()?, columns))
    }
}
