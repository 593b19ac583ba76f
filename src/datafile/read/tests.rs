//! Files of other shapes than today's fields, and damaged ones.

use std::collections::HashMap;

use arrow::array::{ArrayRef, AsArray, Int32Array, StringArray, StructArray};
use arrow::datatypes::{DataType, Field as ArrowField, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use boathouse_base::error::ErrorKind;
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::Type;
use datafusion_common::ScalarValue;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::data_type::{FixedLenByteArrayType, Int32Type, Int64Type, Int96, Int96Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rand::prelude::*;

use super::*;

const BY_ID: ColumnMatch = ColumnMatch::ById { fallback: None };

fn field(id: i32, name: &str, data_type: Type) -> Field {
    Field::new(name, data_type).with_id(id)
}

/// Every row group is fetched in the smallest pieces.
const PIECEMEAL: BatchSize = BatchSize { fetch_bytes: 0, ..BatchSize::DEFAULT };

/// Reads whole row groups, and then again piecemeal.
async fn read(bytes: &[u8], size_bytes: usize, columns: &ColumnMatch, fields: &[Field]) -> Result<Vec<String>> {
    let whole = read_at(BatchSize::DEFAULT, bytes, size_bytes, columns, fields).await;
    let pieces = read_at(PIECEMEAL, bytes, size_bytes, columns, fields).await;
    assert_eq!(whole.as_ref().ok(), pieces.as_ref().ok());
    whole.and(pieces)
}

async fn read_at(
    batch_size: BatchSize,
    bytes: &[u8],
    size_bytes: usize,
    columns: &ColumnMatch,
    fields: &[Field],
) -> Result<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let location = format!("{}/the.parquet", folder.path().display());
    std::fs::write(&location, bytes).unwrap();
    let storage = Storage::new(Default::default(), None);
    let batches: Vec<_> =
        read_file(&storage, &location, size_bytes as u64, columns, fields, batch_size).await?.try_collect().await?;
    let options = FormatOptions::new().with_null("NULL");
    let row = |batch: &RecordBatch, row| {
        let cell = |column: &ArrayRef| ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string();
        batch.columns().iter().map(cell).collect::<Vec<_>>().join(" ")
    };
    Ok(batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|index| row(batch, index))).collect())
}

/// `a INT` (id 1) and `s STRUCT<x INT, y STRING>` (ids 2, 3 and 4), whose second row is NULL.
fn nested_file(with_ids: bool) -> Vec<u8> {
    let column = |id: i32, name: &str, data_type| {
        let ids = with_ids.then(|| ("PARQUET:field_id".to_owned(), id.to_string()));
        ArrowField::new(name, data_type, true).with_metadata(HashMap::from_iter(ids))
    };
    let inner = vec![column(3, "x", DataType::Int32), column(4, "y", DataType::Utf8)];
    let values: Vec<ArrayRef> =
        vec![Arc::new(Int32Array::from(vec![10, 0])), Arc::new(StringArray::from(vec!["p", ""]))];
    let structs = StructArray::new(inner.clone().into(), values, Some(vec![true, false].into()));
    let schema =
        Arc::new(Schema::new(vec![column(1, "a", DataType::Int32), column(2, "s", DataType::Struct(inner.into()))]));
    let batch = RecordBatch::try_new(schema.clone(), vec![Arc::new(Int32Array::from(vec![1, 2])), Arc::new(structs)]);
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, None).unwrap();
    writer.write(&batch.unwrap()).unwrap();
    writer.into_inner().unwrap()
}

#[tokio::test]
async fn fields_follow_their_ids_at_any_depth() {
    let bytes = nested_file(true);
    let added = Field { initial_default: Some(ScalarValue::from(7)), ..field(5, "x", Type::Int) };
    let evolved = Type::Struct(vec![field(4, "z", Type::String), added.clone(), field(3, "y", Type::BigInt)]);
    let fields = [field(2, "a", evolved), field(6, "s", Type::Variant), field(1, "b", Type::BigInt)];
    let rows = read(&bytes, bytes.len(), &BY_ID, &fields).await.unwrap();
    assert_eq!(rows, ["{z: p, x: 7, y: 10} NULL 1", "NULL NULL 2"]);

    let all_children_new = [field(2, "s", Type::Struct(vec![added.clone()]))];
    assert_eq!(read(&bytes, bytes.len(), &BY_ID, &all_children_new).await.unwrap(), ["{x: 7}", "NULL"]);
    assert_eq!(read(&bytes, bytes.len(), &BY_ID, &[added]).await.unwrap(), ["7", "7"]);
}

