//! WITH and WITH RECURSIVE.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_variant::{self as variant, CastMode};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, RecursiveQuery};
use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};

use super::from::rename_columns;
use super::recursion::check_step;
use super::subquery_joins::plain_filter;
use super::{refuse_clauses, refuse_query_clauses};
use crate::binder::context::{Binder, Typed, project};
use crate::binder::growth::check_repeats;
use crate::binder::lineage::unsafe_write;
use crate::binder::routines::Routine;
use crate::binder::scope::{Outer, Relation};
use crate::binder::types::{CoercionContext, common_type, type_name, variant_target};
use crate::binder::{Purpose, table_references};

/// A decimal that is multiplied in each round would widen for ever.
const MAX_WIDENINGS: usize = 2;

impl Binder<'_> {
    /// Brings the CTEs into reach.
    pub(super) fn with(&mut self, with: ast::With, outer: Outer<'_>) -> Result<()> {
        let mut defined = HashSet::new();
        for cte in with.cte_tables {
            let name = fold(&cte.alias.name.value);
            if !defined.insert(name.clone()) {
                return Err(Error::invalid(format!("WITH defines {} twice", cte.alias.name)));
            }
            let is_recursive =
                with.recursive && table_references(&cte.query)?.iter().any(|table| table.bare_name() == Some(&name));
            refuse_clauses(&[(cte.from.is_some(), "FROM after a CTE")])?;
            let mut relation = if is_recursive {
                self.recursive(&name, &cte.alias, *cte.query, outer)?
            } else {
                rename_columns(self.query(*cte.query, outer)?, &cte.alias)?
            };
            check_repeats(&format!("the CTE {name}"), &relation.plan)?;
            relation.plan = self.shared_if_volatile(relation.plan);
            self.ctes.push((name, relation));
        }
        Ok(())
    }

    fn recursive(
        &mut self,
        name: &str,
        alias: &ast::TableAlias,
        query: ast::Query,
        outer: Outer<'_>,
    ) -> Result<Relation> {
        refuse_query_clauses(&query)?;
        refuse_clauses(&[
            (query.with.is_some(), "WITH inside a recursive CTE"),
            (query.order_by.is_some(), "ORDER BY in a recursive CTE"),
            (query.limit_clause.is_some() || query.fetch.is_some(), "LIMIT in a recursive CTE"),
        ])?;
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = *query.body else {
            return Err(Error::invalid(format!("the recursive CTE {name} must have the form: start UNION [ALL] step")));
        };
        let by_name = !matches!(set_quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None);
        refuse_clauses(&[(by_name, "BY NAME in a recursive CTE")])?;
        let start = rename_columns(self.set_expr(*left, outer)?, alias)?;
        let spellings = start.spellings();
        let names: Vec<_> = spellings.iter().map(|spelling| self.fresh_name(spelling)).collect();
        let table = self.fresh_name(name);

        // The step's types follow from those of the rows so far, which must in turn hold what the step yields.
        let mut types: Vec<DataType> = start.columns.iter().map(|column| column.data_type().clone()).collect();
        let mut widenings = 0;
        let step = loop {
            self.ctes.push((name.into(), Relation::new(work_table(&table, &names, &types)?, spellings.clone())));
            let step = self.set_expr((*right).clone(), outer)?;
            self.ctes.pop();
            if step.columns.len() != types.len() {
                return Err(Error::invalid(format!(
                    "the terms of the recursive CTE {name} differ in their number of columns"
                )));
            }
            let wider = types.iter().zip(&step.columns).map(|(so_far, next)| {
                let common = common_type([so_far, next.data_type()], CoercionContext::Column, "a recursive CTE")?;
                Ok(if variant_loss(so_far, next.data_type(), &common).is_some() { so_far.clone() } else { common })
            });
            let wider: Vec<_> = wider.collect::<Result<_>>()?;
            if wider == types || widenings == MAX_WIDENINGS {
                break step;
            }
            (types, widenings) = (wider, widenings + 1);
        };

        check_step(&step.plan, &table)?;
        let is_distinct = set_quantifier != SetQuantifier::All;
        let mut term = |term: Relation| {
            let mut exprs = Vec::new();
            for ((value, data_type), (name, spelling)) in
                term.values().into_iter().zip(&types).zip(names.iter().zip(&spellings))
            {
                let value = self.recursive_column(value, data_type, spelling)?;
                exprs.push(if is_distinct { self.canonical(value, "made DISTINCT")? } else { value }.expr.alias(name));
            }
            project(term.plan, exprs).map(Arc::new)
        };
        let query = RecursiveQuery::try_new(table, term(start)?, term(step)?, is_distinct)?;
        let mut result = Relation::new(LogicalPlan::RecursiveQuery(query), spellings);
        // DataFusion drops the columns that the rest of the query does not read, even if the recursion needs them.
        let read_all = self.kernel(Routine::ALWAYS_TRUE, DataType::Boolean).call(result.values());
        result.plan = plain_filter(result.plan, vec![read_all.expr])?;
        Ok(result)
    }

    /// Casts one term's column to the CTE's type. Terms that disagree on VARIANT are refused.
    fn recursive_column(&mut self, value: Typed, data_type: &DataType, name: &str) -> Result<Typed> {
        let common = common_type([data_type, &value.data_type], CoercionContext::Column, "a recursive CTE")?;
        let Some(target) = variant_loss(data_type, &value.data_type, &common) else {
            return self.coerce(value, data_type);
        };
        if self.purpose == Purpose::Read {
            let (start, step) = (type_name(data_type), type_name(&value.data_type));
            return Err(Error::invalid(format!(
                "column '{name}' of a recursive CTE starts as {start} and continues as {step}. CAST one term to the other's type."
            )));
        }
        // Only the lineage rule knows the target column. This stand-in leads it there, and never runs.
        self.late_refusal = Some(unsafe_write(name, &target));
        let marker = self.coerce(self.coerce(Typed::null(), &variant::data_type())?, &target)?;
        self.cast(self.cast(marker, &variant::data_type(), CastMode::Strict)?, data_type, CastMode::Strict)
    }
}

/// What a VARIANT in either type turns into in their common type.
fn variant_loss(left: &DataType, right: &DataType, common: &DataType) -> Option<DataType> {
    variant_target(left, common).or_else(|| variant_target(right, common))
}

fn work_table(table: &str, names: &[String], types: &[DataType]) -> Result<LogicalPlan> {
    let fields: Fields =
        names.iter().zip(types).map(|(name, data_type)| Field::new(name, data_type.clone(), true)).collect();
    let source = provider_as_source(Arc::new(CteWorkTable::new(table, Arc::new(Schema::new(fields)))));
    Ok(LogicalPlanBuilder::scan(datafusion::common::TableReference::bare(table), source, None)?.build()?)
}
