//! Which changes of type we make, and which ones by other engines we read.

use std::collections::HashMap;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};

use super::types::is_text;

fn integer_digits(data_type: &Type) -> Option<i16> {
    match data_type {
        Type::TinyInt => Some(3),
        Type::SmallInt => Some(5),
        Type::Int => Some(10),
        Type::BigInt => Some(19),
        _ => None,
    }
}

/// Whether every value of `from` is the same value in `to`, in every engine. A longer CHAR is not: Java pads.
pub fn widens(from: &Type, to: &Type) -> bool {
    match (from, to) {
        _ if from == to => true,
        (Type::Float, Type::Double) | (Type::TinyInt | Type::SmallInt | Type::Int, Type::Double) => true,
        (Type::TinyInt | Type::SmallInt, Type::Float) | (Type::Date, Type::Timestamp(..=6)) => true,
        (Type::Varchar(_) | Type::Char(_), Type::String) => true,
        (Type::Varchar(from) | Type::Char(from), Type::Varchar(to)) => from <= to,
        (Type::Time(from), Type::Time(to))
        | (Type::Timestamp(from), Type::Timestamp(to))
        | (Type::TimestampTz(from), Type::TimestampTz(to)) => from <= to,
        (_, &Type::Decimal { precision, scale }) => {
            let (whole_digits, fraction_digits) = match *from {
                Type::Decimal { precision, scale } => (Some(i16::from(precision) - i16::from(scale)), scale),
                _ => (integer_digits(from), 0),
            };
            fraction_digits <= scale
                && whole_digits.is_some_and(|digits| digits <= i16::from(precision) - i16::from(scale))
        }
        _ => integer_digits(from).zip(integer_digits(to)).is_some_and(|(from, to)| from <= to),
    }
}

/// Whether our reader's cast gives Java's value, or else an error.
fn casts_like_java(from: &Type, to: &Type) -> bool {
    let is_integer = |data_type| integer_digits(data_type).is_some();
    let is_exact = |data_type: &Type| integer_digits(data_type).is_some() || matches!(data_type, Type::Decimal { .. });
    match (from, to) {
        (Type::Date, Type::Timestamp(_)) | (Type::Double, Type::Float) | (Type::Binary, Type::String) => true,
        (Type::Boolean | Type::Date | Type::Timestamp(3 | 6 | 9), Type::String) => true,
        (_, Type::String | Type::Float | Type::Double | Type::Decimal { .. }) if is_exact(from) => true,
        (Type::Float | Type::Double, _) => is_integer(to),
        (_, Type::Boolean | Type::Float | Type::Double | Type::Date | Type::Binary) if is_text(from) => true,
        _ => (is_integer(from) || is_text(from)) && is_exact(to),
    }
}

/// Refuses files of `written` if a column has since changed in a way that we would read differently from Java.
pub fn check_readable_as<'a>(written: impl IntoIterator<Item = &'a Field>, current: &[&Field]) -> Result<()> {
    let current: HashMap<_, _> = current.iter().map(|field| (field.id, field)).collect();
    written.into_iter().try_for_each(|old| {
        let Some(new) = current.get(&old.id) else { return Ok(()) };
        let (from, to) = (&old.data_type, &new.data_type);
        if !from.children().is_empty() && std::mem::discriminant(from) == std::mem::discriminant(to) {
            check_readable_as(from.children(), &to.children())
        } else if widens(from, to) || casts_like_java(from, to) {
            Ok(())
        } else {
            let name = &new.name;
            Err(Error::unsupported(format!(
                "column '{name}': files from before its change from {from} to {to} cannot be read"
            )))
        }
    })
}
