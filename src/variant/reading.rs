//! A constant path with the cast that follows it, in a form that fails on no value.
//!
//! A scan reads paths for rows that a filter or a delete then drops. So a CAST is split into a TRY_CAST and the values
//! that did not convert, which are refused where the CAST stood.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, new_null_array};
use arrow::datatypes::DataType;
use boathouse_base::error::Result;
use boathouse_scalar::is_widening;

use crate::cast::{CastMode, cannot_convert, cast, excerpt};
use crate::column::Variants;
use crate::path::{Step, get_path};
use crate::types;
use crate::wire::{NULL_VALUE, type_id};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VariantPath {
    pub steps: Vec<Step>,
    pub reading: Reading,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    Variant,
    TryCast(Target),
    /// The start of each value that a CAST would refuse, as text. NULL for the others.
    Unconverted(Target),
}

/// A type with no children.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub data_type: DataType,
    pub time_zone: Arc<str>,
}

impl VariantPath {
    /// Follows the path through whole documents.
    pub fn read(&self, documents: &ArrayRef) -> Result<ArrayRef> {
        self.reading.of_variants(&get_path(documents, &self.steps)?)
    }
}

impl Reading {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Variant => types::data_type(),
            Self::TryCast(target) => target.data_type.clone(),
            Self::Unconverted(_) => DataType::Utf8,
        }
    }

    pub(crate) fn of_variants(&self, values: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Variant => Ok(values.clone()),
            Self::TryCast(target) => cast(values, &target.data_type, CastMode::Try, &target.time_zone),
            Self::Unconverted(target) => unconverted(values, target),
        }
    }

    /// For values that were shredded into a plain array. `None` if they have to become VARIANTs first.
    pub(crate) fn of_typed(&self, typed: &ArrayRef) -> Result<Option<ArrayRef>> {
        let (Self::TryCast(target) | Self::Unconverted(target)) = self else { return Ok(None) };
        let (from, to) = (typed.data_type(), &target.data_type);
        let is_exact = from.is_signed_integer() || from.is_decimal();
        let rounds_alike = (is_exact && (to.is_decimal() || *to == DataType::Float64))
            || (from.is_signed_integer() && to.is_signed_integer());
        if !(rounds_alike || self.keeps_values(from)) {
            return Ok(None);
        }
        let converted = boathouse_scalar::try_cast(typed, to, &target.time_zone)?;
        Ok(match self {
            Self::TryCast(_) => Some(converted),
            _ => (converted.null_count() == typed.null_count()).then(|| new_null_array(&DataType::Utf8, typed.len())),
        })
    }

    /// Whether every shredded value of this type converts, to an equal value.
    pub fn keeps_values(&self, typed: &DataType) -> bool {
        let (Self::TryCast(target) | Self::Unconverted(target)) = self else { return true };
        !typed.is_null() && !typed.is_unsigned_integer() && is_widening(typed, &target.data_type)
    }

    /// Converts the bounds of a shredded column. `None` if the conversion does not keep the values' order.
    /// A VARIANT has bounds only as a number, by which it is compared with others.
    pub fn of_bounds(&self, typed: &ArrayRef) -> Option<ArrayRef> {
        // Statistics leave NaN out, and nothing tells whether a shredded field has one.
        let is_exact = typed.data_type().is_signed_integer() || typed.data_type().is_decimal();
        let keeps_order = match self {
            Self::Variant => is_exact,
            Self::TryCast(target) if is_exact => target.data_type.is_numeric(),
            Self::TryCast(_) => self.keeps_values(typed.data_type()) && !typed.data_type().is_floating(),
            Self::Unconverted(_) => false,
        };
        let read = || match self.of_typed(typed)? {
            Some(converted) => Ok(converted),
            None => self.of_variants(&cast(typed, &types::data_type(), CastMode::Strict, "UTC")?),
        };
        keeps_order.then(read)?.ok()
    }
}

fn unconverted(values: &ArrayRef, target: &Target) -> Result<ArrayRef> {
    let variants = Variants::new(values)?;
    let none = || Ok(new_null_array(&DataType::Utf8, values.len()));
    // Only a binary value can fail to become text, so without one the slow cast is skipped.
    let is_binary = |row| variants.value(row).is_some_and(|value| value.first() == Some(&(type_id::BINARY << 2)));
    if target.data_type.is_string() && !(0..variants.len()).any(is_binary) {
        return none();
    }
    let converted = cast(values, &target.data_type, CastMode::Try, &target.time_zone)?;
    if converted.null_count() == values.null_count() {
        return none();
    }
    let shown = variants.map::<_, StringArray>(|row, value| {
        let has_failed = converted.is_null(row) && !value.starts_with(NULL_VALUE);
        has_failed.then(|| excerpt(&variants.metadata(row)?, value)).transpose()
    });
    Ok(Arc::new(shown?))
}

/// Fails as a CAST to `to` does, if [`Reading::Unconverted`] gave any value.
pub fn refuse_unconverted(unconverted: &dyn Array, to: &DataType) -> Result<()> {
    let shown = unconverted.as_string_opt::<i32>().filter(|shown| shown.null_count() < shown.len());
    match shown.and_then(|shown| shown.iter().flatten().next()) {
        Some(shown) => Err(cannot_convert(shown, to, CastMode::Strict)),
        None => Ok(()),
    }
}
