//! Checks a client's updates against the table as it is now, and turns them into ours.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use serde_json::{Map, Value};

use super::body::{field, optional};
use super::stale;
use crate::define::{check_promotions, needs_version_3};
use crate::properties::FORMAT_VERSION;
use crate::spec::metadata::{MAIN_BRANCH, Metadata, NEWEST_FORMAT_VERSION, Reference, ReferenceKind, Snapshot};
use crate::spec::partition::PartitionSpec;
use crate::spec::schema::{Schema, columns};
use crate::spec::transform;
use crate::spec::update::{LAST_ADDED, Update};

pub struct Translated {
    pub updates: Vec<Update>,
    /// With all of them applied.
    pub table: Metadata,
    /// A new snapshot's files name schemas, specs and orders by the client's ids, so those cannot change.
    keeps_ids: bool,
    last_schema: Option<i32>,
    last_spec: Option<i32>,
    last_order: Option<i32>,
}

/// `base` has no schema if the table is new.
pub fn translate(base: &Metadata, requested: &[Value]) -> Result<Translated> {
    let keeps_ids = requested.iter().any(|update| update["action"] == "add-snapshot");
    let (table, updates) = (base.clone(), Vec::new());
    let mut state = Translated { updates, table, keeps_ids, last_schema: None, last_spec: None, last_order: None };
    for json in requested {
        let action: String = field(json, "action")?;
        if let Some(update) =
            state.translate(&action, json).map_err(|error| error.context(format_args!("update {action}")))?
        {
            state.table.apply(update.clone());
            state.updates.push(update);
        }
    }
    check_whole(&state.table)?;
    check_reads_kept_rows(base, &state.table)?;
    Ok(state)
}

