//! `sum` and `product`, in Java's arithmetic: an integer wraps around, and a decimal that outgrows its type is NULL.
//! That is how stored rows are read. A write that would lead to it is refused.

use arrow::datatypes::i256;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;

use super::super::value::{Float, Value};

pub struct Arithmetic {
    data_type: Type,
    /// The table's `fail-on-overflow`, if it is set.
    fails_on_overflow: Option<bool>,
    pub checks_write: bool,
}

impl Arithmetic {
    /// `None` if the type is no number.
    pub fn new(data_type: &Type, fails_on_overflow: Option<bool>) -> Option<Self> {
        data_type.to_arrow().is_numeric().then(|| Self {
            data_type: data_type.clone(),
            fails_on_overflow,
            checks_write: false,
        })
    }

    pub fn refuses_overflow(&self) -> bool {
        match self.data_type {
            Type::Float | Type::Double => false,
            Type::Decimal { .. } => self.checks_write && self.fails_on_overflow != Some(false),
            _ => self.fails_on_overflow.unwrap_or(self.checks_write),
        }
    }

    /// Whether an overflow on the way spoils the result. An integer that wraps around comes back.
    pub fn minds_grouping(&self) -> bool {
        matches!(self.data_type, Type::Decimal { .. }) || self.refuses_overflow()
    }

    pub fn add(&self, left: &Value, right: &Value) -> Result<Value> {
        self.apply(left, right, |left, right| left + right, |left, right, _| left.checked_add(right))
    }

    /// NULL on the left counts as nothing.
    pub fn subtract(&self, left: &Value, right: &Value) -> Result<Value> {
        self.apply(left, right, |left, right| left - right, |left, right, _| left.checked_sub(right))
    }

    pub fn multiply(&self, left: &Value, right: &Value) -> Result<Value> {
        self.apply(left, right, |left, right| left * right, |left, right, one| rounded(left.checked_mul(right)?, one))
    }

    pub fn divide(&self, left: &Value, right: &Value) -> Result<Value> {
        let exact = |left: i256, right, one| match self.data_type {
            Type::Decimal { .. } => rounded(left.checked_mul(one)?, right),
            _ => left.checked_div(right),
        };
        self.apply(left, right, |left, right| left / right, exact)
    }

    /// `exact` also gets the unscaled number 1. No operation overflows its 256 bits, so it fails only on a zero divisor.
    fn apply(
        &self,
        left: &Value,
        right: &Value,
        float: impl Fn(f64, f64) -> f64,
        exact: impl Fn(i256, i256, i256) -> Option<i256>,
    ) -> Result<Value> {
        if let Value::Float(right) = right {
            let result = float(if let Value::Float(left) = left { left.0 } else { -0.0 }, right.0);
            return Ok(Value::Float(Float(if self.data_type == Type::Float {
                (result as f32).into()
            } else {
                result
            })));
        }
        let unscaled = |value: &Value| match *value {
            Value::Integer(value) => i256::from(value),
            Value::Decimal(value) => i256::from_i128(value),
            _ => i256::ZERO,
        };
        let power_of_ten = |digits: u8| 10_i128.pow(digits.into());
        let one = if let Type::Decimal { scale, .. } = self.data_type { power_of_ten(scale.unsigned_abs()) } else { 1 };
        let result = exact(unscaled(left), unscaled(right), i256::from_i128(one));
        let result = result.ok_or_else(|| Error::invalid("a retraction divides by zero"))?;
        let low = result.as_i128();
        let value = match self.data_type {
            Type::Decimal { precision, .. } => {
                let fits = |value: &i128| value.unsigned_abs() < power_of_ten(precision).unsigned_abs();
                result.to_i128().filter(fits).map_or(Value::Null, Value::Decimal)
            }
            Type::TinyInt => Value::Integer((low as i8).into()),
            Type::SmallInt => Value::Integer((low as i16).into()),
            Type::Int => Value::Integer((low as i32).into()),
            _ => Value::Integer(low as i64),
        };
        let shown = match value {
            Value::Integer(wrapped) if i128::from(wrapped) != low => format!("the result {result}"),
            Value::Null => "the result".into(),
            _ => return Ok(value),
        };
        if self.refuses_overflow() {
            return Err(Error::invalid(format!("{shown} is too large for {}", self.data_type)));
        }
        Ok(value)
    }
}

/// The quotient, with halves rounded away from zero.
fn rounded(dividend: i256, divisor: i256) -> Option<i256> {
    if divisor == i256::ONE {
        return Some(dividend);
    }
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let rounds_away = rest >= divisor.wrapping_abs().wrapping_sub(rest);
    quotient.checked_add(if rounds_away { dividend.signum().wrapping_mul(divisor.signum()) } else { i256::ZERO })
}
