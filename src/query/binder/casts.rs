//! Plans casts. Only one that keeps every value is DataFusion's, since its optimizer reasons through any.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Type, type_name};
use boathouse_scalar::interval::INTERVAL;
use boathouse_scalar::{can_cast, is_widening};
use boathouse_variant::{CastMode, contains_variant};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, cast};
use sqlparser::ast;

use super::context::{Binder, Typed};
use super::routines::Routine;
use super::types::variant_target;

impl Binder<'_> {
    /// A cast that the user did not write.
    pub fn coerce(&self, value: Typed, to: &DataType) -> Result<Typed> {
        self.cast(value, to, CastMode::Implicit)
    }

    pub fn cast(&self, value: Typed, to: &DataType, mode: CastMode) -> Result<Typed> {
        let from = &value.data_type;
        if from == to {
            return Ok(value);
        }
        if matches!(value.expr, Expr::Literal(ScalarValue::Null, _)) {
            return Ok(Typed::literal(ScalarValue::try_from(to)?));
        }
        if !is_castable(from, to) {
            return Err(Error::invalid(format!(
                "cannot cast {} to {}{}",
                type_name(from),
                type_name(to),
                hint(from, to)
            )));
        }
        // So that a mistyped constant is an error even for a table without rows.
        if let Some(text) = value.expr.as_literal().filter(|_| from.is_string() && mode == CastMode::Implicit)
            && !to.is_nested()
        {
            let converted = boathouse_scalar::cast(&text.to_array()?, to, self.time_zone())?;
            return Ok(Typed::literal(ScalarValue::try_from_array(&converted, 0)?));
        }
        if is_widening(from, to) {
            return Ok(Typed::new(cast(value.expr, to.clone()), to.clone()));
        }
        let target = variant_target(from, to).filter(|_| mode == CastMode::Implicit);
        let routine = match (mode, &target) {
            (_, Some(_)) => Routine::IMPLICIT_CAST,
            (CastMode::Try, _) => Routine::TRY_CAST,
            _ => Routine::CAST,
        };
        let kernel = self.kernel(routine, to.clone()).named_with_type();
        Ok(match target {
            Some(target) => kernel.marked_implicit(target).call([value]),
            None => kernel.call([value]),
        })
    }

    pub(super) fn cast_as_written(&self, mut value: Typed, to: &ast::DataType, mode: CastMode) -> Result<Typed> {
        self.mark_cast_as_written(&mut value.expr);
        if let ast::DataType::Interval { fields: None, precision: None } = to {
            return self.cast(value, &INTERVAL, mode);
        }
        let to = boathouse_sql::to_type(to)?;
        let mut converted = self.cast(value, &to.to_arrow(), mode)?;
        if matches!(converted.expr, Expr::Cast(_)) {
            self.mark_cast_as_written(&mut converted.expr);
        }
        Ok(match to {
            Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) if !matches!(digits, 6 | 9) => {
                let unit = Typed::literal(digits.to_string());
                self.kernel(Routine::TRUNCATE_TIME, converted.data_type.clone()).call([converted, unit])
            }
            _ => converted,
        })
    }
}

/// What a VARIANT holds, and how a struct's fields pair up, is found out when the cast runs.
fn is_castable(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if contains_variant(from) || contains_variant(to) => true,
        (DataType::Struct(_), DataType::Struct(_)) | (DataType::Map(..), DataType::Map(..)) => true,
        (DataType::List(from), DataType::List(to)) => is_castable(from.data_type(), to.data_type()),
        _ if from.is_list() && to.is_list() => true,
        _ => can_cast(from, to),
    }
}

fn hint(from: &DataType, to: &DataType) -> &'static str {
    if from.is_temporal() && to.is_numeric() { ". extract(epoch FROM …) gives its seconds." } else { "" }
}