impl Translated {
    /// `None` if it changes nothing.
    fn translate(&mut self, action: &str, json: &Value) -> Result<Option<Update>> {
        let table = &self.table;
        let chosen = |key: &str, last: Option<i32>| match field(json, key)? {
            LAST_ADDED => last.ok_or_else(|| Error::invalid("-1 stands for the one added last, and none was added")),
            id => Ok(id),
        };
        Ok(Some(match action {
            "assign-uuid" => {
                let uuid = field::<String>(json, "uuid")?.parse::<uuid::Uuid>().map_err(Error::invalid)?.to_string();
                if !table.table_uuid.is_empty() && !table.table_uuid.eq_ignore_ascii_case(&uuid) {
                    return Err(Error::invalid("a table's UUID cannot change"));
                }
                Update::AssignUuid { uuid }
            }
            "upgrade-format-version" => match field(json, "format-version")? {
                older if older < table.format_version => {
                    return Err(Error::invalid("a format-version cannot be lowered"));
                }
                format_version @ ..=NEWEST_FORMAT_VERSION => Update::UpgradeFormatVersion { format_version },
                newer => return Err(Error::unsupported(format!("format-version {newer} is not supported"))),
            },
            "set-location" => {
                let location: String = field::<String>(json, "location")?.trim_end_matches('/').into();
                if !table.location.is_empty() && table.location != location {
                    return Err(Error::unsupported("changing a table's location is not supported"));
                }
                Update::SetLocation { location }
            }
            "add-schema" => return self.add_schema(field(json, "schema")?, optional(json, "last-column-id")?),
            "add-spec" => return self.add_spec(field(json, "spec")?),
            "add-sort-order" => return self.add_sort_order(field(json, "sort-order")?),
            "set-current-schema" => Update::SetCurrentSchema { schema_id: chosen("schema-id", self.last_schema)? },
            "set-default-spec" => Update::SetDefaultSpec { spec_id: chosen("spec-id", self.last_spec)? },
            "set-default-sort-order" => {
                Update::SetDefaultSortOrder { sort_order_id: chosen("sort-order-id", self.last_order)? }
            }
            "remove-schemas" => {
                let schema_ids: HashSet<i32> = field(json, "schema-ids")?;
                if table.snapshots.iter().any(|it| it.schema_id.is_some_and(|id| schema_ids.contains(&id))) {
                    return Err(stale("a snapshot still has one of these schemas"));
                }
                Update::RemoveSchemas { schema_ids }
            }
            "remove-partition-specs" => Update::RemovePartitionSpecs { spec_ids: field(json, "spec-ids")? },
            "set-properties" if !json["updates"][FORMAT_VERSION].is_null() => {
                return Err(Error::invalid(format!("'{FORMAT_VERSION}' is no property. Use upgrade-format-version.")));
            }
            "set-properties" => Update::SetProperties { updates: field(json, "updates")? },
            "remove-properties" => Update::RemoveProperties { removals: field(json, "removals")? },
            "add-snapshot" => self.add_snapshot(field(json, "snapshot")?)?,
            "remove-snapshots" => Update::RemoveSnapshots { snapshot_ids: field(json, "snapshot-ids")? },
            "set-snapshot-ref" => {
                let reference: Reference = serde_json::from_str(&json.to_string()).map_err(Error::invalid)?;
                let ref_name: String = field(json, "ref-name")?;
                if ref_name == MAIN_BRANCH && reference.kind == ReferenceKind::Tag {
                    return Err(Error::invalid("main must be a branch"));
                }
                check_retention(&reference)?;
                Update::SetSnapshotRef { ref_name, reference }
            }
            "remove-snapshot-ref" => Update::RemoveSnapshotRef { ref_name: field(json, "ref-name")? },
            "set-statistics" => {
                let statistics = statistics_file(json, "statistics")?;
                field::<i64>(&statistics, "file-footer-size-in-bytes")?;
                field::<Vec<Map<_, _>>>(&statistics, "blob-metadata")?;
                Update::SetStatistics { statistics }
            }
            "set-partition-statistics" => {
                Update::SetPartitionStatistics { partition_statistics: statistics_file(json, "partition-statistics")? }
            }
            "remove-statistics" => Update::RemoveStatistics { snapshot_id: field(json, "snapshot-id")? },
            "remove-partition-statistics" => {
                Update::RemovePartitionStatistics { snapshot_id: field(json, "snapshot-id")? }
            }
            "add-encryption-key" | "remove-encryption-key" => {
                return Err(Error::unsupported("encrypted tables are not supported"));
            }
            _ => return Err(Error::invalid("it is unknown")),
        }))
    }

    /// The id of a schema, spec or order, and whether it is new. `known` says for each id whether its content is the same.
    fn number(&self, given: i32, known: impl Iterator<Item = (i32, bool)>) -> Result<(i32, bool)> {
        let known = Vec::from_iter(known);
        let is_free = given >= 0 && known.iter().all(|(id, _)| *id != given);
        let same = known.iter().filter(|(id, is_same)| *is_same && (*id == given || !self.keeps_ids));
        match same.min_by_key(|(id, _)| *id != given) {
            Some((id, _)) => Ok((*id, false)),
            None if is_free => Ok((given, true)),
            None if self.keeps_ids => Err(stale(format!("the id {given} has been taken meanwhile"))),
            None => Ok((known.iter().map(|(id, _)| id.saturating_add(1)).max().unwrap_or(0), true)),
        }
    }

    fn add_schema(&mut self, mut schema: Schema, last_column_id: i32) -> Result<Option<Update>> {
        let ids = schema.checked_ids()?;
        let known = self.table.schemas.iter().map(|known| (known.schema_id, known.is_like(&schema)));
        let is_new;
        (schema.schema_id, is_new) = self.number(schema.schema_id, known)?;
        if is_new {
            check_names_differ(&schema)?;
        }
        self.last_schema = Some(schema.schema_id);
        let last_column_id = ids.into_iter().fold(self.table.last_column_id.max(last_column_id), i32::max);
        Ok(is_new.then(|| Update::AddSchema { schema: Arc::new(schema), last_column_id }))
    }