#[tokio::test]
async fn a_file_without_ids_needs_a_name_mapping() {
    let bytes = nested_file(false);
    let fields = [field(1, "b", Type::Int), field(2, "t", Type::Struct(vec![field(4, "z", Type::String)]))];
    let refusal = read(&bytes, bytes.len(), &BY_ID, &fields).await.unwrap_err();
    assert!(refusal.to_string().contains("name-mapping"), "{refusal}");

    let mapped = |id, name: &str, children| MappedName { id, names: vec!["other".into(), name.into()], children };
    let fallback = Some([mapped(1, "a", vec![]), mapped(2, "s", vec![mapped(4, "y", vec![])])].into());
    let rows = read(&bytes, bytes.len(), &ColumnMatch::ById { fallback }, &fields).await.unwrap();
    assert_eq!(rows, ["1 {z: p}", "2 NULL"]);
}

#[tokio::test]
async fn older_encodings_are_read() {
    let message = "message m {
        required int96 old = 1;
        required int64 short (TIMESTAMP(MILLIS, false)) = 2;
        required fixed_len_byte_array(16) id (UUID) = 3;
        required group list (LIST) = 4 { repeated int32 array; }
    }";
    let schema = Arc::new(parse_message_type(message).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    macro_rules! write_column {
        ($kind:ty, $values:expr, $definitions:expr, $repetitions:expr) => {
            let mut column = row_group.next_column().unwrap().unwrap();
            column.typed::<$kind>().write_batch($values, $definitions, $repetitions).unwrap();
            column.close().unwrap();
        };
    }
    // Julian day 5,373,484 is the last of the year 9999.
    write_column!(Int96Type, &[Int96::from(vec![1000, 0, 5_373_484])], None, None);
    write_column!(Int64Type, &[-1], None, None);
    write_column!(FixedLenByteArrayType, &[Vec::from_iter(0..16u8).into()], None, None);
    write_column!(Int32Type, &[4, 5], Some(&[1, 1]), Some(&[0, 1]));
    row_group.close().unwrap();
    let bytes = writer.into_inner().unwrap();

    let types = [Type::Timestamp(6), Type::TimestampTz(3), Type::Uuid, Type::array(Type::BigInt)];
    let fields: Vec<_> = (1..).zip(types).map(|(id, data_type)| field(id, "c", data_type)).collect();
    assert_eq!(
        read(&bytes, bytes.len(), &BY_ID, &fields).await.unwrap(),
        ["9999-12-31T00:00:00.000001 1969-12-31T23:59:59.999Z 00010203-0405-0607-0809-0a0b0c0d0e0f [4, 5]"]
    );
}

#[tokio::test]
async fn damage_is_an_error_that_names_the_file() {
    let whole = nested_file(true);
    let fields = [field(1, "a", Type::Int), field(2, "s", Type::Struct(vec![field(4, "y", Type::String)]))];
    for length in [0, 3, whole.len() / 2, whole.len() - 1] {
        let error = read(&whole[..length], whole.len(), &BY_ID, &fields).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains("the.parquet"), "{error}");
    }
    // Without checksums a changed byte may pass for another value, but never for another number of rows.
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..400 {
        let mut bytes = whole.clone();
        bytes[random.random_range(0..whole.len())] = random.random();
        match read(&bytes, bytes.len(), &BY_ID, &fields).await {
            Ok(rows) => assert_eq!(rows.len(), 2),
            Err(error) => assert!(error.to_string().contains("the.parquet"), "{error}"),
        }
    }
}

