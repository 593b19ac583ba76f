//! Ties the columns that are wanted to those that a file has, at any depth.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema, SchemaRef, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use datafusion_common::ScalarValue;
use foldhash::HashMap;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::schema::types::SchemaDescriptor;

use super::convert::{Conversion, Source};
use super::leaves::Leaves;
use super::stored::Stored;
use super::{ColumnMatch, ColumnPath, MappedName};

pub(super) struct Mapping {
    /// All the file's columns, in the Arrow types to decode them as.
    pub stored: SchemaRef,
    /// The same types by leaf, for those that are read as plain values.
    pub leaf_types: Vec<Option<DataType>>,
    /// One for each wanted column.
    pub columns: Vec<Arc<MappedColumn>>,
}

/// A wanted column, and all that decides what is read for it from one file.
#[derive(PartialEq, Eq, Hash)]
pub struct MappedColumn {
    pub(super) path: ColumnPath,
    /// The stored names of the structs on the way, as far as the file has them.
    pub(super) parents: Vec<String>,
    /// Of the field that follows those.
    pub(super) source: Source,
    pub(super) leaves: Leaves,
}

impl Mapping {
    pub fn new(
        schema: &SchemaDescriptor,
        columns: &ColumnMatch,
        paths: &[ColumnPath],
        constants: &[(i32, ScalarValue)],
    ) -> Result<Self> {
        let (names, by_id) = match columns {
            ColumnMatch::ById { fallback } => (fallback.as_deref(), true),
            ColumnMatch::ByName(names) => (Some(&**names), false),
        };
        let stored = Stored::siblings(parquet_to_arrow_schema(schema, None)?.fields(), 0);
        let leaf_types = vec![None; schema.num_columns()];
        if stored.last().map_or(0, |last| last.leaves.end) != leaf_types.len() {
            return Err(Error::corrupt("its schema has a group that is not a struct, a list or a map"));
        }
        let mut mapper = Mapper { schema, constants, by_id, leaf_types, leaves: Leaves::default() };
        let top = mapper.by_id(&stored, names)?;
        let columns = paths.iter().map(|path| mapper.column(&top, path, names).map(Arc::new)).collect::<Result<_>>()?;
        let stored: Fields = stored.iter().map(|column| column.retyped(&mapper.leaf_types)).collect();
        Ok(Self { stored: Arc::new(Schema::new(stored)), leaf_types: mapper.leaf_types, columns })
    }
}

struct Mapper<'a> {
    schema: &'a SchemaDescriptor,
    constants: &'a [(i32, ScalarValue)],
    by_id: bool,
    leaf_types: Vec<Option<DataType>>,
    /// Of the column that is being mapped.
    leaves: Leaves,
}

type Names<'a> = Option<&'a [MappedName]>;
type ById<'a> = HashMap<i32, &'a Stored>;