    fn add_spec(&mut self, json: Map<String, Value>) -> Result<Option<Update>> {
        let json = json.into();
        let mut spec = PartitionSpec { spec_id: optional(&json, "spec-id")?, fields: field(&json, "fields")? };
        let mut last_id =
            spec.fields.iter().filter_map(|field| field.field_id).fold(self.table.last_partition_id, i32::max);
        for field in spec.fields.iter_mut().filter(|field| field.field_id.is_none()) {
            last_id = last_id.saturating_add(1);
            field.field_id = Some(last_id);
        }
        let ids: HashSet<_> = spec.fields.iter().map(|field| field.field_id).collect();
        let names: HashSet<_> = spec.fields.iter().map(|field| &field.name).collect();
        if ids.len().min(names.len()) < spec.fields.len() {
            return Err(Error::invalid("two partition fields have one id or name"));
        }
        spec.fields.iter().try_for_each(|field| check_transform(&field.transform))?;
        let known = self.table.partition_specs.iter().map(|known| (known.spec_id, known.fields == spec.fields));
        let is_new;
        (spec.spec_id, is_new) = self.number(spec.spec_id, known)?;
        self.last_spec = Some(spec.spec_id);
        Ok(is_new.then_some(Update::AddSpec { spec }))
    }

    fn add_sort_order(&mut self, json: Map<String, Value>) -> Result<Option<Update>> {
        let mut sort_order: Value = json.into();
        let fields: Vec<Value> = field(&sort_order, "fields")?;
        for sort_field in &fields {
            check_transform(&field::<String>(sort_field, "transform")?)?;
            for (key, allowed) in [("direction", ["asc", "desc"]), ("null-order", ["nulls-first", "nulls-last"])] {
                if !allowed.iter().any(|word| sort_field[key] == *word) {
                    return Err(Error::invalid(format!("'{key}' must be {}", allowed.join(" or "))));
                }
            }
        }
        // 0 is kept for unsorted.
        let given = if fields.is_empty() { 0 } else { optional::<i32>(&sort_order, "order-id")?.max(1) };
        let known = self
            .table
            .sort_orders
            .iter()
            .filter_map(|known| Some((field(known, "order-id").ok()?, known["fields"] == sort_order["fields"])));
        let (id, is_new) = self.number(given, known)?;
        self.last_order = Some(id);
        sort_order["order-id"] = id.into();
        Ok(is_new.then_some(Update::AddSortOrder { sort_order }))
    }

    fn add_snapshot(&self, snapshot: Snapshot) -> Result<Update> {
        let (table, id) = (&self.table, snapshot.snapshot_id);
        if table.snapshot(id).is_some() {
            return Err(stale(format!("the table already has snapshot {id}")));
        } else if snapshot.sequence_number <= table.last_sequence_number {
            return Err(stale(format!("the sequence number {} has been used meanwhile", snapshot.sequence_number)));
        } else if snapshot.schema_id.is_some_and(|id| table.schema(id).is_err()) {
            return Err(Error::invalid("the snapshot's schema does not exist"));
        }
        match (table.next_row_id, snapshot.first_row_id, snapshot.added_rows) {
            (None, None, _) => {}
            (None, Some(_), _) => return Err(Error::invalid("row ids need format-version 3")),
            // The client may have loaded the table before an upgrade.
            (Some(_), None, _) => return Err(stale("format-version 3 needs the snapshot's 'first-row-id'")),
            (Some(next), Some(first), _) if first < next => {
                return Err(stale(format!("row ids below {next} have been used meanwhile")));
            }
            (_, Some(first), Some(count @ 0..)) if first.checked_add(count).is_some() => {}
            _ => return Err(Error::invalid("the snapshot's 'added-rows' is missing or out of range")),
        }
        Ok(Update::AddSnapshot { snapshot })
    }
}

