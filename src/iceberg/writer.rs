//! Where new rows go, and how a new file is described to a manifest.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{SortOptions, cast, is_null, nullif};
use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::FileRef;
use boathouse_datafile::{FileLayout, NEWEST_ENTRIES, NEWEST_MANIFESTS, WrittenFile, is_large_file};
use boathouse_table::{DataFile, ExtraColumns, FileGroup, NewFile, Routes, StatsRequest, TableWriter};
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use uuid::Uuid;

use crate::scan::{Describer, FileRecord};
use crate::spec::literal::Literal;
use crate::spec::manifest::{self, BoundMap, ContentFile, CountMap, Entry, Metrics, PARQUET, Status};
use crate::spec::manifest_list::ManifestFile;
use crate::spec::partition::{BoundSpec, Rule};
use crate::spec::schema::{columns, path_to};
use crate::spec::{sort_order, transform, variant_bounds};
use crate::state::TableState;
use crate::table::IcebergTable;
use crate::{define, path_segment};

pub struct Writer {
    state: Arc<TableState>,
    layout: Arc<FileLayout>,
    describer: Arc<Describer>,
    /// For each partition field, the way to its source column.
    sources: Vec<Source>,
    /// Empty for a table without a sort order, or with one that we cannot follow.
    sort_sources: Vec<(Source, SortOptions)>,
}

type Source = (Vec<usize>, Rule);

impl Writer {
    pub fn new(table: &IcebergTable, extra: ExtraColumns) -> Result<Self> {
        let (state, table) = (&table.state, table.clone());
        let mut fields = state.definition.fields.clone();
        define::check_data_files_writable(&fields, state.metadata().format_version, state.options())?;
        let source = |rule: &Rule| {
            // A void field outlives its column in version 1 tables. Any column gives its NULLs.
            let path = path_to(&fields, rule.source_id)
                .or((rule.transform == boathouse_table::Transform::Void).then(Vec::new));
            Ok((
                path.ok_or_else(|| Error::corrupt("the table is partitioned by a column that it lacks"))?,
                rule.clone(),
            ))
        };
        let rules = state.spec(state.metadata().default_spec_id)?.rules()?;
        let sources = rules.into_iter().map(source).collect::<Result<_>>()?;
        let sort_source = |field| {
            let (rule, options) = sort_order::bind(field, &fields)?;
            Some((source(&rule).ok()?, options))
        };
        let sort_sources: Option<_> = sort_order::default_fields(state.metadata()).iter().map(sort_source).collect();
        let sort_sources = sort_sources.unwrap_or_default();
        match extra {
            ExtraColumns::None => {}
            ExtraColumns::RowLineage => fields.extend([Field::row_id(), Field::last_updated_sequence()]),
            ExtraColumns::Tombstones => {
                return Err(Error::internal("an Iceberg table has no primary key"));
            }
        }
        let shredding_mode =
            state.options().shredding_mode(Some(Box::new(move || newest_large_file(table.clone()).boxed())))?;
        let layout = Arc::new(FileLayout { shredding_mode, ..state.options().layout(fields)? });
        Ok(Self { state: state.clone(), layout, describer: Arc::new(Describer::new(state)), sources, sort_sources })
    }
}

/// Looks only through the newest manifests.
async fn newest_large_file(table: IcebergTable) -> Result<Option<FileRef>> {
    let listed = table.manifest_list().await?;
    let mut listed: Vec<_> =
        listed.iter().filter(|manifest| !manifest.holds_deletes && manifest.may_have_files()).collect();
    listed.sort_by_key(|manifest| Reverse(manifest.sequence_number));
    let mut entry_count = 0;
    for manifest in listed.into_iter().take(NEWEST_MANIFESTS) {
        let entries: Vec<Entry> = table.entries(vec![manifest.clone()]).try_concat().await?;
        let is_large = |file: &ContentFile| file.format == PARQUET && is_large_file(file.record_count, file.size_bytes);
        let large = entries.iter().filter(|entry| is_large(&entry.file));
        if let Some(Entry { file, .. }) = large.max_by_key(|entry| entry.file_sequence_number) {
            return Ok(FileRef::new(table.state.storage(), &file.path, file.size_bytes).ok());
        }
        entry_count += entries.len();
        if entry_count >= NEWEST_ENTRIES {
            break;
        }
    }
    Ok(None)
}

#[async_trait]
impl TableWriter for Writer {
    fn layout(&self) -> &Arc<FileLayout> {
        &self.layout
    }

    async fn route(&self, rows: &RecordBatch) -> Result<Routes> {
        let partition = self.sources.iter().map(|source| transformed(rows, source)).collect::<Result<_>>()?;
        Ok(Routes { spec_id: self.state.metadata().default_spec_id, partition, buckets: None })
    }

    fn has_sort_order(&self) -> bool {
        !self.sort_sources.is_empty()
    }

    fn sort_values(&self, rows: &RecordBatch) -> Result<Vec<(ArrayRef, SortOptions)>> {
        self.sort_sources.iter().map(|(source, options)| Ok((transformed(rows, source)?, *options))).collect()
    }

