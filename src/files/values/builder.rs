//! The second pass: turns a column's cells into an array of its table's type, so that a bad one is named by its line.

use arrow::array::{Array, ArrayRef, BinaryArray, Int64Builder, StringArray, StringBuilder};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_scalar::time::{Zone, calendar, has_digits_past, is_instant, nanos_of};
use boathouse_variant as variant;
use chrono::{NaiveTime, Timelike};

use super::moment::{Moment, parse_time};
use super::nested::to_nested;
use super::number::{DecimalMark, Number, is_nan_or_infinity};
use super::shape::json_field;
use super::survey::TextColumn;
use super::{is_missing_word, quote_value};
use crate::columnar;
use crate::hints::BinaryForm;
use crate::records::{Cell, CellKind, Record};

/// What a table's column is sent as, given the type that a query's result has for it.
pub fn field_to_send(target: &Field) -> Field {
    if variant::has_extension(target) {
        return json_field(target.name());
    }
    let nested = Type::from_arrow(target).ok().filter(|_| target.data_type().is_nested());
    let data_type = nested.map_or_else(|| target.data_type().clone(), |nested| nested.to_arrow());
    columnar::field_to_send(&Field::new(target.name(), data_type, true))
}

pub struct ColumnBuilder<'a> {
    column: &'a TextColumn,
    target: &'a Field,
    is_json: bool,
    zone: Zone,
    /// Dates, times and timestamps gather in `ticks`, and everything else in `texts`, spelled as Arrow's casts read it.
    texts: StringBuilder,
    ticks: Int64Builder,
}

impl<'a> ColumnBuilder<'a> {
    pub fn new(column: &'a TextColumn) -> Option<Self> {
        let target = column.target.as_ref()?;
        let is_json = variant::has_extension(target) || target.data_type().is_nested();
        let zone = column.time_zone.parse().unwrap_or(Zone::UTC);
        Some(Self { column, target, is_json, zone, texts: StringBuilder::new(), ticks: Int64Builder::new() })
    }

    pub fn append(&mut self, record: &Record) -> Result<()> {
        let data_type = self.target.data_type();
        let mut cell = record.cell(self.column.index);
        if !data_type.is_string() && !data_type.is_binary() {
            let trimmed = cell.map(|cell| Cell { text: cell.text.trim(), ..cell });
            cell = trimmed.filter(|cell| !cell.text.is_empty() && !is_missing_word(cell.text));
        }
        match cell {
            None if self.has_ticks() => self.ticks.append_null(),
            None if self.is_empty_string(record) => self.texts.append_value(""),
            None => self.texts.append_null(),
            Some(Cell { text, .. }) if self.has_ticks() => {
                let ticks = self.to_ticks(text).ok_or_else(|| self.misfit(record.line, text, self.lost_part(text)))?;
                self.ticks.append_value(ticks);
            }
            Some(cell) if data_type.is_numeric() => {
                self.append_number(cell).ok_or_else(|| self.misfit(record.line, cell.text, ""))?;
            }
            Some(Cell { kind: CellKind::JsonString, text }) if self.is_json => {
                self.texts.append_value(serde_json::Value::from(text).to_string());
            }
            Some(cell) => self.texts.append_value(cell.text),
        }
        Ok(())
    }

    /// `lines` has each row's line in the file, for errors.
    pub fn finish(&mut self, lines: &[u64]) -> Result<ArrayRef> {
        if self.has_ticks() {
            return Ok(cast(&self.ticks.finish(), self.target.data_type())?);
        }
        let texts = self.texts.finish();
        // The next batch is about as large, and growing would copy it twice.
        self.texts = StringBuilder::with_capacity(texts.len(), texts.values().len() + texts.values().len() / 16);
        let convert = |texts: &StringArray| match self.target.data_type() {
            nested if nested.is_nested() => to_nested(texts, &Type::from_arrow(self.target)?, self.column),
            bytes if bytes.is_binary() => {
                let values = texts.iter().map(|text| text.map(|text| to_bytes(text, self.column.binary)).transpose());
                let values = values.collect::<Result<BinaryArray>>()?;
                Ok(cast_with_options(&values, bytes, &CastOptions { safe: false, ..Default::default() })?)
            }
            flat => Some(cast(texts, flat)?)
                .filter(|values| values.null_count() == texts.null_count())
                .ok_or(Error::invalid("")),
        };
        convert(&texts).map_err(|error| {
            let alone = lines
                .iter()
                .enumerate()
                .find_map(|(row, line)| Some((row, line, convert(&texts.slice(row, 1)).err()?)));
            alone.map_or(error, |(row, line, cause)| self.misfit(*line, texts.value(row), &cause.to_string()))
        })
    }

