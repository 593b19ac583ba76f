//! Calls of aggregate functions, also over a window.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_scalar::arithmetic::Operator;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{Expr, SortExpr, WindowFunctionDefinition, lit, when};
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::catalog::{Function, Planning};
use super::windows::Window;
use super::{arguments, cannot_call, exactly, fields_of};
use crate::binder::context::{Binder, Typed, contains};
use crate::binder::routines::Routine;
use crate::binder::scope::Scope;
use crate::binder::types::refuse_variant;

/// The order of their rows shows in the result.
const ORDERED: &[&str] = &["array_agg", "first_value", "last_value", "nth_value", "string_agg"];
/// Repeated values do not show in their result.
const IGNORE_REPEATS: &[&str] = &["approx_distinct", "bit_and", "bit_or", "bool_and", "bool_or", "max", "min"];
const TAKE_DISTINCT: &[&str] = &[
    "array_agg",
    "avg",
    "bit_xor",
    "count",
    "median",
    "percentile_cont",
    "stddev",
    "stddev_pop",
    "string_agg",
    "sum",
    "var",
    "var_pop",
];

/// All of a call but its function and arguments.
#[derive(Clone, Default)]
pub struct Clauses {
    pub is_distinct: bool,
    /// For `mode` and `percentile_disc`: WITHIN GROUP has DESC.
    pub is_descending: bool,
    pub ignores_nulls: Option<bool>,
    pub filter: Option<Expr>,
    pub order_by: Vec<SortExpr>,
    pub window: Option<Window>,
}