impl Mapper<'_> {
    fn column(&mut self, top: &ById<'_>, path: &ColumnPath, mut names: Names<'_>) -> Result<MappedColumn> {
        let (mut field, mut parents) = (&**path.column(), Vec::new());
        let (mut found, mut parent) = (top.get(&field.id).copied(), None);
        for child in path.fields().skip(1) {
            let Some(stored) = found.filter(|stored| matches!(stored.data_type(), DataType::Struct(_))) else { break };
            names = names_inside(names, field);
            parents.push(stored.name().to_owned());
            (found, parent) = (self.by_id(&stored.children, names)?.get(&child.id).copied(), Some(stored));
            field = child;
        }
        let source = match (found, &path.variant) {
            (Some(group), Some(variant)) if field.data_type == Type::Variant && !group.children.is_empty() => {
                self.as_views(group);
                self.leaves.add_path(group, &variant.steps);
                Source::Column { name: group.name().into(), conversion: Conversion::Shredded }
            }
            _ => self.source(found, field, names, parents.is_empty())?,
        };
        match (&source, found) {
            (Source::Column { conversion: Conversion::Leaf(_), .. }, Some(leaf)) => {
                self.leaves.plain = Some(leaf.leaves.start);
            }
            (Source::Constant(Some(_)), _) => parent.into_iter().for_each(|parent| self.add_leaf_for_nulls(parent)),
            _ => {}
        }
        Ok(MappedColumn { path: path.clone(), parents, source, leaves: std::mem::take(&mut self.leaves) })
    }

    /// A struct that has none of its wanted children is read through another child, to learn which rows are NULL.
    fn add_leaf_for_nulls(&mut self, parent: &Stored) {
        parent.children.iter().take(1).for_each(|child| self.leaves.add(child));
    }

    fn by_id<'a>(&self, siblings: &'a [Stored], names: Names<'_>) -> Result<ById<'a>> {
        let has_ids = self.by_id && siblings.iter().any(|column| column.id().is_some());
        if !has_ids && names.is_none() {
            return Err(Error::unsupported(
                "its columns have no field ids, and the table has no schema.name-mapping.default",
            ));
        }
        // In reverse, so that the first field with a name gets it.
        let mapped = names.filter(|_| !has_ids).unwrap_or_default().iter().rev();
        let ids: HashMap<_, _> = mapped.flat_map(|it| it.names.iter().map(|name| (name, it.id))).collect();
        let id = |column: &Stored| if has_ids { column.id() } else { ids.get(column.field.name()).copied() };
        let (with_ids, mut found) = (siblings.iter().filter_map(|column| Some((id(column)?, column))), ById::default());
        for (id, column) in with_ids.filter(|(id, column)| !self.is_overridden(column, *id)) {
            if let Some(other) = found.insert(id, column).filter(|_| !has_ids) {
                let (one, other) = (other.name(), column.name());
                return Err(Error::invalid(format!(
                    "schema.name-mapping.default gives its columns '{one}' and '{other}' the same field id, {id}. \
                     Take one of the names out of that property."
                )));
            }
        }
        Ok(found)
    }

    /// As in Java, a partition's value wins over the file's column, which in an imported file may hold anything.
    fn is_overridden(&self, column: &Stored, id: i32) -> bool {
        // The table's own writers may put both zeros, or several NaNs, into one partition.
        let is_imported = self.by_id && column.id().is_none();
        self.constants.iter().any(|(known, value)| *known == id && (is_imported || !value.data_type().is_floating()))
    }

    fn source(&mut self, found: Option<&Stored>, wanted: &Field, names: Names<'_>, top: bool) -> Result<Source> {
        let Some(stored) = found else {
            let constant = self.constants.iter().find(|(id, _)| *id == wanted.id).map(|(_, value)| value);
            let value = constant.or(wanted.initial_default.as_ref()).filter(|value| !value.is_null());
            return Ok(Source::Constant(value.cloned()));
        };
        Ok(Source::Column { name: stored.name().into(), conversion: self.conversion(stored, wanted, names, top)? })
    }

    fn conversion(&mut self, stored: &Stored, wanted: &Field, names: Names<'_>, top: bool) -> Result<Conversion> {
        let names = names_inside(names, wanted);
        Ok(match (stored.data_type(), &stored.children[..], &wanted.data_type) {
            (DataType::Struct(_), _, Type::Variant) => {
                self.as_views(stored);
                self.leaves.add_variant(stored);
                Conversion::Variant
            }
            (DataType::Struct(_), children, Type::Struct(fields)) => {
                let children = self.by_id(children, names)?;
                if !fields.iter().any(|field| children.contains_key(&field.id)) {
                    self.add_leaf_for_nulls(stored);
                }
                let sources =
                    fields.iter().map(|field| self.source(children.get(&field.id).copied(), field, names, false));
                Conversion::Struct(sources.collect::<Result<_>>()?)
            }
            (DataType::List(_), [item], Type::Array(element)) => {
                Conversion::List(self.conversion(item, element, names, false)?.into())
            }
            (DataType::Map(..), [entries], Type::Map { key, value }) => {
                let [keys, values] = &entries.children[..] else { return Err(mismatch(stored, wanted)) };
                let keys = self.conversion(keys, key, names, false)?;
                Conversion::Map(keys.into(), self.conversion(values, value, names, false)?.into())
            }
            (leaf, _, wanted) if leaf.is_null() || (!leaf.is_nested() && !wanted.to_arrow().is_nested()) => {
                self.leaves.add(stored);
                self.leaf_types[stored.leaves.start] = Some(self.leaf_type(stored, wanted, top));
                Conversion::Leaf(wanted.clone())
            }
            _ => return Err(mismatch(stored, wanted)),
        })
    }

    fn leaf_type(&self, stored: &Stored, wanted: &Type, top: bool) -> DataType {
        let is_int96 = self.schema.column(stored.leaves.start).physical_type() == PhysicalType::INT96;
        match (stored.data_type(), if top { wanted.to_arrow() } else { wanted.to_nested_arrow() }) {
            (DataType::Utf8 | DataType::Binary, text @ (DataType::Utf8 | DataType::Utf8View)) => text,
            // Nanoseconds end in 2262.
            (_, micros @ DataType::Timestamp(TimeUnit::Microsecond, _)) if is_int96 => micros,
            (own, _) => own.clone(),
        }
    }

    /// Decodes a VARIANT's bytes and strings as views, which need no copy.
    fn as_views(&mut self, node: &Stored) {
        // Each of many paths would otherwise walk all of a wide group again.
        if node.leaves.is_empty() || self.leaf_types[node.leaves.start].is_some() {
            return;
        }
        self.leaf_types[node.leaves.start] = Some(match node.data_type() {
            nested if nested.is_nested() => return node.children.iter().for_each(|child| self.as_views(child)),
            DataType::Binary if node.name() != "typed_value" => DataType::BinaryView,
            DataType::Utf8 => DataType::Utf8View,
            other => other.clone(),
        });
    }
}

fn names_inside<'a>(names: Names<'a>, field: &Field) -> Names<'a> {
    let names = names.filter(|_| !field.data_type.children().is_empty());
    Some(&names?.iter().find(|mapped| mapped.id == field.id)?.children)
}

fn mismatch(stored: &Stored, wanted: &Field) -> Error {
    Error::corrupt(format!("column '{}' is {}, but is stored as {}", wanted.name, wanted.data_type, stored.data_type()))
}