    fn is_empty_string(&self, record: &Record) -> bool {
        let data_type = self.target.data_type();
        self.column.keeps_empty_strings
            && !self.is_json
            && (data_type.is_string() || data_type.is_binary())
            && record.quoted().get(self.column.index) == Some(&true)
    }

    fn has_ticks(&self) -> bool {
        matches!(self.target.data_type(), DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(..))
    }

    /// `None` also where the column would drop a part of the time.
    fn to_ticks(&self, text: &str) -> Option<i64> {
        if let DataType::Time64(unit) = self.target.data_type() {
            let nanos = (parse_time(text)? - NaiveTime::MIN).num_nanoseconds()?;
            let nanos_per_tick = if *unit == TimeUnit::Nanosecond { 1 } else { 1000 };
            return (nanos % nanos_per_tick == 0).then_some(nanos / nanos_per_tick);
        }
        let Moment { time, has_offset, .. } = Moment::parse(text, self.column.date_order)?;
        let time = match self.zone {
            zone if zone.is_utc() => time,
            zone => calendar(zone.convert(nanos_of(time), has_offset, is_instant(self.target.data_type()))?)?,
        };
        let time = time.and_utc();
        match self.target.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => time.timestamp_nanos_opt(),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                time.nanosecond().is_multiple_of(1000).then(|| time.timestamp_micros())
            }
            DataType::Date32 => (time.time() == NaiveTime::MIN).then(|| time.timestamp().div_euclid(86_400)),
            _ => None,
        }
    }

    /// Why a valid time does not fit.
    fn lost_part(&self, text: &str) -> &'static str {
        match (self.target.data_type(), Moment::parse(text, self.column.date_order)) {
            (DataType::Date32, Some(_)) => "its time of day would be lost",
            (DataType::Time64(_) | DataType::Timestamp(TimeUnit::Microsecond, _), _) if has_digits_past(text, 6) => {
                "its nanoseconds would be lost"
            }
            _ => "",
        }
    }

    fn append_number(&mut self, cell: Cell<'_>) -> Option<()> {
        let data_type = self.target.data_type();
        if data_type.is_floating() && is_nan_or_infinity(cell.text) {
            self.texts.append_value(cell.text);
            return Some(());
        }
        let mark = if cell.kind == CellKind::JsonText { DecimalMark::Point } else { self.column.decimal };
        let number = Number::parse(cell.text, mark)?;
        // Arrow would round a number that is too large to infinity, and one that is too small to 0.
        let is_in_range = match (data_type, number.digits()) {
            (_, (..=38, ..=38)) => true,
            (DataType::Float32, _) => number.to_plain().parse().is_ok_and(|it: f32| it.is_finite() && it != 0.0),
            (DataType::Float64, _) => number.to_plain().parse().is_ok_and(|it: f64| it.is_finite() && it != 0.0),
            (_, (whole_digits, _)) => whole_digits <= 38,
        };
        number.write_plain(&mut self.texts);
        is_in_range.then(|| self.texts.append_value(""))
    }

    fn misfit(&self, line: u64, text: &str, cause: &str) -> Error {
        let type_name =
            Type::from_arrow(self.target).map_or_else(|_| "value".into(), |data_type| data_type.to_string());
        let cause = if cause.is_empty() {
            String::new()
        } else {
            format!(": {}", cause.trim_start_matches("row 1: ").trim_end_matches('.'))
        };
        let (name, value) = (self.target.name(), quote_value(text));
        Error::invalid(format!(
            "line {line}: column '{name}': {value} does not fit {type_name}{cause}. Nothing was loaded."
        ))
    }
}

/// Boathouse and PostgreSQL export bytes as hexadecimal digits, which are also text.
pub(super) fn to_bytes(text: &str, form: Option<BinaryForm>) -> Result<Vec<u8>> {
    match (form, hex::decode(text.strip_prefix("\\x").unwrap_or(text))) {
        (Some(BinaryForm::Hex), decoded) => decoded.map_err(|_| Error::invalid("it is not hexadecimal")),
        (None, Ok(_)) if !text.is_empty() => {
            Err(Error::invalid("it may be hexadecimal or plain text. Add --binary hex or --binary text"))
        }
        _ => Ok(text.into()),
    }
}