#[tokio::test]
async fn a_large_row_group_is_read_piecemeal() {
    let text = |row: u64| format!("{row:0>width$}", width = 10 + row as usize % 500);
    let column = |id: i32| {
        ArrowField::new(format!("c{id}"), DataType::Utf8, true)
            .with_metadata([("PARQUET:field_id".into(), id.to_string())].into())
    };
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values((0..4000).map(text)));
    let batch =
        RecordBatch::try_new(Arc::new(Schema::new(vec![column(1), column(2), column(3)])), vec![texts; 3]).unwrap();
    let (folder, storage) = (tempfile::tempdir().unwrap(), Storage::new(Default::default(), None));
    let fields = [field(3, "c", Type::String), field(1, "a", Type::String)];
    // Pages that are shorter than a piece, and longer.
    for page_rows in [30, 1000] {
        let location = format!("{}/{page_rows}.parquet", folder.path().display());
        let properties = WriterProperties::builder().set_dictionary_enabled(false).set_write_batch_size(page_rows);
        let properties = properties.set_data_page_row_count_limit(page_rows).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        let bytes = writer.into_inner().unwrap();
        std::fs::write(&location, &bytes).unwrap();
        let file = FileRef::new(&storage, &location, bytes.len() as u64).unwrap();
        let plain =
            ParquetFile::open(file, &BY_ID, &fields.clone().map(Arc::new).map(ColumnPath::whole), &[]).await.unwrap();
        for file in [&plain.with_page_index().await.unwrap(), &plain] {
            let wanted = vec![0..1200, 1300..1301, 2900..4000];
            let read =
                file.decoder(0, vec![0, 1], Selection::Ranges(wanted.clone()), PIECEMEAL).take(2301).await.unwrap();
            for column in read {
                let texts = column.as_string_view().iter().flatten();
                assert!(texts.eq(wanted.iter().cloned().flatten().map(text)), "pages of {page_rows}");
            }
        }

        std::fs::remove_file(&location).unwrap();
        let error = plain
            .decoder(0, vec![0, 1], Selection::Ranges(plain.row_groups().to_vec()), PIECEMEAL)
            .take(1)
            .await
            .unwrap_err();
        assert!(error.to_string().ends_with(".parquet is missing"), "{error}");
    }
}

#[tokio::test]
async fn sparse_rows_hold_few_pages_at_a_time() {
    const ROWS: usize = 16_384;
    let ids = HashMap::from([("PARQUET:field_id".to_owned(), "1".to_owned())]);
    let schema = Arc::new(Schema::new(vec![ArrowField::new("text", DataType::Utf8, true).with_metadata(ids)]));
    let texts = StringArray::from_iter_values((0..ROWS).map(|row| format!("{row:0>500}")));
    let properties = WriterProperties::builder().set_dictionary_enabled(false).set_write_batch_size(32);
    let properties = properties.set_data_page_row_count_limit(32).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties)).unwrap();
    writer.write(&RecordBatch::try_new(schema, vec![Arc::new(texts)]).unwrap()).unwrap();
    let (bytes, folder) = (writer.into_inner().unwrap(), tempfile::tempdir().unwrap());
    let location = format!("{}/the.parquet", folder.path().display());
    std::fs::write(&location, &bytes).unwrap();
    let file = FileRef::new(&Storage::new(Default::default(), None), &location, bytes.len() as u64).unwrap();
    let paths = [ColumnPath::whole(field(1, "text", Type::String).into())];
    let file = ParquetFile::open(file, &BY_ID, &paths, &[]).await.unwrap();

    for dense_rows in [0, ROWS / 4] {
        let picked = Vec::from_iter((0..ROWS).filter(|row| *row < dense_rows || row % 64 == 0));
        let mask = (0..ROWS).map(|row| picked.binary_search(&row).is_ok()).collect();
        let batch_size = BatchSize { batch_bytes: 256 << 10, ..BatchSize::DEFAULT };
        let (mut decoder, mut read) = (file.decoder(0, vec![0], Selection::Mask(mask), batch_size), Vec::new());
        while let count @ 1.. = decoder.available().await.unwrap() {
            let texts = decoder.take(count).await.unwrap().remove(0);
            let held_bytes = texts.get_buffer_memory_size();
            assert!(held_bytes < bytes.len() / 8, "{held_bytes} bytes after {dense_rows} dense rows");
            read.extend(texts.as_string_view().iter().flatten().map(|text| text.parse::<usize>().unwrap()));
        }
        assert_eq!(read, picked);
    }
}
