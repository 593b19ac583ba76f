//! Decides from a footer whether a file's row groups can be copied, and with which others.

use std::mem::discriminant;

use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::{SchemaDescPtr, Type as ParquetType, TypePtr};

use super::SourceFile;
use super::footer::read_footer;
use super::row_lineage::is_row_lineage;
use crate::parquet_schema::{child, field_id, file_schema, message};
use crate::{FileLayout, ShreddingMode};

/// A physical schema, less its root's name and the row lineage columns. Files of one shape can share an output.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape(Vec<TypePtr>);

impl Shape {
    /// The shape of the files that we write.
    pub fn of_layout(layout: &FileLayout) -> Result<Self> {
        let schema = file_schema(&layout.fields, layout.physical, &layout.shredded)?;
        Ok(Self::of_columns(schema.root_schema().get_fields()))
    }

    fn of_columns(columns: &[TypePtr]) -> Self {
        Self(columns.iter().filter(|column| !field_id(column).is_some_and(is_row_lineage)).cloned().collect())
    }

    /// The schema of an output.
    pub(super) fn with_row_lineage(&self, layout: &FileLayout) -> Result<SchemaDescPtr> {
        let row_lineage: Vec<Field> = layout.fields.iter().filter(|field| is_row_lineage(field.id)).cloned().collect();
        let row_lineage = file_schema(&row_lineage, layout.physical, &layout.shredded)?;
        message([&self.0, row_lineage.root_schema().get_fields()].concat())
    }
}

/// Why a file must be re-encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReencodeReason {
    OtherCodec,
    OlderSchema,
    /// Readers would stop matching its columns by name once the row lineage columns, which have ids, joined them.
    NoFieldIds,
    /// The table shreds its VARIANT columns, and the file does not.
    NotShredded,
    /// The table says exactly how to store its VARIANT columns, and the file differs.
    OtherShredding,
}

pub struct Inspection {
    pub shape: Result<Shape, ReencodeReason>,
    pub row_group_count: usize,
}

/// With `by_id`, readers find the file's columns by their field ids, and otherwise by their names.
pub async fn inspect(file: &SourceFile, layout: &FileLayout, by_id: bool) -> Result<Inspection> {
    let footer = read_footer(file, false).await?;
    Ok(Inspection { shape: copyable_shape(&footer, layout, by_id), row_group_count: footer.num_row_groups() })
}

fn copyable_shape(footer: &ParquetMetaData, layout: &FileLayout, by_id: bool) -> Result<Shape, ReencodeReason> {
    let shape = Shape::of_columns(footer.file_metadata().schema().get_fields());
    let fields: Vec<&Field> = layout.fields.iter().filter(|field| !is_row_lineage(field.id)).collect();
    // A footer does not record the codec's level.
    let mut chunks = footer.row_groups().iter().flat_map(|row_group| row_group.columns());
    if by_id && shape.0.iter().any(|column| field_id(column).is_none()) {
        Err(ReencodeReason::NoFieldIds)
    } else if !holds_fields(&shape.0, &fields, by_id) {
        Err(ReencodeReason::OlderSchema)
    } else if chunks.any(|chunk| discriminant(&chunk.compression()) != discriminant(&layout.compression)) {
        Err(ReencodeReason::OtherCodec)
    } else {
        shredding_mismatch(&shape, layout).map_or(Ok(shape), Err)
    }
}

fn shredding_mismatch(shape: &Shape, layout: &FileLayout) -> Option<ReencodeReason> {
    let is_shredded = |column: &TypePtr| child(column, "typed_value").is_some();
    layout.fields.iter().filter(|field| field.data_type == Type::Variant).find_map(|field| {
        let column = shape.0.iter().find(|column| column.name() == field.name)?;
        match (&layout.shredding_mode, layout.shredded.contains_key(&field.id), is_shredded(column)) {
            (ShreddingMode::Inferred { .. }, _, false) | (ShreddingMode::Fixed, true, false) => {
                Some(ReencodeReason::NotShredded)
            }
            (ShreddingMode::Fixed, _, true) => {
                let own = file_schema(std::slice::from_ref(field), layout.physical, &layout.shredded).ok()?;
                (!own.root_schema().get_fields().contains(column)).then_some(ReencodeReason::OtherShredding)
            }
            _ => None,
        }
    })
}

/// Whether `columns` are exactly `fields` as they are now: none added, dropped, renamed or widened since.
fn holds_fields(columns: &[TypePtr], fields: &[&Field], by_id: bool) -> bool {
    let is_held =
        |field: &&Field| columns.iter().any(|column| column.name() == field.name && holds(column, field, by_id));
    columns.len() == fields.len() && fields.iter().all(is_held)
}

fn holds(column: &ParquetType, field: &Field, by_id: bool) -> bool {
    if by_id && field_id(column) != Some(field.id) {
        return false;
    }
    let children = match column {
        ParquetType::GroupType { fields, .. } => fields,
        &ParquetType::PrimitiveType { physical_type, precision: stored_digits, .. } => {
            return match field.data_type {
                Type::BigInt | Type::Timestamp(_) | Type::TimestampTz(_) => physical_type != PhysicalType::INT32,
                Type::Double => physical_type == PhysicalType::DOUBLE,
                Type::Decimal { precision, .. } => stored_digits == i32::from(precision),
                _ => field.data_type.children().is_empty(),
            };
        }
    };
    match (&field.data_type, children.as_slice()) {
        (Type::Variant, _) => true,
        (Type::Struct(_), _) => holds_fields(children, &field.data_type.children(), by_id),
        (Type::Array(_) | Type::Map { .. }, [repeated]) if repeated.is_group() => {
            let (columns, fields) = (repeated.get_fields(), field.data_type.children());
            column.get_basic_info().converted_type() != ConvertedType::NONE
                && columns.len() == fields.len()
                && columns.iter().zip(fields).all(|(column, field)| holds(column, field, by_id))
        }
        _ => false,
    }
}
