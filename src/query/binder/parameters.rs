//! Placeholders: bound ones become values, and unbound ones stay in the plan.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_scalar::floats::with_one_nan;
use boathouse_scalar::interval::INTERVAL;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Cast, Expr};

use super::Parameters;
use super::context::{Binder, Typed};

/// The name of the field of a placeholder that stands in a CAST, and of a CAST of a value that has no type yet.
const CAST_AS_WRITTEN: &str = "cast";

pub fn is_cast_as_written(expr: &Expr) -> bool {
    matches!(expr, Expr::Placeholder(Placeholder { field: Some(field), .. }) | Expr::Cast(Cast { field, .. })
        if field.name() == CAST_AS_WRITTEN)
}

/// From 0. The tokenizer has refused a number that is too high.
pub fn placeholder_index(placeholder: &str) -> Option<usize> {
    placeholder.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

/// A placeholder in VALUES stands for those of many rows, as `$1$4$7`.
pub fn placeholder_indexes(names: &str) -> impl Iterator<Item = usize> {
    names.split('$').filter_map(|number| number.parse::<usize>().ok()?.checked_sub(1))
}

impl Binder<'_> {
    /// Marks the operand of a CAST, or its result, in a plan that has placeholders.
    pub(super) fn mark_cast_as_written(&self, expr: &mut Expr) {
        if let Expr::Placeholder(Placeholder { field: Some(field), .. }) | Expr::Cast(Cast { field, .. }) = expr
            && self.parameter_count > 0
        {
            Arc::make_mut(field).set_name(CAST_AS_WRITTEN);
        }
    }

    /// A parameter without a value has the type of NULL, but must stay in the plan, which shows where it goes.
    pub(super) fn may_hold_placeholder(&self, values: &[Typed]) -> bool {
        self.parameter_count > 0 && values.iter().any(|value| value.expr.as_literal().is_none())
    }

    pub fn parameter(&mut self, name: String) -> Result<Typed> {
        let index = placeholder_index(&name)
            .ok_or_else(|| Error::invalid(format!("{name} is no parameter. Write ?, or $1, $2 and so on.")))?;
        let Parameters::Bound(values) = self.planner.parameters else {
            self.parameter_count = self.parameter_count.max(index + 1);
            let field = Arc::new(Field::new("", DataType::Null, true));
            return Ok(Typed::new(Expr::Placeholder(Placeholder::new_with_field(name, Some(field))), DataType::Null));
        };
        let value = values.get(index).ok_or_else(|| {
            Error::invalid(format!("parameter {name} has no value: {} were bound to the statement", values.len()))
        })?;
        if matches!(value, ScalarValue::Time64Nanosecond(Some(nanoseconds)) if nanoseconds % 1000 != 0) {
            return Err(Error::invalid(format!(
                "parameter {name}: a TIME has microseconds, so its nanoseconds would be lost. Round it first."
            )));
        }
        let plain = match value.data_type() {
            DataType::Dictionary(_, values) => *values,
            DataType::LargeUtf8 => DataType::Utf8,
            DataType::LargeBinary | DataType::FixedSizeBinary(_) => DataType::Binary,
            DataType::Date64 => DataType::Date32,
            DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
            DataType::Interval(_) => INTERVAL,
            DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone)
            }
            DataType::LargeList(item) | DataType::FixedSizeList(item, _) => DataType::List(item),
            number if number.is_numeric() => Type::from_arrow_type(&number)?.to_arrow(),
            other => other,
        };
        let values = with_one_nan(&value.cast_to(&plain)?.to_array()?)?;
        Ok(Typed::literal(ScalarValue::try_from_array(&values, 0)?))
    }
}