impl Binder<'_> {
    /// `written` is the name that the user wrote.
    pub(super) fn aggregate_call(
        &mut self,
        written: &str,
        function: &Function,
        call: ast::Function,
        scope: &Scope<'_>,
    ) -> Result<Typed> {
        // In `sum(x) AS x ... ORDER BY sum(x)` the argument is the table's column.
        let scope = &Scope { outputs_first: false, ..*scope };
        let (args, mut clauses) = self.call_parts(written, function.name(), call, scope)?;
        let mut args = self.fit_arguments(written, function, args)?;
        refuse_misplaced(written, &args, &clauses)?;

        let mut name = function.name();
        if let Some(derived) = self.derived_aggregate(name, &args, &clauses)? {
            return Ok(derived);
        }
        if name == "string_agg" && args.len() == 1 {
            args.push(Typed::literal(""));
        }
        if name == "count" && clauses.is_distinct && args.len() > 1 {
            args = vec![self.tuple_without_nulls(args)?];
        }
        if matches!(name, "first_value" | "last_value" | "any_value") && args.len() == 2 {
            clauses.ignores_nulls = args.pop().map(|flag| flag.expr.as_literal() == Some(&ScalarValue::from(true)));
        }
        if let Some(general) =
            [("any_value", "first_value"), ("collect_list", "array_agg"), ("collect_set", "array_agg")]
                .into_iter()
                .find_map(|(special, general)| (special == name).then_some(general))
        {
            clauses.is_distinct |= name == "collect_set";
            (name, clauses.ignores_nulls) = (general, clauses.ignores_nulls.or(Some(true)));
        }
        let is_navigation = matches!(function.planning, Planning::Window)
            || (clauses.window.is_some() && matches!(name, "first_value" | "last_value" | "nth_value"));
        let takes_null_treatment = matches!(name, "array_agg" | "first_value" | "last_value" | "lag" | "lead")
            || (name == "nth_value" && is_navigation);
        if clauses.ignores_nulls.is_some() && !takes_null_treatment {
            return Err(Error::unsupported(format!("IGNORE NULLS and RESPECT NULLS are not supported on {written}")));
        }
        clauses.is_distinct &= !IGNORE_REPEATS.contains(&name);
        if clauses.is_distinct && !TAKE_DISTINCT.contains(&name) {
            return Err(Error::unsupported(format!("DISTINCT is not supported on {written}")));
        }
        if !ORDERED.contains(&name) {
            clauses.order_by.clear();
        }
        if is_navigation {
            return self.window_function(written, name, args, clauses);
        }
        if clauses.is_distinct {
            args = self.distinct_arguments(name, args, &mut clauses)?;
        }
        self.typed_aggregate(name, args, clauses)
    }

    fn call_parts(
        &mut self,
        written: &str,
        name: &str,
        call: ast::Function,
        scope: &Scope<'_>,
    ) -> Result<(Vec<Typed>, Clauses)> {
        let FunctionArguments::List(list) = call.args else {
            return Err(Error::invalid(format!(
                "{written} takes its arguments in parentheses, and a subquery needs its own"
            )));
        };
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let mut args = match (name, &list.args[..]) {
            ("count", [] | [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) if !is_distinct => {
                vec![Typed::literal(1_i64)]
            }
            _ => self.exprs(arguments(written, list.args)?, scope)?,
        };
        let (mut order_by, mut null_treatment, mut is_descending) = (Vec::new(), call.null_treatment, false);
        for clause in list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) if call.within_group.is_empty() => order_by = keys,
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => null_treatment = Some(treatment),
                other => return Err(Error::unsupported(format!("{other} is not supported in this call of {written}"))),
            }
        }
        if name == "string_agg" && !call.within_group.is_empty() {
            order_by = call.within_group;
        } else if let ("mode" | "percentile_disc", [key]) = (name, &call.within_group[..]) {
            args.insert(0, self.expr(key.expr.clone(), scope)?);
            is_descending = key.options.asc == Some(false);
        } else if name.contains("percentile_cont")
            && let [key] = &call.within_group[..]
        {
            args.insert(0, self.expr(key.expr.clone(), scope)?);
            let place = 1 + usize::from(name.ends_with("weight"));
            if let Some(fraction) = args.get_mut(place).filter(|_| key.options.asc == Some(false)) {
                *fraction = self.arithmetic(Typed::literal(1_i64), Operator::Subtract, fraction.clone())?;
            }
        } else if !call.within_group.is_empty() {
            return Err(Error::unsupported(format!("this WITHIN GROUP is not supported on {written}")));
        }
        if call.over.is_some() && !order_by.is_empty() {
            return Err(Error::unsupported(format!(
                "ORDER BY among the arguments of {written} is not supported with OVER"
            )));
        }
        let clauses = Clauses {
            is_descending,
            is_distinct,
            ignores_nulls: null_treatment.map(|treatment| treatment == ast::NullTreatment::IgnoreNulls),
            filter: call.filter.map(|filter| self.condition(*filter, scope, "FILTER")).transpose()?,
            order_by: self.sort_keys(order_by, is_distinct, scope)?.0,
            window: call.over.map(|over| self.window(over, scope)).transpose()?,
        };
        Ok((args, clauses))
    }

    /// DISTINCT goes by bytes, and wants its own argument as the sort key.
    pub(super) fn distinct_arguments(&self, name: &str, args: Vec<Typed>, clauses: &mut Clauses) -> Result<Vec<Typed>> {
        let mut distinct = Vec::new();
        for (index, arg) in args.into_iter().enumerate() {
            let written = arg.expr.clone();
            let key = match &arg.data_type {
                _ if index > 0 && name != "count" => arg,
                _ if name == "count" => self.equality_key(arg, "made DISTINCT")?,
                float if float.is_floating() => self.positive_zeros(arg),
                _ => self.canonical(arg, "made DISTINCT")?,
            };
            clauses
                .order_by
                .iter_mut()
                .filter(|sort| sort.expr == written)
                .for_each(|sort| sort.expr = key.expr.clone());
            distinct.push(key);
        }
        Ok(distinct)
    }

    pub(super) fn typed_aggregate(&self, name: &str, mut args: Vec<Typed>, clauses: Clauses) -> Result<Typed> {
        if let Some(untyped) = args.first_mut().filter(|first| first.data_type.is_null() && name != "grouping") {
            *untyped = self.coerce(untyped.clone(), &DataType::Utf8)?;
        }
        let fraction = args.get(1 + usize::from(name.ends_with("weight"))).filter(|_| name.contains("percentile"));
        fraction.map_or(Ok(()), |fraction| check_fraction(name, fraction))?;
        match name {
            "sum" | "avg" | "median" => self.total(name, args.swap_remove(0), &clauses),
            "min" | "max" if args.iter().any(|arg| matches!(arg.data_type, DataType::Map(..))) => {
                Err(cannot_call(name, &args))
            }
            "min" | "max" => self.pick_by_order(args, |keys| self.aggregate_of(name, keys, &clauses)),
            "stddev" | "stddev_pop" => {
                let variance = self.typed_aggregate(if name == "stddev" { "var" } else { "var_pop" }, args, clauses)?;
                self.call("sqrt", vec![variance])
            }
            // DataFusion gives 0 for one value, even if that is NaN or infinite.
            "var_pop" if args.iter().all(|arg| arg.data_type.is_floating()) => {
                let zero_or_nan = self.arithmetic(args[0].clone(), Operator::Multiply, Typed::literal(0.0))?;
                let nan_if_any =
                    self.aggregate_of("sum", vec![zero_or_nan], &Clauses { is_distinct: false, ..clauses.clone() })?;
                self.arithmetic(self.aggregate_of(name, args, &clauses)?, Operator::Add, nan_if_any)
            }
            // DataFusion's running mean turns an infinity into NaN.
            "regr_avgx" | "regr_avgy" => {
                let [y, x] = exactly(name, args)?;
                let (value, other) = if name == "regr_avgx" { (x, y) } else { (y, x) };
                let paired = self.choose(vec![(other.expr.is_not_null(), value)], None, name)?;
                self.aggregate_of("avg", vec![paired], &clauses)
            }
            // A level line fits a constant y exactly, where DataFusion divides by zero and gives NULL.
            "regr_r2" => {
                let spread = |name| self.aggregate_of(name, args.clone(), &clauses).map(|sum| sum.expr);
                let is_level = spread("regr_sxx")?.not_eq(lit(0.0)).and(spread("regr_syy")?.eq(lit(0.0)));
                self.choose(vec![(is_level, Typed::literal(1.0))], Some(self.aggregate_of(name, args, &clauses)?), name)
            }
            "approx_distinct" => {
                let key = self.equality_key(args.swap_remove(0), "counted")?;
                self.aggregate_of(name, vec![self.identity_key(key)], &clauses)
            }
            _ => self.aggregate_of(name, args, &clauses),
        }
    }

    /// Calls one of the session's aggregates.
    pub(super) fn aggregate_of(&self, name: &str, args: Vec<Typed>, clauses: &Clauses) -> Result<Typed> {
        let function = self.planner.state.aggregate_functions().get(name).cloned();
        let function = function.ok_or_else(|| Error::internal(format!("the session has no {name}")))?;
        let args = self.as_datafusion_takes(function.as_ref(), args)?;
        let returns =
            function.return_field(&fields_of(&args)).map_err(|_| cannot_call(name, &args))?.data_type().clone();
        let Clauses { is_distinct, ignores_nulls, mut filter, mut order_by, window, .. } = clauses.clone();
        let null_treatment = ignores_nulls.filter(|ignores| *ignores).map(|_| NullTreatment::IgnoreNulls);
        let mut args: Vec<_> = args.into_iter().map(|arg| arg.expr).collect();
        if let Some(filter) = &mut filter {
            self.mark_volatile_calls(filter)?;
            // An argument must not be computed for a row that the filter leaves out, since it may fail there.
            let is_computed = |expr: &&mut Expr| !matches!(expr, Expr::Column(_) | Expr::Literal(..));
            let keys = order_by.iter_mut().map(|key| &mut key.expr);
            for expr in args.iter_mut().chain(keys).filter(is_computed) {
                *expr = when(filter.clone(), std::mem::take(expr)).end()?;
            }
        }
        let call = match window {
            None => Expr::AggregateFunction(AggregateFunction::new_udf(
                function,
                args,
                is_distinct,
                filter.map(Box::new),
                order_by,
                null_treatment,
            )),
            Some(window) => {
                // A physical plan hides a FILTER, so it becomes NULLs, which only `array_agg` would collect.
                if let Some(first) = args.first_mut().filter(|_| name != "array_agg" || null_treatment.is_some())
                    && let Some(filter) = filter.take()
                {
                    *first = when(filter, std::mem::take(first)).end()?;
                }
                let mut call = WindowFunction::new(WindowFunctionDefinition::AggregateUDF(function), args);
                (call.params.filter, call.params.distinct) = (filter.map(Box::new), is_distinct);
                call.params.null_treatment = null_treatment;
                window.over(call)
            }
        };
        let result = Typed::new(call, returns);
        let may_be_any_nan = result.data_type.is_floating();
        self.plain_result(if may_be_any_nan {
            self.kernel(Routine::VALUE, result.data_type.clone()).call([result])
        } else {
            result
        })
    }

    /// Also gives the type of each key. With `as_written`, the keys are the values themselves.
    pub(super) fn sort_keys(
        &mut self,
        written: Vec<ast::OrderByExpr>,
        as_written: bool,
        scope: &Scope<'_>,
    ) -> Result<(Vec<SortExpr>, Vec<DataType>)> {
        let (mut keys, mut types) = (Vec::<SortExpr>::new(), Vec::new());
        for key in written {
            if key.with_fill.is_some() {
                return Err(Error::unsupported("WITH FILL is not supported"));
            }
            let value = self.expr(key.expr, scope)?;
            refuse_variant(&value, "ordered")?;
            let value = self.copyable(if as_written { value } else { self.sort_key(value) })?;
            let is_ascending = key.options.asc.unwrap_or(true);
            // A key that comes again changes nothing, and DataFusion fails on it.
            if !keys.iter().any(|known| known.expr == value.expr) {
                keys.push(value.expr.sort(is_ascending, key.options.nulls_first.unwrap_or(!is_ascending)));
                types.push(value.data_type);
            }
        }
        Ok((keys, types))
    }
}

