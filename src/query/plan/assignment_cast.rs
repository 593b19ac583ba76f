//! Turns any Arrow array into what a column stores: cast, checked and padded, at every depth.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{cast, is_null, nullif};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::{Field, Type, find_field};
use boathouse_base::settings::Settings;
use boathouse_scalar::is_widening;
use boathouse_scalar::maps::check_map_keys;
use boathouse_variant::{self as variant, CastMode, live_elements};
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};

use super::chars::Fit;
use super::convert;

/// The rules for the values of one column.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AssignmentCast {
    pub column: Field,
    pad: bool,
    cut: bool,
    /// The values are a client's Arrow data, in which text for a VARIANT is JSON.
    pub(super) from_client: bool,
    time_zone: String,
}

impl AssignmentCast {
    pub fn inserted(column: &Field, settings: &Settings) -> Self {
        let has_length = column.data_type.any(&|inner| matches!(inner, Type::Char(_) | Type::Varchar(_)));
        Self {
            pad: has_length && settings.pad_chars,
            cut: has_length && settings.cut_strings,
            ..Self::updated(column, settings)
        }
    }

    /// An updated row is never padded: its stored key must stay as it is.
    pub fn updated(column: &Field, settings: &Settings) -> Self {
        let time_zone = settings.time_zone.clone();
        Self { column: column.clone(), pad: false, cut: false, from_client: false, time_zone }
    }

    pub fn for_client_data(self, from_client: bool) -> Self {
        Self { from_client, ..self }
    }

    /// Given the number of the first row, an error names the row at fault.
    pub fn array(&self, values: &ArrayRef, first_row_number: Option<u64>) -> Result<ArrayRef> {
        self.checked(values).map_err(|error| {
            let place = format!("column '{}'", self.column.name);
            // An error that needs no row is about the type.
            if error.kind() != ErrorKind::Invalid || self.checked(&values.slice(0, 0)).is_err() {
                return error.context(place);
            }
            let row = self.first_bad_row(values);
            let error = self.checked(&values.slice(row, 1)).err().unwrap_or(error);
            match first_row_number {
                Some(first) => error.context(format!("{place}, row {}", first + row as u64)),
                None => error.context(place),
            }
        })
    }

    pub fn scalar(&self, value: &ScalarValue) -> Result<ScalarValue> {
        Ok(ScalarValue::try_from_array(&self.array(&value.to_array()?, None)?, 0)?)
    }

    /// What an insert that omits the column stores, before padding.
    pub fn default_value(&self) -> Result<ScalarValue> {
        match &self.column.write_default {
            Some(value) => Ok(value.clone()),
            None if self.column.nullable => Ok(ScalarValue::Null),
            None => Err(Error::invalid(format!("column '{}' is NOT NULL, and has no default", self.column.name))),
        }
    }

    /// Bisects, so that the path without errors needs to track no rows.
    fn first_bad_row(&self, values: &ArrayRef) -> usize {
        let (mut start, mut length) = (0, values.len());
        while length > 1 {
            let half = length / 2;
            (start, length) = if self.checked(&values.slice(start, half)).is_err() {
                (start, half)
            } else {
                (start + half, length - half)
            };
        }
        start
    }

    fn checked(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let target = &self.column.data_type;
        let stored = self.convert(values, target, &target.to_arrow())?;
        match target {
            _ if self.column.nullable || stored.null_count() == 0 => Ok(stored),
            Type::Variant if self.from_client => variant::fill_nulls(&stored),
            _ => Err(Error::invalid("NULL does not fit a NOT NULL column")),
        }
    }

