//! `t$snapshots`, `t$files` and `t$partitions`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, Int64Builder, MapBuilder, MapFieldNames, RecordBatch, StringArray, StringBuilder,
    TimestampMicrosecondArray,
};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, UTC};
use boathouse_table::{DataFile, Split, TableRef};

pub(crate) async fn read(table: &TableRef, suffix: &str) -> Result<RecordBatch> {
    let columns = match suffix {
        "snapshots" => snapshots(table).await?,
        "files" => files(table, &live_files(&table.splits().await?))?,
        "partitions" => partitions(&live_files(&table.splits().await?)),
        _ => {
            return Err(Error::not_found(format!(
                "there is no metadata table ${suffix}, only $snapshots, $files and $partitions"
            )));
        }
    };
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
}

type Columns = Vec<(&'static str, ArrayRef)>;

fn live_files(splits: &[Split]) -> Vec<&DataFile> {
    splits.iter().flat_map(Split::files).map(AsRef::as_ref).collect()
}

fn integers(values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(values.collect::<Int64Array>())
}

fn counts(values: impl Iterator<Item = u64>) -> ArrayRef {
    integers(values.map(|count| count.try_into().ok()))
}

fn texts<'a>(values: impl Iterator<Item = &'a str>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

async fn snapshots(table: &TableRef) -> Result<Columns> {
    let snapshots = table.snapshots().await?;
    let each = || snapshots.iter();
    let times = TimestampMicrosecondArray::from_iter(each().map(|snapshot| snapshot.committed_at_ms.checked_mul(1000)));
    Ok(vec![
        ("snapshot_id", integers(each().map(|snapshot| Some(snapshot.id)))),
        ("committed_at", Arc::new(times.with_timezone(UTC))),
        (table.operation_column(), texts(each().map(|snapshot| snapshot.operation.as_str()))),
        ("parent_id", integers(each().map(|snapshot| snapshot.parent_id))),
        ("total_record_count", integers(each().map(|snapshot| snapshot.total_record_count))),
        ("ordinal", counts((1..).take(snapshots.len()))),
    ])
}

fn files(table: &TableRef, files: &[&DataFile]) -> Result<Columns> {
    let names = MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
    let mut null_counts = MapBuilder::new(Some(names), StringBuilder::new(), Int64Builder::new());
    let paths = field_paths("", &table.definition().fields);
    for file in files {
        for (id, path) in &paths {
            if let Some(count) = file.stats.get(id).and_then(|stats| stats.null_count) {
                null_counts.keys().append_value(path);
                null_counts.values().append_option(count.try_into().ok());
            }
        }
        null_counts.append(true)?;
    }
    let each = || files.iter();
    Ok(vec![
        ("file_path", texts(each().map(|file| file.location.as_str()))),
        ("partition", texts(each().map(|file| file.partition_label.as_ref()))),
        ("record_count", counts(each().map(|file| file.row_count))),
        ("file_size_in_bytes", counts(each().map(|file| file.size_bytes))),
        ("null_value_counts", Arc::new(null_counts.finish())),
        ("bucket", Arc::new(each().map(|file| file.group.bucket).collect::<Int32Array>())),
        ("delete_file_count", counts(each().map(|file| file.delete_keys.len() as u64))),
        ("deleted_record_count", integers(each().map(|file| file.deleted_row_count?.try_into().ok()))),
    ])
}

/// The id and the dotted name of each column, and of the fields of its structs.
fn field_paths(prefix: &str, fields: &[Field]) -> Vec<(i32, String)> {
    let paths = fields.iter().flat_map(|field| match &field.data_type {
        Type::Struct(inner) => field_paths(&format!("{prefix}{}.", field.name), inner),
        _ => vec![(field.id, format!("{prefix}{}", field.name))],
    });
    paths.collect()
}

fn partitions(files: &[&DataFile]) -> Columns {
    // Two partitions can look alike, as NULL and the text 'null' do.
    let mut partitions = BTreeMap::<_, Vec<&DataFile>>::new();
    for file in files {
        let nulls: Vec<_> = file.group.partition.iter().map(|value| (value.is_null(), value.to_string())).collect();
        partitions.entry((file.partition_label.as_ref(), nulls)).or_default().push(file);
    }
    let sums =
        |of: fn(&DataFile) -> u64| counts(partitions.values().map(|files| files.iter().map(|file| of(file)).sum()));
    vec![
        ("partition", texts(partitions.keys().map(|(label, _)| *label))),
        ("record_count", sums(|file| file.row_count)),
        ("file_count", sums(|_| 1)),
        ("file_size_in_bytes", sums(|file| file.size_bytes)),
    ]
}
