//! Calls of aggregate and window functions.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_variant::is_variant;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, SortExpr, WindowFunctionDefinition};
use sqlparser::ast::{self, WindowSpec, WindowType};

use super::sums::total_type;
use crate::binder::context::{Binder, Typed, contains};
use crate::binder::scope::Scope;
use crate::binder::types::refuse_variant;

/// The functions that count or pick values without looking into them, and so may be given a VARIANT.
const PASS_VALUES_ON: &[&str] =
    &["array_agg", "count", "first_value", "grouping", "lag", "last_value", "lead", "nth_value"];

/// DataFusion's name for a function that Spark calls otherwise, and whether that one is DISTINCT.
pub fn from_spark(name: &str) -> Option<(&'static str, bool)> {
    Some(match name {
        "any_value" | "first" => ("first_value", false),
        "approx_count_distinct" => ("approx_distinct", false),
        "collect_list" => ("array_agg", false),
        "collect_set" => ("array_agg", true),
        "every" => ("bool_and", false),
        "last" => ("last_value", false),
        _ => return None,
    })
}

impl Binder<'_> {
    pub(super) fn aggregate_call(&mut self, name: &str, mut call: ast::Function, scope: &Scope<'_>) -> Result<Typed> {
        let (builtin, is_set) = from_spark(name).unwrap_or((name, false));
        call.name = vec![ast::Ident::new(builtin)].into();
        if name.starts_with("collect_") {
            call.null_treatment = Some(ast::NullTreatment::IgnoreNulls);
        }
        if let (true, ast::FunctionArguments::List(list)) = (is_set, &mut call.args) {
            list.duplicate_treatment = Some(ast::DuplicateTreatment::Distinct);
        }
        call.over = call.over.map(|over| window_spec(over, scope.windows).map(WindowType::WindowSpec)).transpose()?;
        let is_window = call.over.is_some();

        // In `sum(x) AS x ... ORDER BY sum(x)` the argument is the table's column.
        let scope = Scope { outputs_first: false, ..*scope };
        let mut node = ast::Expr::Function(call);
        let operands = self.take_operands(&mut node, &scope)?;
        let is_nested = |part: &Expr| {
            matches!(part, Expr::WindowFunction(_)) || (!is_window && matches!(part, Expr::AggregateFunction(_)))
        };
        if operands.iter().any(|operand| contains(&operand.expr, is_nested)) {
            return Err(Error::invalid(format!(
                "{name} cannot take another aggregate or window function. Compute that one in a subquery."
            )));
        }

        let template = self.template(node, operands)?;
        let (mut planned, schema) = (template.expr.clone(), &template.schema);
        let (args, is_distinct, order_by) = match &mut planned {
            Expr::AggregateFunction(call) => (&mut call.params.args, call.params.distinct, &mut call.params.order_by),
            Expr::WindowFunction(call) => {
                // DataFusion would ignore a FILTER on a function that is no aggregate.
                if call.params.filter.is_some() && matches!(call.fun, WindowFunctionDefinition::WindowUDF(_)) {
                    return Err(Error::unsupported(format!(
                        "FILTER is not supported on the window function {name}. Use CASE, with IGNORE NULLS."
                    )));
                }
                for key in &mut call.params.partition_by {
                    *key = self.equality_key(Typed::of(std::mem::take(key), schema)?, "a PARTITION BY key")?.expr;
                }
                (&mut call.params.args, call.params.distinct, &mut call.params.order_by)
            }
            _ => return Err(Error::invalid(format!("{name} is no aggregate or window function"))),
        };
        refuse_variant_order(order_by, schema)?;
        // Ties in the last key matter to a window's peers, and DISTINCT wants its own arguments as the keys.
        let tied = if is_window || is_distinct { order_by.len() } else { order_by.len().saturating_sub(1) };
        self.tie_zeros(&mut order_by[..tied], schema)?;
        let mut narrow_type = None;
        for arg in args {
            let mut value = Typed::of(std::mem::take(arg), schema)?;
            if !PASS_VALUES_ON.contains(&builtin) {
                refuse_variant(&value, &format!("passed to {name}"))?;
            }
            if is_distinct {
                let is_shown = builtin != "count" && is_variant(&value.data_type);
                let by_value = if is_shown { Self::canonical } else { Self::equality_key };
                value = by_value(self, value, "made DISTINCT")?;
            }
            narrow_type = total_type(builtin, &value.data_type);
            *arg = if narrow_type.is_some() { self.widen(value)?.expr } else { value.expr };
        }
        let planned = Typed::of(planned, schema)?;
        let planned = template.fill(planned)?;
        match narrow_type {
            Some(data_type) => Ok(self.narrow(planned, data_type)),
            None => self.plain_result(planned, true),
        }
    }
}

fn refuse_variant_order(keys: &[SortExpr], schema: &DFSchema) -> Result<()> {
    keys.iter().try_for_each(|key| refuse_variant(&Typed::of(key.expr.clone(), schema)?, "ordered"))
}

/// A window with all that it takes from the named windows filled in.
pub fn window_spec(window: WindowType, named: &[(String, WindowSpec)]) -> Result<WindowSpec> {
    let mut spec = match window {
        WindowType::WindowSpec(spec) => spec,
        WindowType::NamedWindow(name) => {
            WindowSpec { window_name: Some(name), partition_by: Vec::new(), order_by: Vec::new(), window_frame: None }
        }
    };
    let Some(name) = spec.window_name.take() else { return Ok(spec) };
    let (_, base) = named
        .iter()
        .find(|(defined, _)| *defined == fold(&name.value))
        .ok_or_else(|| Error::invalid(format!("window {name} is not defined. Add it to the WINDOW clause.")))?;
    spec.partition_by.splice(0..0, base.partition_by.iter().cloned());
    spec.order_by.splice(0..0, base.order_by.iter().cloned());
    spec.window_frame = spec.window_frame.or_else(|| base.window_frame.clone());
    Ok(spec)
}