pub(super) fn check_fraction(name: &str, fraction: &Typed) -> Result<()> {
    match fraction.expr.as_literal() {
        None | Some(ScalarValue::Float64(Some(0.0..=1.0))) => Ok(()),
        Some(_) => Err(Error::invalid(format!("the fraction of {name} must lie between 0 and 1"))),
    }
}

fn refuse_misplaced(name: &str, args: &[Typed], clauses: &Clauses) -> Result<()> {
    let is_window = clauses.window.is_some();
    let keys = clauses.order_by.iter().map(|key| &key.expr).chain(clauses.window.iter().flat_map(Window::keys));
    let operands: Vec<_> = args.iter().map(|arg| &arg.expr).chain(&clauses.filter).chain(keys).collect();
    let is_nested = |part: &Expr| {
        matches!(part, Expr::WindowFunction(_) | Expr::Unnest(_))
            || (!is_window && matches!(part, Expr::AggregateFunction(_)))
    };
    if operands.iter().any(|operand| contains(operand, is_nested)) {
        return Err(Error::invalid(format!(
            "{name} cannot take another aggregate or window function, or explode. Compute that one in a subquery."
        )));
    }
    // By the standard such a call belongs to the outer query.
    if !is_window && operands.iter().any(|it| it.contains_outer()) && !operands.iter().any(|it| it.any_column_refs()) {
        return Err(Error::unsupported(format!(
            "{name} of nothing but outer columns is not supported in a subquery. Compute it in the outer query."
        )));
    }
    Ok(())
}
