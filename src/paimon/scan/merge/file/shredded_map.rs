//! Maps in the layout `shared-shredding`, in Parquet files.
//!
//! Such a map is stored as a struct: columns that any key may use, a list of which key uses which in this row, and a map
//! for the keys that found no column. Keys are numbers there, and the footer has their names.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch, StringBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Int32Type};
use arrow::ipc::convert::try_schema_from_ipc_buffer;
use base64::prelude::{BASE64_STANDARD, Engine};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, arrow_schema};
use boathouse_datafile::read::{BatchStream, ColumnMatch, FileRef, MappedName, read_file};
use boathouse_table::DataFile;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::async_reader::AsyncFileReader;

use super::{FileReader, damaged, decode};

const MAX_DICTIONARY_BYTES: usize = 64 << 20;
const MAX_COLUMNS: usize = 1 << 16;

type KeyNames = HashMap<i32, String>;

pub async fn read(reader: &FileReader, file: &DataFile, fields: &[Field]) -> Result<BatchStream> {
    let footer = FileRef::new(&reader.storage, &file.location, file.size_bytes)?.get_metadata(None).await?;
    let mut entries = footer.file_metadata().key_value_metadata().into_iter().flatten();
    let described = entries.find(|entry| entry.key == ARROW_SCHEMA_META_KEY).and_then(|entry| entry.value.as_ref());
    let described = described.map(|text| BASE64_STANDARD.decode(text)).transpose().map_err(Error::corrupt)?;
    let described = described.map(|bytes| try_schema_from_ipc_buffer(&bytes)).transpose()?;
    let ColumnMatch::ByName(names) = &file.columns else { return Err(Error::internal("its columns have no names")) };

    let (mut names, mut stored, mut maps) = (names.to_vec(), fields.to_vec(), Vec::new());
    for (position, field) in stored.iter_mut().enumerate() {
        let (Type::Map { value, .. }, Some(name)) =
            (&field.data_type, names.iter_mut().find(|name| name.id == field.id))
        else {
            continue;
        };
        let column = described.as_ref().and_then(|schema| schema.field_with_name(name.names.first()?).ok());
        if let Some((column_count, keys)) = column.map(|column| layout(column.metadata())).transpose()?.flatten() {
            field.data_type = stored_type(value, column_count, name);
            maps.push((position, keys));
        }
    }
    let names = ColumnMatch::ByName(names.into());
    let rows = read_file(&reader.storage, &file.location, file.size_bytes, &names, &stored, reader.batch_size).await?;
    if maps.is_empty() {
        return Ok(rows);
    }
    let (maps, output) = (Arc::new(maps), arrow_schema(fields));
    let rebuilt = rows.and_then(move |rows| {
        let (maps, output) = (maps.clone(), output.clone());
        decode(move || {
            let mut columns = rows.columns().to_vec();
            for (position, keys) in maps.iter() {
                columns[*position] =
                    rebuild(columns[*position].as_struct(), keys, output.field(*position).data_type())?;
            }
            Ok(RecordBatch::try_new(output, columns)?)
        })
    });
    Ok(rebuilt.boxed())
}

