//! OVER, and the functions that rank the rows of a window or pick one.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_scalar::arithmetic::Operator::Multiply;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::function::WindowUDFFieldArgs;
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use sqlparser::ast::{self, WindowSpec, WindowType};

use super::aggregates::Clauses;
use super::{cannot_call, fields_of};
use crate::binder::context::{Binder, Typed};
use crate::binder::expr::TIMESTAMP;
use crate::binder::scope::Scope;
use crate::binder::types::{CoercionContext, type_name};
use crate::exec::functions::{SHIFT, SHIFT_IGNORING_NULLS};

#[derive(Clone)]
pub struct Window {
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    frame: WindowFrame,
}

impl Window {
    pub fn keys(&self) -> impl Iterator<Item = &Expr> {
        self.partition_by.iter().chain(self.order_by.iter().map(|key| &key.expr))
    }

    pub fn over(self, mut call: WindowFunction) -> Expr {
        (call.params.partition_by, call.params.order_by) = (self.partition_by, self.order_by);
        call.params.window_frame = self.frame;
        call.into()
    }
}

impl Binder<'_> {
    pub(super) fn window(&mut self, over: WindowType, scope: &Scope<'_>) -> Result<Window> {
        let spec = window_spec(over, scope.windows)?;
        let mut partition_by = Vec::new();
        for key in self.exprs(spec.partition_by, scope)? {
            let key = self.copyable(self.equality_key(key, "a PARTITION BY key")?)?.folded().expr;
            partition_by.extend(Some(key).filter(|key| key.as_literal().is_none() && !partition_by.contains(key)));
        }
        let key_count = spec.order_by.len();
        let (mut order_by, types) = self.sort_keys(spec.order_by, false, scope)?;
        let mut frame = match spec.window_frame {
            Some(written) => self.frame(written, key_count, types.first(), scope)?,
            None if order_by.is_empty() => WindowFrame::new(None),
            None => WindowFrame::new(Some(false)),
        };
        if let ([key], [data_type]) = (&mut order_by[..], &types[..]) {
            key.expr = self.range_key(Typed::new(std::mem::take(&mut key.expr), data_type.clone()), &frame)?.expr;
        }
        frame.regularize_order_bys(&mut order_by)?;
        // Without offsets the two are the same, and DataFusion counts a RANGE only in some types.
        let has_range = |key: &DataType| {
            key.is_numeric() || key.is_string() || matches!(key, DataType::Date32 | DataType::Timestamp(..))
        };
        if frame.units == WindowFrameUnits::Range && !types.iter().all(has_range) {
            let unbounded = |bound: &WindowFrameBound| match bound {
                WindowFrameBound::Preceding(_) => WindowFrameBound::Preceding(ScalarValue::UInt64(None)),
                WindowFrameBound::Following(_) => WindowFrameBound::Following(ScalarValue::UInt64(None)),
                WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
            };
            frame = WindowFrame::new_bounds(
                WindowFrameUnits::Groups,
                unbounded(&frame.start_bound),
                unbounded(&frame.end_bound),
            );
        }
        Ok(Window { partition_by, order_by, frame })
    }

    fn frame(
        &mut self,
        written: ast::WindowFrame,
        key_count: usize,
        key: Option<&DataType>,
        scope: &Scope<'_>,
    ) -> Result<WindowFrame> {
        use ast::WindowFrameBound as B;
        let units = WindowFrameUnits::from(written.units);
        let mut offset = |offset: Option<Box<ast::Expr>>| {
            let Some(offset) = offset else { return Ok(ScalarValue::UInt64(None)) };
            let offset = self.expr(*offset, scope)?.constant("the offset of a frame")?;
            match units {
                WindowFrameUnits::Range => self.frame_offset(offset, key.filter(|_| key_count == 1)),
                _ => self.frame_offset(offset, Some(&DataType::Int64))?.cast_to(&DataType::UInt64).map_err(Error::from),
            }
        };
        let mut bound = |bound: B| {
            Ok::<_, Error>(match bound {
                B::CurrentRow => (1, WindowFrameBound::CurrentRow),
                B::Preceding(by) => (0, WindowFrameBound::Preceding(offset(by)?)),
                B::Following(by) => (2, WindowFrameBound::Following(offset(by)?)),
            })
        };
        let ((start_side, start), (end_side, end)) =
            (bound(written.start_bound)?, bound(written.end_bound.unwrap_or(B::CurrentRow))?);
        if start_side > end_side || (start_side == 2 && start.is_unbounded()) || (end_side == 0 && end.is_unbounded()) {
            return Err(Error::invalid("a window's frame cannot start after its end"));
        }
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    /// DataFusion would add no hours to a date, and count an instant's days in UTC.
    fn range_key(&self, key: Typed, frame: &WindowFrame) -> Result<Typed> {
        let offsets = [&frame.start_bound, &frame.end_bound].into_iter().filter_map(|bound| match bound {
            WindowFrameBound::Preceding(ScalarValue::IntervalMonthDayNano(by))
            | WindowFrameBound::Following(ScalarValue::IntervalMonthDayNano(by)) => *by,
            _ => None,
        });
        let have_time: Vec<_> = offsets.map(|by| by.nanoseconds != 0).collect();
        match key.data_type {
            DataType::Date32 if have_time.contains(&true) => self.coerce(key, &TIMESTAMP),
            DataType::Timestamp(unit, Some(_)) if have_time.contains(&false) && !have_time.contains(&true) => {
                self.coerce(key, &DataType::Timestamp(unit, None))
            }
            _ => Ok(key),
        }
    }

    /// An offset in the type that is added to the frame's key, which must hold it exactly.
    fn frame_offset(&self, offset: Typed, key: Option<&DataType>) -> Result<ScalarValue> {
        let key = key.ok_or_else(|| Error::invalid("RANGE with an offset needs just one key in ORDER BY"))?;
        let wanted = match key {
            DataType::Date32 | DataType::Timestamp(..) => boathouse_scalar::interval::INTERVAL,
            number if number.is_numeric() => number.clone(),
            other => {
                return Err(Error::unsupported(format!(
                    "RANGE with an offset is not supported on {}",
                    type_name(other)
                )));
            }
        };
        let offset = match (key, offset.data_type.is_integer()) {
            (DataType::Date32, true) => self
                .arithmetic(self.coerce(Typed::literal("1 day"), &wanted)?, Multiply, offset)?
                .constant("an offset")?,
            _ => offset,
        };
        if offset.expr.as_literal().is_none() {
            // The statement is only described.
            return Ok(ScalarValue::new_zero(&wanted)?);
        }
        let converted = self.coerce(offset.clone(), &wanted)?.constant("the offset of a frame")?;
        let zero = Typed::literal(ScalarValue::new_zero(&wanted)?);
        let is_valid = self.compare(converted.clone(), datafusion::logical_expr::Operator::GtEq, zero)?;
        let is_exact = self.compare(converted.clone(), datafusion::logical_expr::Operator::Eq, offset)?;
        let is_valid = if wanted.is_floating() { is_valid } else { is_valid.and(is_exact) };
        match (Typed::boolean(is_valid).folded().expr.as_literal(), converted.expr) {
            (Some(ScalarValue::Boolean(Some(true))), Expr::Literal(value, _)) => Ok(value),
            _ => Err(Error::invalid(format!("the offset of this frame must be a {} from 0 up", type_name(&wanted)))),
        }
    }

    pub(super) fn window_function(
        &self,
        written: &str,
        name: &str,
        mut args: Vec<Typed>,
        clauses: Clauses,
    ) -> Result<Typed> {
        let window = clauses
            .window
            .ok_or_else(|| Error::invalid(format!("{written} is a window function, and needs an OVER clause")))?;
        if clauses.filter.is_some() {
            return Err(Error::unsupported(format!(
                "FILTER is not supported on the window function {written}. Use CASE, with IGNORE NULLS."
            )));
        }
        let (mut name, mut ignores_nulls) = (name, clauses.ignores_nulls == Some(true));
        if matches!(name, "ntile" | "nth_value")
            && let Some(Expr::Literal(ScalarValue::Int64(count), _)) = args.last().map(|count| &count.expr)
            && count.is_none_or(|count| count == 0 || count == i64::MIN || (count < 0 && name == "ntile"))
        {
            return Err(Error::invalid(format!("{written} counts from 1")));
        }
        if matches!(name, "lag" | "lead") {
            (name, args) = self.shift(name, args, ignores_nulls)?;
            ignores_nulls = false;
        }
        let function = self.planner.state.window_functions().get(name).cloned();
        let function = function.ok_or_else(|| Error::internal(format!("the session has no {name}")))?;
        let returns = function
            .field(WindowUDFFieldArgs::new(&fields_of(&args), name))
            .map_err(|_| cannot_call(written, &args))?;
        let args = args.into_iter().map(|arg| arg.expr).collect();
        let mut call = WindowFunction::new(WindowFunctionDefinition::WindowUDF(function), args);
        call.params.null_treatment = ignores_nulls.then_some(NullTreatment::IgnoreNulls);
        self.plain_result(Typed::new(window.over(call), returns.data_type().clone()))
    }

    /// DataFusion's `lag` and `lead` hold few rows, but are right only with constants and without IGNORE NULLS.
    fn shift<'n>(&self, name: &'n str, args: Vec<Typed>, ignores_nulls: bool) -> Result<(&'n str, Vec<Typed>)> {
        let mut args = args.into_iter();
        let value = args.next().unwrap_or_else(Typed::null);
        let offset = args.next().map_or_else(|| Typed::literal(1_i64), Typed::folded);
        let (mut values, _) =
            self.unify(vec![value, args.next().unwrap_or_else(Typed::null)], CoercionContext::Choice, name)?;
        let default = values.pop().unwrap_or_else(Typed::null).folded();
        let is_short =
            matches!(offset.expr.as_literal(), Some(ScalarValue::Int64(Some(rows))) if i32::try_from(*rows).is_ok());
        if is_short && !ignores_nulls && default.expr.as_literal().is_some() {
            return Ok((name, values.into_iter().chain([offset, default]).collect()));
        }
        let offset = self.signed(offset, name == "lag")?;
        Ok((
            if ignores_nulls { SHIFT_IGNORING_NULLS } else { SHIFT },
            values.into_iter().chain([offset, default]).collect(),
        ))
    }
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
    if !spec.partition_by.is_empty() {
        return Err(Error::invalid(format!("PARTITION BY cannot be added to window {name}. Define another window.")));
    }
    let refuse =
        |clause: &str| Err(Error::invalid(format!("window {name} has {clause} already. Define another window.")));
    if !spec.order_by.is_empty() && !base.order_by.is_empty() {
        return refuse("an ORDER BY");
    } else if spec.window_frame.is_some() && base.window_frame.is_some() {
        return refuse("a frame");
    }
    spec.partition_by.clone_from(&base.partition_by);
    spec.order_by.extend_from_slice(&base.order_by);
    spec.window_frame = spec.window_frame.or_else(|| base.window_frame.clone());
    Ok(spec)
}
