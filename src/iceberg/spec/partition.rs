//! Partition specs: as stored, and bound to the types of their source columns.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use boathouse_table::Transform;
use serde::{Deserialize, Serialize};

use super::literal::Literal;
use super::metadata::Metadata;
use super::schema::{Schema, columns};
use super::transform;

pub const FIRST_PARTITION_FIELD_ID: i32 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionSpec {
    pub spec_id: i32,
    pub fields: Vec<SpecField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SpecField {
    pub name: String,
    pub transform: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_id: Option<i32>,
    /// In place of `source_id`, for a transform of several columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_ids: Option<Vec<i32>>,
    /// Version 1 may leave it out. It is filled in when the metadata is read.
    pub field_id: Option<i32>,
}

#[derive(Debug)]
pub struct BoundSpec {
    pub stored: PartitionSpec,
    /// The newest schema that has all the source columns.
    pub schema: Arc<Schema>,
    pub fields: Vec<BoundField>,
}

#[derive(Debug)]
pub struct BoundField {
    pub id: i32,
    pub name: String,
    /// `None` if we do not know the transform. Such a field tells a reader nothing, and cannot be written.
    pub rule: Option<Rule>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub transform: Transform,
    pub source_id: i32,
    pub source_type: Type,
    pub result_type: Type,
}

impl BoundSpec {
    /// Binds to `schema`, whose fields are given, or to older schemas for source columns that were dropped since.
    pub fn new(spec: &PartitionSpec, metadata: &Metadata, schema: &Arc<Schema>, fields: &[Field]) -> Self {
        let mut bound = Self { stored: spec.clone(), schema: schema.clone(), fields: Vec::new() };
        for field in &spec.fields {
            let mut rule = Rule::new(field, fields);
            if rule.is_none() {
                let in_older = |older: &Arc<Schema>| Some((Rule::new(field, &older.fields().ok()?)?, older.clone()));
                if let Some((found, older)) = metadata.schemas.iter().rev().find_map(in_older) {
                    (rule, bound.schema) = (Some(found), older);
                }
            }
            bound.fields.push(BoundField { id: field.field_id.unwrap_or_default(), name: field.name.clone(), rule });
        }
        bound
    }

    /// Each field's rule, which writing needs.
    pub fn rules(&self) -> Result<Vec<&Rule>> {
        let refused = |field: &SpecField| {
            let (name, transform) = (&field.name, &field.transform);
            Error::unsupported(format!("the partition field '{name}' has the unsupported transform {transform}"))
        };
        let fields = self.fields.iter().zip(&self.stored.fields);
        fields.map(|(bound, stored)| bound.rule.as_ref().ok_or_else(|| refused(stored))).collect()
    }

    pub fn is_unpartitioned(&self) -> bool {
        self.stored.fields.iter().all(|field| field.transform == "void")
    }

    /// Each field's name, and its value as text.
    pub fn labels<'a>(&'a self, partition: &'a [Literal]) -> impl Iterator<Item = (&'a str, String)> {
        self.fields.iter().zip(partition).map(|(field, value)| {
            let text = match &field.rule {
                Some(rule) => transform::label(rule.transform, &rule.result_type, value),
                None => value.to_text(&Type::String),
            };
            (field.name.as_str(), text)
        })
    }
}

impl Rule {
    fn new(field: &SpecField, fields: &[Field]) -> Option<Self> {
        let transform = transform::parse(&field.transform)?;
        let source_id = match field.source_ids.as_deref() {
            Some(&[only]) => only,
            _ => field.source_id?,
        };
        Self::bind(transform, source_id, fields)
    }

    pub fn bind(transform: Transform, source_id: i32, fields: &[Field]) -> Option<Self> {
        let source_type = columns(fields).into_iter().find(|(_, column)| column.id == source_id)?.1.data_type.clone();
        Some(Self { transform, source_id, result_type: transform::result_type(transform, &source_type)?, source_type })
    }
}
