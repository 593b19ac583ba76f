//! `range` and `generate_series`, as arrays and as tables.
//!
//! DataFusion's series of times go through nanoseconds, which end in 2262, and stop where the clocks change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::interval::{INTERVAL, length_nanos};
use boathouse_scalar::time::{Zone, from_ticks, is_instant, nanos_per_tick, ticks_of, to_tick};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::{cannot_call, exactly};
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed, contains, project};
use crate::binder::expr::TIMESTAMP;
use crate::binder::routines::Routine;
use crate::binder::types::{CoercionContext, common_type};

/// The most values that the series of one batch of rows may have together.
const MAX_VALUES: usize = 1 << 24;

pub fn bind(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    let is_of_integers = args.iter().all(|arg| arg.data_type.is_integer());
    if is_of_integers {
        binder.builtin(name, args)
    } else {
        binder.time_series(name, binder.time_arguments(name, args, true)?)
    }
}

impl Binder<'_> {
    /// A start, an end and a step. With `keeps_dates`, dates stay dates where that drops no hours.
    fn time_arguments(&self, name: &str, args: Vec<Typed>, keeps_dates: bool) -> Result<[Typed; 3]> {
        let misfit = cannot_call(name, &args);
        let [start, end, step] = exactly(name, args)?;
        let step = self.coerce(step, &INTERVAL)?.folded();
        let has_no_time =
            matches!(step.expr.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(by))) if by.nanoseconds == 0);
        let element = match common_type([&start.data_type, &end.data_type], CoercionContext::Choice, name)? {
            DataType::Date32 if keeps_dates && has_no_time => DataType::Date32,
            DataType::Timestamp(_, Some(_)) => self.zoned_timestamp(),
            other if other.is_numeric() => return Err(misfit),
            _ => TIMESTAMP,
        };
        Ok([self.coerce(start, &element)?, self.coerce(end, &element)?, step])
    }

    fn time_series(&self, name: &str, args: [Typed; 3]) -> Result<Typed> {
        let returns = DataType::new_list(args[0].data_type.clone(), true);
        let flags = [name != "range", name == "sequence"].map(|flag| Typed::literal(i64::from(flag)));
        Ok(self.kernel(Routine::TIME_SERIES, returns).call(args.into_iter().chain(flags)))
    }

    /// A table of one column.
    pub fn series_table(&mut self, name: &str, args: Vec<Typed>) -> Result<LogicalPlan> {
        let place = format!("an argument of {name}");
        let args: Vec<_> = args.into_iter().map(|arg| arg.constant(&place)).collect::<Result<_>>()?;
        if args.iter().all(|arg| arg.data_type.is_integer() || arg.data_type.is_null()) {
            let integer = |arg: Typed| match contains(&arg.expr, |part| matches!(part, Expr::Placeholder(_))) {
                // The plan is only described, so any series will do.
                true => Ok(lit(1_i64)),
                false => Ok(self.coerce(arg, &DataType::Int64)?.folded().expr),
            };
            let constants = args.into_iter().map(integer).collect::<Result<_>>()?;
            return self.integer_table(name, constants);
        }
        let args = self.time_arguments(name, args, false)?.map(Typed::folded);
        let element = args[0].data_type.clone();
        match args.each_ref().map(|arg| arg.expr.as_literal()) {
            // Small steps can make very many rows, which integers give as a stream.
            [
                Some(ScalarValue::TimestampMicrosecond(Some(start), _)),
                Some(ScalarValue::TimestampMicrosecond(Some(end), _)),
                Some(ScalarValue::IntervalMonthDayNano(Some(step))),
            ] if (step.months, step.days) == (0, 0) => {
                let micros = self.integer_table(name, vec![lit(*start), lit(*end), lit(step.nanoseconds / 1000)])?;
                let value = Typed::of(Expr::from(micros.schema().qualified_field(0)), micros.schema())?;
                project(
                    micros,
                    vec![self.name_expr(self.kernel(Routine::ARROW_TYPE, element).call([value]).expr, "value").0],
                )
            }
            _ => {
                let (values, column) = self.name_expr(self.time_series(name, args)?.expr, "value");
                let options = datafusion::common::UnnestOptions::new().with_preserve_nulls(false);
                Ok(LogicalPlanBuilder::empty(true)
                    .project([values])?
                    .unnest_column_with_options(column, options)?
                    .build()?)
            }
        }
    }

    fn integer_table(&mut self, name: &str, constants: Vec<Expr>) -> Result<LogicalPlan> {
        let state = self.planner.state;
        let function =
            state.table_functions().get(name).ok_or_else(|| Error::internal(format!("the session has no {name}")))?;
        let provider = function.create_table_provider_with_args(TableFunctionArgs::new(&constants, state))?;
        Ok(LogicalPlanBuilder::scan(self.fresh_relation(name), provider_as_source(provider), None)?.build()?)
    }
}

/// Takes a start, an end, a step, 1 if the end belongs to the series, and 1 if each value is a multiple of the step from the
/// start, as in Spark. Otherwise it is one step from the value before, so a short month shifts all that follow.
pub fn of_times(call: &Call<'_>) -> Result<ArrayRef> {
    let DataType::List(field) = call.returns else { return Err(Error::internal("a series must be an array")) };
    let (starts, ends, steps) = (ticks_of(&call.array(0)?)?, ticks_of(&call.array(1)?)?, call.array(2)?);
    let zone = if is_instant(field.data_type()) { call.time_zone.parse()? } else { Zone::UTC };
    let (tick_nanos, has_end) = (nanos_per_tick(field.data_type()), call.integers(3)?.get(0) == Some(1));
    let multiplies = call.integers(4)?.get(0) == Some(1);
    let nulls = NullBuffer::union(NullBuffer::union(starts.nulls(), ends.nulls()).as_ref(), steps.nulls());
    let (mut ticks, mut lengths) = (Vec::new(), Vec::new());
    for row in starts.iter().zip(&ends).zip(steps.as_primitive::<IntervalMonthDayNanoType>()) {
        let before = ticks.len();
        if let ((Some(start), Some(end)), Some(step)) = row {
            let onwards = length_nanos(step).cmp(&0);
            let mut next = Some(start);
            while let Some(tick) =
                next.filter(|tick| end.cmp(tick) == onwards || (has_end && *tick == end) || onwards.is_eq())
            {
                let (from, count) = if multiplies { (start, ticks.len() - before + 1) } else { (tick, 1) };
                next = times(step, count)
                    .and_then(|step| zone.add(i128::from(from) * tick_nanos, step))
                    .and_then(|nanos| to_tick(nanos, tick_nanos));
                if onwards.is_eq() || next.is_some_and(|next| next.cmp(&tick) != onwards) {
                    return Err(Error::invalid("a series needs a step that moves on, and is not 0"));
                }
                if ticks.len() == MAX_VALUES {
                    return Err(Error::invalid(format!(
                        "a series of times is out of range: it has over {MAX_VALUES} values"
                    )));
                }
                ticks.push(tick);
            }
        }
        lengths.push(ticks.len() - before);
    }
    let values = from_ticks(ticks.into(), field.data_type())?;
    Ok(Arc::new(ListArray::try_new(field.clone(), OffsetBuffer::from_lengths(lengths), values, nulls)?))
}

fn times(step: IntervalMonthDayNano, count: usize) -> Option<IntervalMonthDayNano> {
    let count = i32::try_from(count).ok()?;
    step.checked_mul(IntervalMonthDayNano::new(count, count, count.into()))
}