/// The number of shared columns and the names of the keys. `None` for a plain map.
fn layout(metadata: &HashMap<String, String>) -> Result<Option<(usize, KeyNames)>> {
    let get = |name: &str| metadata.get(&format!("paimon.map.shared-shredding.{name}")).map(String::as_str);
    let number = |name, max| get(name).and_then(|text| text.parse().ok()).filter(|n| *n <= max).ok_or_else(damaged);
    let unknown = |what: String| Error::unsupported(format!("Boathouse cannot read a map with {what}"));
    match (metadata.get("paimon.map.storage-layout").map(String::as_str), get("version").unwrap_or_default()) {
        (None | Some("default"), _) => return Ok(None),
        (Some("shared-shredding"), "1") => {}
        (Some(layout), version) => return Err(unknown(format!("the layout '{layout}', version {version}"))),
    }
    // Each character stands for a byte.
    let packed: Vec<u8> = get("field-dict").ok_or_else(damaged)?.chars().map(|char| char as u8).collect();
    let mut json = vec![0; number("field-dict-original-size", MAX_DICTIONARY_BYTES)?];
    match get("field-dict-compression").unwrap_or("zstd").to_lowercase().as_str() {
        "none" => json = packed,
        "zstd" => zstd::Decoder::with_buffer(&packed[..])?.read_exact(&mut json).map_err(Error::corrupt)?,
        // The block follows its two sizes.
        "lz4" => {
            _ = lz4_flex::block::decompress_into(packed.get(8..).ok_or_else(damaged)?, &mut json)
                .map_err(Error::corrupt)?
        }
        other => return Err(unknown(format!("keys that are compressed as '{other}'"))),
    }
    let ids: HashMap<String, i32> = serde_json::from_slice(&json).map_err(Error::corrupt)?;
    Ok(Some((number("num-columns", MAX_COLUMNS)?, ids.into_iter().map(|(name, id)| (id, name)).collect())))
}

/// The struct to read in place of a map. Its fields take the place of the key and the value in `name`.
fn stored_type(value: &Field, column_count: usize, name: &mut MappedName) -> Type {
    let value_names: Vec<_> = name.children.iter().filter(|child| child.id == value.id).cloned().collect();
    let inside_value = value_names.first().map(|value| value.children.clone()).unwrap_or_default();
    let overflow = Type::Map { key: Field::new("key", Type::Int).into(), value: value.clone().into() };
    let mut parts = vec![
        ("__field_mapping".into(), Type::array(Type::Int), Vec::new()),
        ("__overflow".into(), overflow, value_names),
    ];
    parts.extend(
        (0..column_count).map(|index| (format!("__col_{index}"), value.data_type.clone(), inside_value.clone())),
    );
    let parts = parts.into_iter().zip(0..).map(|((name, data_type, children), id): ((String, _, _), _)| {
        (Field::new(&name, data_type).with_id(id), MappedName { id, names: vec![name], children })
    });
    let fields;
    (fields, name.children) = parts.unzip();
    Type::Struct(fields)
}

fn rebuild(stored: &StructArray, names: &KeyNames, to: &DataType) -> Result<ArrayRef> {
    let (DataType::Map(entry, is_sorted), [mapping, overflow, columns @ ..]) = (to, stored.columns()) else {
        return Err(damaged());
    };
    let DataType::Struct(pair) = entry.data_type() else { return Err(damaged()) };
    let (mapping, overflow) = (mapping.as_list::<i32>(), overflow.as_map());
    let (users, overflow_keys) =
        (mapping.values().as_primitive::<Int32Type>(), overflow.keys().as_primitive::<Int32Type>());
    let (mut keys, mut places, mut lengths) = (StringBuilder::new(), Vec::new(), vec![0; stored.len()]);
    for row in (0..stored.len()).filter(|row| stored.is_valid(*row)) {
        let items = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        if items(mapping.offsets()).len() != columns.len() {
            return Err(damaged());
        }
        let shared = items(mapping.offsets()).enumerate().filter(|(_, item)| users.is_valid(*item));
        let shared = shared.map(|(column, item)| (users.value(item), (column, row))).filter(|(id, _)| *id >= 0);
        let rest = items(overflow.offsets()).map(|item| (overflow_keys.value(item), (columns.len(), item)));
        for (id, place) in shared.chain(rest) {
            keys.append_value(names.get(&id).ok_or_else(damaged)?);
            places.push(place);
            lengths[row] += 1;
        }
    }
    let sources: Vec<_> = columns.iter().chain([overflow.values()]).map(AsRef::as_ref).collect();
    let entries =
        StructArray::try_new(pair.clone(), vec![Arc::new(keys.finish()), interleave(&sources, &places)?], None)?;
    let (offsets, nulls) = (OffsetBuffer::from_lengths(lengths), stored.nulls().cloned());
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?))
}
