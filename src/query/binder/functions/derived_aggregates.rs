//! The aggregate functions that are computed from other ones.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use datafusion::logical_expr::Expr;

use super::aggregates::{Clauses, check_fraction};
use super::or_null;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;

impl Binder<'_> {
    /// `None` for any other function.
    pub(super) fn derived_aggregate(&self, name: &str, args: &[Typed], clauses: &Clauses) -> Result<Option<Typed>> {
        const NAMES: [&str; 9] = [
            "count_if",
            "max_by",
            "min_by",
            "mode",
            "percentile_disc",
            "approx_percentile",
            "try_sum",
            "try_avg",
            "schema_of_variant_agg",
        ];
        let Some(first) = args.first().cloned().filter(|_| NAMES.contains(&name)) else { return Ok(None) };
        let refused = |clause: &str| Err(Error::unsupported(format!("{clause} is not supported on {name}")));
        if clauses.ignores_nulls.is_some() {
            return refused("IGNORE NULLS or RESPECT NULLS");
        }
        if clauses.is_distinct && !name.starts_with("try_") {
            return refused("DISTINCT");
        }
        let mut clauses = Clauses { order_by: Vec::new(), ..clauses.clone() };
        let sorted_values = |value: Typed, clauses: Clauses| {
            let order = Typed::literal(if clauses.is_descending { "DESC" } else { "ASC" });
            let values =
                self.typed_aggregate("array_agg", vec![value], Clauses { ignores_nulls: Some(true), ..clauses })?;
            self.call("array_sort", vec![values, order])
        };
        Ok(Some(match name {
            "count_if" => {
                self.aggregate_of("count", vec![self.expand("CASE WHEN a THEN 1 END", vec![first])?], &clauses)?
            }
            "try_sum" | "try_avg" => {
                let args = if clauses.is_distinct {
                    self.distinct_arguments(name, vec![first], &mut clauses)?
                } else {
                    vec![first]
                };
                or_null(self.typed_aggregate(&name[4..], args, clauses)?)
            }
            "max_by" | "min_by" if clauses.window.is_some() => return refused("OVER"),
            "max_by" | "min_by" => {
                let key = self.copyable(args[1].clone())?;
                let has_key = key.expr.clone().is_not_null();
                clauses.filter = Some(match clauses.filter.take() {
                    Some(filter) => self.choose(vec![(filter, Typed::boolean(has_key))], None, name)?.expr,
                    None => has_key,
                });
                clauses.order_by = vec![self.sort_key(key).expr.sort(name == "min_by", false)];
                self.typed_aggregate("first_value", vec![first], clauses)?
            }
            "mode" => {
                let values = sorted_values(self.canonical(first, "counted")?, clauses)?;
                self.kernel(Routine::MOST_FREQUENT, self.array_element_type(name, &values)?).call([values])
            }
            "schema_of_variant_agg" => {
                let schemas = sorted_values(
                    self.call("schema_of_variant", vec![first])?,
                    Clauses { is_distinct: true, ..clauses },
                )?;
                let schemas = self.coerce(schemas, &DataType::new_list(DataType::Utf8, true))?;
                self.expand(
                    "coalesce(a, 'VOID')",
                    vec![self.kernel(Routine::MERGE_SCHEMAS, DataType::Utf8).call([schemas])],
                )?
            }
            _ => {
                check_fraction(name, &args[1])?;
                let args = vec![sorted_values(first, clauses)?, args[1].clone()];
                self.expand("a[greatest(CAST(ceil(b * size(a)) AS BIGINT), 1)]", args)?
            }
        }))
    }

    /// What `count(DISTINCT a, b)` counts: a row with a NULL is left out.
    pub(super) fn tuple_without_nulls(&self, values: Vec<Typed>) -> Result<Typed> {
        let values = values
            .into_iter()
            .map(|value| self.canonical(self.copyable(value)?, "made DISTINCT"))
            .collect::<Result<Vec<_>>>()?;
        let is_whole =
            values.iter().map(|value| value.expr.clone().is_not_null()).reduce(Expr::and).unwrap_or_default();
        self.choose(vec![(is_whole, self.numbered_struct("c", values)?)], None, "count")
    }
}
