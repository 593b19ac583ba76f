//! Interval literals, AT TIME ZONE, and the zone that a TIMESTAMPTZ is shown in.
//!
//! A TIMESTAMPTZ is an instant whatever zone its Arrow type names. Kernels read it in the session's zone, so that label
//! matters only to clients.

use arrow::datatypes::{DataType, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::UTC;
use boathouse_scalar::arithmetic::Operator;
use boathouse_scalar::interval::INTERVAL;
use boathouse_scalar::time::Zone;
use datafusion::logical_expr::{Expr, cast};
use sqlparser::ast;

use crate::binder::context::{Binder, Typed, project};
use crate::binder::routines::Routine;
use crate::binder::scope::{Relation, Scope};
use crate::binder::types::{refuse_variant, type_name};

pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

impl Binder<'_> {
    pub fn zoned_timestamp(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some(self.time_zone().into()))
    }

    /// Labels a TIMESTAMPTZ with the session's zone. Other values stay as they are.
    fn in_session_zone(&self, value: Typed) -> Typed {
        match &value.data_type {
            DataType::Timestamp(unit, Some(zone)) if **zone != *self.time_zone() => {
                let local = DataType::Timestamp(*unit, Some(self.time_zone().into()));
                Typed::new(cast(value.expr, local.clone()), local)
            }
            _ => value,
        }
    }

    /// Labels a result's TIMESTAMPTZ columns with the session's zone, in which clients then show them.
    pub fn show_in_session_zone(&mut self, result: Relation) -> Result<Relation> {
        let shown: Vec<_> = result.values().into_iter().map(|value| self.in_session_zone(value).expr).collect();
        if shown.iter().all(|expr| matches!(expr, Expr::Column(_))) {
            return Ok(result);
        }
        let spellings = result.spellings();
        let exprs = shown.into_iter().zip(&spellings).map(|(expr, name)| self.name_expr(expr, name).0).collect();
        Ok(Relation::new(project(result.plan, exprs)?, spellings))
    }

    /// A TIMESTAMP is read as a time in the zone. A TIMESTAMPTZ becomes what clocks there show.
    pub(super) fn at_time_zone(&self, value: Typed, zone: Typed) -> Result<Typed> {
        refuse_variant(&value, "moved to a time zone")?;
        let zone = zone.folded();
        let Some(zone) = zone.as_text_or(UTC).filter(|zone| zone.parse::<Zone>().is_ok()).map(Typed::literal) else {
            return Err(Error::invalid("AT TIME ZONE needs a constant time zone, such as 'Europe/Oslo' or '+01:00'"));
        };
        let (routine, returns) = match &value.data_type {
            DataType::Timestamp(unit, Some(_)) => (Routine::WALL_CLOCK, DataType::Timestamp(*unit, None)),
            DataType::Timestamp(unit, None) => (Routine::INSTANT, DataType::Timestamp(*unit, Some(UTC.into()))),
            other if other.is_string() || matches!(other, DataType::Date32 | DataType::Null) => {
                return self.at_time_zone(self.coerce(value, &TIMESTAMP)?, zone);
            }
            other => return Err(Error::invalid(format!("AT TIME ZONE needs a timestamp, not {}", type_name(other)))),
        };
        Ok(self.kernel(routine, returns).call([value, zone]))
    }

    /// `INTERVAL '1 day 2 hours'`, `INTERVAL '1.5' HOUR` or `INTERVAL n DAYS`.
    pub(super) fn interval(&mut self, written: ast::Interval, scope: &Scope<'_>) -> Result<Typed> {
        if written.leading_precision.or(written.fractional_seconds_precision).is_some() {
            return Err(Error::unsupported(format!("{written} is not supported. Write INTERVAL '1 day 2 hours'.")));
        }
        let unit = written.leading_field.map(|unit| unit.to_string()).unwrap_or_default();
        let amount = self.expr(*written.value, scope)?.folded();
        let parse = |text: String| self.coerce(Typed::literal(text), &INTERVAL);
        if let Some(last) = written.last_field.map(|last| last.to_string()) {
            let spelled = amount.as_text().and_then(|text| spell_out(text, &unit, &last));
            return parse(spelled.ok_or_else(|| Error::invalid(format!("this is no INTERVAL … {unit} TO {last}. Write as in '1-6' YEAR TO MONTH or '2 03:04:05' DAY TO SECOND.")))?);
        }
        match amount.expr.as_literal() {
            Some(literal) if !literal.is_null() && (amount.data_type.is_string() || amount.data_type.is_numeric()) => {
                let text = boathouse_scalar::cast(&literal.to_array()?, &DataType::Utf8, UTC)?;
                parse(format!("{} {unit}", arrow::util::display::array_value_to_string(&text, 0)?).trim_end().into())
            }
            _ if amount.data_type.is_string() && unit.is_empty() => self.coerce(amount, &INTERVAL),
            _ => self.arithmetic(parse(format!("1 {unit}"))?, Operator::Multiply, amount),
        }
    }
}

/// `1-6` from YEAR to MONTH as `1 YEAR 6 MONTH`. A sign holds for every field.
fn spell_out(text: &str, first: &str, last: &str) -> Option<String> {
    // Each unit, what stands before it, and its limit if it is not the first.
    const UNITS: [(&str, &str, f64); 6] = [
        ("YEAR", "", 0.0),
        ("MONTH", "-", 12.0),
        ("DAY", "", 0.0),
        ("HOUR", " ", 24.0),
        ("MINUTE", ":", 60.0),
        ("SECOND", ":", 60.0),
    ];
    let place = |unit: &str| UNITS.iter().position(|(name, ..)| *name == unit);
    let (sign, mut rest) =
        text.trim().strip_prefix('-').map_or(("", text.trim().trim_start_matches('+')), |rest| ("-", rest));
    let mut parts = Vec::new();
    for (unit, separator, limit) in UNITS.get(place(first)?..=place(last)?).filter(|units| units.len() > 1)? {
        rest = if parts.is_empty() { rest } else { rest.strip_prefix(separator)? };
        let digits;
        (digits, rest) = rest.split_at(
            rest.find(|c: char| !(c.is_ascii_digit() || (c == '.' && *unit == "SECOND"))).unwrap_or(rest.len()),
        );
        digits.parse::<f64>().ok().filter(|number| parts.is_empty() || number < limit)?;
        parts.push(format!("{sign}{digits} {unit}"));
    }
    rest.is_empty().then(|| parts.join(" "))
}
