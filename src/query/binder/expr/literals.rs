//! Literals: a whole number is a BIGINT, one with a point a DECIMAL, and one with an exponent a DOUBLE.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_scalar::text::double_in_range;
use boathouse_scalar::time::has_digits_past;
use boathouse_variant::CastMode;
use datafusion::common::ScalarValue;
use sqlparser::ast::{self, DataType as D, Value};

use crate::binder::context::{Binder, Typed};
use crate::binder::scope::Scope;

impl Binder<'_> {
    pub(super) fn value(&mut self, value: Value) -> Result<Typed> {
        Ok(match value {
            Value::Null => Typed::null(),
            Value::Boolean(value) => Typed::literal(value),
            Value::Number(digits, _) => number_literal(&digits)?,
            Value::Placeholder(name) => self.parameter(name)?,
            Value::HexStringLiteral(digits) => Typed::literal(ScalarValue::Binary(Some(bytes(&digits)?))),
            Value::SingleQuotedByteStringLiteral(text) | Value::DoubleQuotedByteStringLiteral(text) => {
                return Err(Error::unsupported(format!("b'{text}' is not supported. Write bytes in hex, as X'00FF'.")));
            }
            text => {
                Typed::literal(text.into_string().ok_or_else(|| Error::unsupported("unsupported kind of literal"))?)
            }
        })
    }

    /// As in `DATE '2024-01-31'`. A TIMESTAMP has the nanoseconds that are written, in the years that can have any.
    pub(super) fn typed_string(&mut self, literal: ast::TypedString) -> Result<Typed> {
        let text = self.value(literal.value.value)?;
        let has_no_precision =
            matches!(literal.data_type, D::Timestamp(None, _) | D::TimestampNtz(None) | D::Datetime(None));
        if has_no_precision && text.as_text().is_some_and(|text| has_digits_past(text, 6)) {
            let nanoseconds = match boathouse_sql::to_type(&literal.data_type) {
                Ok(Type::Timestamp(_)) => Some(Type::Timestamp(9)),
                Ok(Type::TimestampTz(_)) => Some(Type::TimestampTz(9)),
                _ => None,
            };
            if let Some(Ok(value)) = nanoseconds.map(|to| self.coerce(text.clone(), &to.to_arrow())) {
                return Ok(value);
            }
        }
        self.cast_as_written(text, &literal.data_type, CastMode::Implicit)
    }

    pub(super) fn negative(&mut self, operand: ast::Expr, scope: &Scope<'_>) -> Result<Typed> {
        match operand {
            // The sign is part of the literal, or the least BIGINT could not be written.
            ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. }) => {
                number_literal(&format!("-{digits}"))
            }
            operand => {
                let value = self.expr(operand, scope)?;
                self.signed(value, true)
            }
        }
    }
}

pub fn number_literal(text: &str) -> Result<Typed> {
    if let Ok(integer) = text.parse::<i64>() {
        return Ok(Typed::literal(integer));
    }
    let double = || double_in_range(text).map(ScalarValue::from);
    let value = decimal(text).or_else(double);
    value.map(Typed::literal).ok_or_else(|| Error::invalid(format!("the number {text} is out of range for DOUBLE")))
}

fn decimal(text: &str) -> Option<ScalarValue> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let precision = whole.trim_start_matches(['-', '0']).len() + fraction.len();
    let unscaled = format!("{whole}{fraction}").parse().ok().filter(|_| precision <= 38)?;
    Some(ScalarValue::Decimal128(Some(unscaled), precision.max(1).try_into().ok()?, fraction.len().try_into().ok()?))
}

fn bytes(digits: &str) -> Result<Vec<u8>> {
    let nibbles = "0".chars().take(digits.len() % 2).chain(digits.chars()).map(|digit| digit.to_digit(16));
    let nibbles: Vec<u32> =
        nibbles.collect::<Option<_>>().ok_or_else(|| Error::invalid(format!("X'{digits}' is not hexadecimal")))?;
    Ok(nibbles.as_chunks().0.iter().map(|[high, low]| (high << 4 | low) as u8).collect())
}