    fn convert(&self, values: &ArrayRef, target: &Type, to: &DataType) -> Result<ArrayRef> {
        use DataType as D;
        let source = values.data_type();
        if source == to && !target.any(&|inner| self.changes(inner)) {
            return Ok(values.clone());
        }
        match (source, target, to) {
            (D::Null, ..) => Ok(new_null_array(to, values.len())),
            (D::Dictionary(_, plain), ..) => self.convert(&cast(values, plain)?, target, to),
            (D::RunEndEncoded(_, plain), ..) => self.convert(&cast(values, plain.data_type())?, target, to),
            (_, Type::Variant, _) if self.from_client => variant::from_client(values, 1).map_err(without_row),
            (_, Type::Variant, _) => variant::cast(values, to, CastMode::Strict, &self.time_zone),
            _ if variant::is_variant(source) => {
                // A client's array can carry our mark without being valid.
                let values = &if self.from_client {
                    variant::from_client(values, 1).map_err(without_row)?
                } else {
                    values.clone()
                };
                self.convert(&variant::cast(values, to, CastMode::Assignment, &self.time_zone)?, target, to)
            }
            (D::LargeList(item) | D::FixedSizeList(item, _) | D::ListView(item) | D::LargeListView(item), ..) => {
                let item = Arc::new(item.as_ref().clone().with_nullable(true));
                self.convert(&cast(values, &D::List(item))?, target, to)
            }
            (D::List(_), Type::Array(element), D::List(item)) => {
                let lists = values.as_list::<i32>();
                let (offsets, elements) = live_elements(values, lists.offsets(), lists.values())?;
                let elements = self.convert(&elements, &element.data_type, item.data_type())?;
                Ok(Arc::new(ListArray::try_new(item.clone(), offsets, elements, lists.nulls().cloned())?))
            }
            (D::Map(..), Type::Map { key, value }, D::Map(entry, _)) => {
                let maps = values.as_map();
                let D::Struct(pair) = entry.data_type() else { return Err(Error::internal("a map without entries")) };
                let (offsets, entries) = live_elements(values, maps.offsets(), maps.entries())?;
                if self.from_client {
                    check_map_keys(entries.as_struct().column(0), &offsets)?;
                }
                let halves = entries.as_struct().columns().iter().zip([key, value]).zip(pair);
                let halves = halves.map(|((half, field), to)| self.convert(half, &field.data_type, to.data_type()));
                let halves = halves.collect::<Result<Vec<_>>>()?;
                // Keys that padding makes equal stay, as in Spark.
                let (given, stored) = (entries.as_struct().column(0).data_type(), halves[0].data_type());
                if !is_widening(given, stored) || stored.is_temporal() {
                    check_map_keys(&halves[0], &offsets).map_err(|error| error.context(format!("as {target}")))?;
                }
                let entries = StructArray::try_new(pair.clone(), halves, None)?;
                Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, maps.nulls().cloned(), false)?))
            }
            (D::Struct(_), Type::Struct(fields), D::Struct(children)) => {
                let (structs, is_absent) = (values.as_struct(), is_null(values)?);
                let sources = self.match_fields(&structs.column_names(), fields)?;
                let child = |((field, source), to): ((&Field, Option<usize>), &Arc<arrow::datatypes::Field>)| {
                    let Some(source) = source else { return Ok(new_null_array(to.data_type(), values.len())) };
                    // What lies under a NULL struct is arbitrary.
                    let child = structs.column(source);
                    let is_masked = values.null_count() > 0 && *child.data_type() != D::Null;
                    let child = if is_masked { nullif(child, &is_absent)? } else { child.clone() };
                    let converted = self.convert(&child, &field.data_type, to.data_type());
                    converted.map_err(|error| error.context(format!("field '{}'", field.name)))
                };
                let columns = fields.iter().zip(sources).zip(children).map(child).collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new(children.clone(), columns, structs.nulls().cloned())?))
            }
            _ => self.convert_scalars(values, target, to),
        }
    }

    /// Whether values that already have this type's Arrow type may still need work.
    fn changes(&self, target: &Type) -> bool {
        match target {
            Type::Char(_) => self.pad || self.cut,
            Type::Varchar(_) => self.cut,
            Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) => !matches!(digits, 6 | 9),
            Type::Variant | Type::Map { .. } => self.from_client,
            _ => false,
        }
    }

    fn convert_scalars(&self, values: &ArrayRef, target: &Type, to: &DataType) -> Result<ArrayRef> {
        if !convert::accepts(values.data_type(), target) {
            let source = Type::from_arrow_type(values.data_type());
            let source = source.map_or_else(|_| values.data_type().to_string(), |source| source.to_string());
            return Err(Error::invalid(format!("cannot store {source} as {target}")));
        }
        let exact = if self.from_client { convert::check_digits(values, target, &self.time_zone) } else { Ok(()) };
        let converted =
            exact.and_then(|()| convert::convert(values, target, to, &self.time_zone)).map_err(|cause| {
                let shown = (values.len() == 1).then(|| array_value_to_string(values, 0).ok()).flatten();
                let shown =
                    shown.map_or("a value".into(), |text| format!("'{}'", text.chars().take(60).collect::<String>()));
                cause.context(format!("{shown} does not fit {target}"))
            })?;
        match *target {
            Type::Char(length) => Fit { length: length as usize, pad: self.pad, cut: self.cut }.apply(converted),
            Type::Varchar(length) => Fit { length: length as usize, pad: false, cut: self.cut }.apply(converted),
            _ => Ok(converted),
        }
    }

    /// For each of `fields`, which of a struct's fields fills it.
    fn match_fields(&self, names: &[&str], fields: &[Field]) -> Result<Vec<Option<usize>>> {
        let targets = fields_filled(names, fields, !self.from_client);
        let mut sources = vec![None; fields.len()];
        for (source, (name, target)) in names.iter().zip(targets).enumerate() {
            let known = || Type::Struct(fields.to_vec());
            let target = target.ok_or_else(|| Error::invalid(format!("{} has no field '{name}'", known())))?;
            if sources[target].replace(source).is_some() {
                return Err(Error::invalid(format!("field '{name}' is given twice")));
            }
        }
        Ok(sources)
    }
}

/// For each of a struct's `names`, which of `fields` it fills: by name, or in SQL by position if no name matches.
pub(super) fn fields_filled(names: &[impl AsRef<str>], fields: &[Field], is_in_sql: bool) -> Vec<Option<usize>> {
    let by_name = Vec::from_iter(names.iter().map(|name| find_field(fields, name.as_ref())));
    let is_by_position = is_in_sql && names.len() == fields.len() && by_name.iter().all(Option::is_none);
    if is_by_position { (0..fields.len()).map(Some).collect() } else { by_name }
}

/// Inside an array, a VARIANT's place is not the row's.
fn without_row(error: Error) -> Error {
    match error.to_string().strip_prefix("row ").and_then(|rest| rest.split_once(": ")) {
        Some((_, cause)) => Error::new(error.kind(), cause),
        None => error,
    }
}