/// Our SQL, and Spark's by default, could not tell such columns apart.
fn check_names_differ(schema: &Schema) -> Result<()> {
    let (fields, mut seen) = (schema.fields()?, HashSet::new());
    match columns(&fields).into_iter().find(|(name, _)| !seen.insert(fold(name))) {
        Some((name, _)) => Err(Error::invalid(format!("two columns are called '{name}', apart from case"))),
        None => Ok(()),
    }
}

/// A replacement may give a column any type, since it starts the table's history anew.
fn check_reads_kept_rows(base: &Metadata, table: &Metadata) -> Result<()> {
    let keeps_rows = base.current_snapshot_id.is_some_and(|head| table.is_ancestor(head, table.current_snapshot_id));
    if base.current_schema_id == table.current_schema_id || !keeps_rows {
        return Ok(());
    }
    let (old, new) = (base.schema(base.current_schema_id)?.fields()?, table.schema(table.current_schema_id)?.fields()?);
    check_promotions(old.iter().collect(), new.iter().collect())
}

fn check_transform(name: &str) -> Result<()> {
    transform::parse(name).map(drop).ok_or_else(|| Error::invalid(format!("the transform '{name}' is unknown")))
}

/// Java cannot open a table that has a retention which this refuses.
fn check_retention(reference: &Reference) -> Result<()> {
    let Reference { kind, min_snapshots_to_keep: count, max_snapshot_age_ms: age, max_ref_age_ms, .. } = *reference;
    if kind == ReferenceKind::Tag && (count.is_some() || age.is_some()) {
        return Err(Error::invalid("a tag has no snapshot retention"));
    } else if count.is_some_and(|it| it == 0 || i32::try_from(it).is_err())
        || age.into_iter().chain(max_ref_age_ms).any(|ms| ms <= 0)
    {
        return Err(Error::invalid("a retention must be above 0"));
    }
    Ok(())
}

fn statistics_file(json: &Value, key: &str) -> Result<Value> {
    let file: Value = field::<Map<_, _>>(json, key)?.into();
    field::<i64>(&file, "snapshot-id")?;
    field::<i64>(&file, "file-size-in-bytes")?;
    Ok(file)
}

/// Refuses updates that are each valid, but together leave a table that no engine opens.
fn check_whole(table: &Metadata) -> Result<()> {
    if table.format_version < 2 {
        return Err(Error::unsupported("Iceberg format-version 1 cannot be written: use 2 or 3"));
    }
    // This happens if a tag was made while the client expired its snapshot.
    if let Some((name, _)) = table.refs.iter().find(|(_, reference)| table.snapshot(reference.snapshot_id).is_none()) {
        return Err(stale(format!("{name} would point to a snapshot that the table does not have")));
    }
    let lacks = |what: &str, id: i32| Error::invalid(format!("the table would lack its {what}, {id}"));
    let schema = table.schema(table.current_schema_id).map_err(|_| lacks("current schema", table.current_schema_id))?;
    if table.format_version < 3 && needs_version_3(&schema.fields()?) {
        return Err(Error::invalid("VARIANT and nanosecond timestamps need the table property 'format-version' = '3'"));
    }
    let spec = table.partition_specs.iter().find(|spec| spec.spec_id == table.default_spec_id);
    let spec = spec.ok_or_else(|| lacks("default partition spec", table.default_spec_id))?;
    let order = table.sort_orders.iter().find(|order| order["order-id"] == table.default_sort_order_id);
    let order = order.ok_or_else(|| lacks("default sort order", table.default_sort_order_id))?;

    let ids = schema.checked_ids()?;
    let partitioned = spec.fields.iter().filter(|field| field.transform != "void").map(|field| Ok(field.source_id));
    let sort_fields: Vec<Value> = field(order, "fields")?;
    for source in partitioned.chain(sort_fields.iter().map(|sort_field| field(sort_field, "source-id"))) {
        if !source?.is_some_and(|id| ids.contains(&id)) {
            return Err(Error::invalid(
                "the partition spec or the sort order names a column that the current schema lacks",
            ));
        }
    }
    Ok(())
}