    fn new_file(&self, group: &FileGroup, _: boathouse_table::Provenance) -> Result<Box<dyn NewFile>> {
        let spec = self.state.spec(group.spec_id)?;
        let values = group.partition.iter().zip(spec.rules()?);
        let partition =
            values.map(|(value, rule)| Literal::from_scalar(value, &rule.result_type)).collect::<Result<Vec<_>>>()?;
        let file = ContentFile {
            path: new_location(&self.state, spec, &partition, ".parquet"),
            spec_id: group.spec_id,
            partition,
            ..ContentFile::default()
        };
        let sort_order_id = self.state.metadata().default_sort_order_id;
        Ok(Box::new(NewDataFile {
            file,
            sort_order_id,
            layout: self.layout.clone(),
            describer: self.describer.clone(),
        }))
    }

    fn encode_files(&self, files: &[Arc<DataFile>]) -> Result<Bytes> {
        let metadata = self.state.metadata();
        let entries = files.iter().map(|file| Ok((Status::Added, FileRecord::of(file)?.entry.clone())));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        Ok(manifest::encode(&entries, self.state.spec(metadata.default_spec_id)?, metadata.format_version)?.0)
    }

    fn decode_files(&self, manifest: Bytes) -> Result<Vec<Arc<DataFile>>> {
        let spec_id = self.state.metadata().default_spec_id;
        let entries =
            manifest::decode(&manifest, &ManifestFile { spec_id, ..Default::default() }, self.state.spec(spec_id)?)?;
        entries
            .into_iter()
            .map(|entry| self.describer.describe(entry, &StatsRequest::default()).map(Arc::new))
            .collect()
    }
}

fn transformed(rows: &RecordBatch, (path, rule): &Source) -> Result<ArrayRef> {
    transform::apply(rule.transform, &rule.source_type, &column_at(rows, path, &rule.source_type)?)
}

/// The values of a field that may lie inside structs. It is NULL where one of those is, and everywhere with no path.
fn column_at(rows: &RecordBatch, path: &[usize], data_type: &Type) -> Result<ArrayRef> {
    let misshapen = || Error::internal("the rows do not have the table's columns");
    let Some((&top, inner)) = path.split_first() else {
        return Ok(arrow::array::new_null_array(&data_type.to_arrow(), rows.num_rows()));
    };
    let mut column = rows.columns().get(top).ok_or_else(misshapen)?.clone();
    for &index in inner {
        let child = column.as_struct_opt().and_then(|parent| parent.columns().get(index)).ok_or_else(misshapen)?;
        column = nullif(child, &is_null(&column)?)?;
    }
    Ok(cast(&column, &data_type.to_arrow())?)
}

/// The folders are for people: only the manifest says which partition a file is in.
pub fn new_location(state: &TableState, spec: &BoundSpec, partition: &[Literal], ending: &str) -> String {
    let folder = |(name, value): (&str, String)| format!("{}={}/", path_segment(name), path_segment(&value));
    let folders: String = spec.labels(partition).map(folder).collect();
    format!("{}/{folders}{}{ending}", state.version.data_folder(), Uuid::now_v7())
}

/// Completes `file` with what came of writing it as `fields`.
pub fn as_written(file: ContentFile, written: &WrittenFile, fields: &[Field]) -> Result<ContentFile> {
    let [mut sizes, mut values, mut nulls, mut nans] = [const { Vec::new() }; 4];
    let [mut lower, mut upper] = [const { Vec::new() }; 2];
    for (_, field) in columns(fields) {
        let Some(stats) = written.stats.get(&field.id) else { continue };
        let count = |count: Option<u64>| count.map(|count| (field.id, count as i64));
        values.extend(count(stats.value_count));
        nulls.extend(count(stats.null_count));
        if field.data_type == Type::Variant {
            if let Some(paths) = written.path_bounds.get(&field.id) {
                let bounds = variant_bounds::encode(paths)?;
                lower.push((field.id, bounds.0.into()));
                upper.push((field.id, bounds.1.into()));
            }
            continue;
        }
        sizes.extend(count(stats.size_bytes));
        nans.extend(count(stats.nan_count.filter(|_| matches!(field.data_type, Type::Float | Type::Double))));
        for (bound, bounds) in [(&stats.lower, &mut lower), (&stats.upper, &mut upper)] {
            if let Some(bound) = bound.as_ref().filter(|_| field.data_type != Type::Uuid) {
                bounds.push((field.id, Literal::from_scalar(bound, &field.data_type)?.to_bound(&field.data_type)));
            }
        }
    }
    let [sizes, values, nulls, nans] = [sizes, values, nulls, nans].map(|counts| CountMap::new(&counts));
    let metrics = Metrics { sizes, values, nulls, nans, lower: BoundMap::new(&lower), upper: BoundMap::new(&upper) };
    Ok(ContentFile {
        format: PARQUET.into(),
        record_count: written.row_count,
        size_bytes: written.size_bytes,
        split_offsets: written.row_group_offsets.iter().map(|&offset| offset as i64).collect(),
        metrics,
        ..file
    })
}

struct NewDataFile {
    file: ContentFile,
    /// The table's, which the file claims only if it is marked as sorted.
    sort_order_id: i32,
    layout: Arc<FileLayout>,
    describer: Arc<Describer>,
}

impl NewFile for NewDataFile {
    fn location(&self) -> &str {
        &self.file.path
    }

    fn mark_sorted(&mut self) {
        self.file.sort_order_id = Some(self.sort_order_id);
    }

    fn finish(self: Box<Self>, written: WrittenFile) -> Result<DataFile> {
        let file = Arc::new(as_written(self.file, &written, &self.layout.fields)?);
        self.describer.describe(Entry::added(file, 0, 0), &StatsRequest::default())
    }
}
