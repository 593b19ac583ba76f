//! The common type of two values, and the casts that take them there.

use std::sync::Arc;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Type, fold};
use boathouse_variant::{CastMode, contains_variant, is_variant};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::type_coercion::binary::{comparison_coercion, type_union_coercion};
use datafusion::logical_expr::{Expr, cast, try_cast};

use super::context::{Binder, Typed};
use super::expr::Routine;

/// What a VARIANT becomes beside an integer or a decimal.
pub const EXACT_NUMBER: DataType = DataType::Decimal128(38, 9);

/// A type as SQL spells it.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "NULL".into(),
        DataType::Interval(_) | DataType::Duration(_) => "INTERVAL".into(),
        _ => Type::from_arrow_type(data_type).map_or_else(|_| data_type.to_string(), |ours| ours.to_string()),
    }
}

/// The refusal of a use of VARIANT that is not built. `usage` completes "VARIANT cannot be".
pub fn needs_cast(data_type: &DataType, usage: &str) -> Error {
    let name = type_name(data_type);
    Error::invalid(format!("{name} cannot be {usage}. CAST it to another type first, as in CAST(v['k'] AS STRING)."))
}

pub fn refuse_variant(value: &Typed, usage: &str) -> Result<()> {
    if contains_variant(&value.data_type) { Err(needs_cast(&value.data_type, usage)) } else { Ok(()) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CoercionContext {
    /// Text beside a number is read as a number.
    Comparison,
    /// The values end up in one column, where a number beside text becomes text.
    Column,
}

/// The kind of type that a VARIANT takes beside a scalar.
pub fn implicit_type(scalar: &DataType) -> Option<DataType> {
    Some(match scalar {
        _ if scalar.is_floating() => DataType::Float64,
        _ if scalar.is_numeric() => EXACT_NUMBER,
        _ => match Type::from_arrow_type(scalar).ok()? {
            Type::Variant | Type::Array(_) | Type::Map { .. } | Type::Struct(_) => return None,
            ours => ours.to_arrow(),
        },
    })
}

fn common_pair(left: &DataType, right: &DataType, context: CoercionContext) -> Option<DataType> {
    use DataType as D;
    let common_field = |left: &FieldRef, right: &FieldRef| {
        let data_type = common_pair(left.data_type(), right.data_type(), context)?;
        Some(Arc::new(Field::new(left.name(), data_type, left.is_nullable() || right.is_nullable())))
    };
    match (left, right) {
        _ if left == right => Some(left.clone()),
        (D::Null, other) | (other, D::Null) => Some(other.clone()),
        (other, variant) | (variant, other) if is_variant(variant) => implicit_type(other),
        (D::List(left), D::List(right)) => common_field(left, right).map(D::List),
        (D::Map(left, _), D::Map(right, _)) => common_field(left, right).map(|entries| D::Map(entries, false)),
        (D::Struct(left), D::Struct(right))
            if left.len() == right.len() && left.iter().zip(right).all(|(l, r)| fold(l.name()) == fold(r.name())) =>
        {
            left.iter().zip(right).map(|(left, right)| common_field(left, right)).collect::<Option<_>>().map(D::Struct)
        }
        _ if contains_variant(left) || contains_variant(right) => None,
        // DataFusion would take the float to a decimal, which holds neither 1e30 nor NaN.
        (float, decimal) | (decimal, float) if float.is_floating() && decimal.is_decimal() => Some(D::Float64),
        // DataFusion would take these times to nanoseconds, which end in 2262.
        (timestamp @ D::Timestamp(..), other) | (other, timestamp @ D::Timestamp(..))
            if other.is_string() || matches!(other, D::Date32 | D::Date64) =>
        {
            Some(timestamp.clone())
        }
        (D::Timestamp(left_unit, left_zone), D::Timestamp(right_unit, right_zone)) => {
            let unit = TimeUnit::Microsecond.max(*left_unit).max(*right_unit);
            Some(D::Timestamp(unit, left_zone.clone().or_else(|| right_zone.clone())))
        }
        _ if context == CoercionContext::Comparison => comparison_coercion(left, right),
        _ => type_union_coercion(left, right),
    }
}

/// The type that all of `types` are cast to. `place` names what brings them together.
pub fn common_type<'a>(
    types: impl IntoIterator<Item = &'a DataType>,
    context: CoercionContext,
    place: &str,
) -> Result<DataType> {
    // VARIANT goes last, so that the scalars around it settle on a kind whatever their order.
    let (variants, others): (Vec<_>, Vec<_>) = types.into_iter().partition(|data_type| is_variant(data_type));
    others.into_iter().chain(variants.into_iter().take(1)).try_fold(DataType::Null, |common, next| {
        common_pair(&common, next, context).ok_or_else(|| {
            let (left, right) = (type_name(&common), type_name(next));
            Error::invalid(format!("{place} cannot mix {left} and {right}. CAST one of them to the other's type."))
        })
    })
}

/// The type that the first VARIANT in `from` turns into in `to`, if one does.
pub fn variant_target(from: &DataType, to: &DataType) -> Option<DataType> {
    match (from, to) {
        _ if is_variant(from) => (!is_variant(to)).then(|| to.clone()),
        (DataType::List(from), DataType::List(to)) | (DataType::Map(from, _), DataType::Map(to, _)) => {
            variant_target(from.data_type(), to.data_type())
        }
        (DataType::Struct(from), DataType::Struct(to)) => {
            from.iter().zip(to).find_map(|(from, to)| variant_target(from.data_type(), to.data_type()))
        }
        _ => None,
    }
}

impl Binder<'_> {
    /// Casts `values` to their common type, and returns that too.
    pub fn unify(&self, values: Vec<Typed>, context: CoercionContext, place: &str) -> Result<(Vec<Typed>, DataType)> {
        let common = common_type(values.iter().map(|value| &value.data_type), context, place)?;
        let values = values.into_iter().map(|value| self.coerce(value, &common)).collect::<Result<_>>()?;
        Ok((values, common))
    }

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
        if !from.is_null() && (contains_variant(from) || contains_variant(to)) {
            return Ok(self.variant_cast(value, to, mode));
        }
        if let Some(float) = nearest_float(&value, to) {
            return Ok(float);
        }
        if matches!(from, DataType::Timestamp(..)) || matches!(to, DataType::Timestamp(..)) {
            return self.timestamp_cast(value, to, mode);
        }
        let value = self.align_field_names(value, to);
        plain_cast(value, to, mode)
    }

    fn variant_cast(&self, value: Typed, to: &DataType, mode: CastMode) -> Typed {
        let target = variant_target(&value.data_type, to).filter(|_| mode == CastMode::Implicit);
        let routine = match (mode, &target) {
            (_, Some(_)) => Routine::IMPLICIT_CAST,
            (CastMode::Try, _) => Routine::TRY_CAST,
            _ => Routine::CAST,
        };
        let kernel = self.kernel(routine, to.clone()).named_with_type();
        match target {
            Some(target) => kernel.marked_implicit(target).call([value]),
            None => kernel.call([value]),
        }
    }
}

/// A decimal literal as the float nearest to it. Arrow's cast divides by a power of ten, and so can miss by one bit.
pub fn nearest_float(value: &Typed, to: &DataType) -> Option<Typed> {
    let ScalarValue::Decimal128(Some(digits), _, scale) = value.expr.as_literal()? else { return None };
    let text = || format!("{digits}e{}", -i16::from(*scale));
    match to {
        DataType::Float32 => text().parse::<f32>().ok().map(Typed::literal),
        DataType::Float64 => text().parse::<f64>().ok().map(Typed::literal),
        _ => None,
    }
}

/// DataFusion's own cast.
pub fn plain_cast(value: Typed, to: &DataType, mode: CastMode) -> Result<Typed> {
    if value.data_type == *to {
        return Ok(value);
    }
    let are_structs = matches!((&value.data_type, to), (DataType::Struct(_), DataType::Struct(_)));
    if !are_structs && !can_cast_types(&value.data_type, to) {
        return Err(Error::invalid(format!("cannot cast {} to {}", type_name(&value.data_type), type_name(to))));
    }
    let convert = if mode == CastMode::Try { try_cast } else { cast };
    Ok(Typed::new(convert(value.expr, to.clone()), to.clone()))
}
