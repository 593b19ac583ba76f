//! The text formats, which none of the engines that we test against can write.

use std::io::Write;

use arrow::util::display::array_value_to_string;
use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::{Field, Type};
use bytes::BytesMut;

use super::conform::Conformer;
use super::sequential::Decoder;
use super::text;
use crate::spec::options::Options;

fn fields(types: &[Type]) -> Vec<Field> {
    types.iter().zip(0..).map(|(data_type, id)| Field::new(format!("c{id}"), data_type.clone()).with_id(id)).collect()
}

/// Feeds the file in pieces of 7 bytes, and gives each row as its values with bars between them.
fn read(name: &str, options: &[(&str, &str)], fields: &[Field], file: &[u8]) -> Result<Vec<String>> {
    let options = Options(options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect());
    let (format, codec) = name.split_once('.').map_or((name, None), |(format, codec)| (format, Some(codec)));
    let mut decoder = text::decoder(Conformer::new(fields.to_vec(), fields.into()), &options, format, codec)?;
    let (mut bytes, mut rows) = (BytesMut::new(), Vec::new());
    for (index, piece) in file.chunks(7).enumerate() {
        bytes.extend_from_slice(piece);
        let has_ended = index + 1 == file.len().div_ceil(7);
        while let Some(batch) =
            decoder.decode(&mut bytes, has_ended, BatchSize { batch_rows: 2, ..BatchSize::DEFAULT })?
        {
            let show = |column: &arrow::array::ArrayRef, row| match column.is_null(row) {
                true => "NULL".into(),
                false => array_value_to_string(column, row).unwrap(),
            };
            let row = |row| batch.columns().iter().map(|column| show(column, row)).collect::<Vec<_>>().join("|");
            rows.extend((0..batch.num_rows()).map(row));
        }
    }
    Ok(rows)
}

#[test]
fn csv_has_quotes_escapes_and_nulls() {
    let fields = fields(&[Type::Int, Type::String, Type::Binary, Type::Timestamp(3)]);
    let file = "1,\"a,\"\"b\\\"\",AAE=,2024-01-02 03:04:05.006\r\n,\"\",,\n3";
    let rows = ["1|a,\"b\"|0001|2024-01-02T03:04:05.006", "NULL||NULL|NULL", "3|NULL|NULL|NULL"];
    assert_eq!(read("csv", &[], &fields, file.as_bytes()).unwrap(), rows);

    let options = [("delimiter", ";"), ("csv.line-delimiter", "<>"), ("header", "true"), ("csv.null-literal", "-")];
    assert_eq!(read("csv", &options, &fields[..2], b"c0;c1<>-;<>2;-<>").unwrap(), ["NULL|", "2|NULL"]);
    assert!(read("csv", &[], &fields, b"one\n").unwrap_err().to_string().contains("column 'c0'"));
}

#[test]
fn json_keeps_digits_and_takes_numbers_as_strings() {
    let nested = Type::map(Type::Int, Type::array(Type::Struct(fields(&[Type::Boolean]))));
    let fields = fields(&[Type::Decimal { precision: 38, scale: 2 }, nested]);
    let file = r#"{"c0": 123456789012345678901234.56, "c1": {"2": [{"c0": "true"}], "1": null}}
        {"c0": "1.50"}"#;
    let rows = ["123456789012345678901234.56|{2: [{c0: true}], 1: }", "1.50|NULL"];
    assert_eq!(read("json", &[], &fields, file.as_bytes()).unwrap(), rows);
}

#[test]
fn text_is_read_under_each_codec() {
    let lines: Vec<_> = (0..300).map(|line| format!("line {line}")).collect();
    let plain = lines.join("\n").into_bytes();
    let hadoop = |compress: fn(&[u8]) -> Vec<u8>| {
        let sized = |size: usize, bytes: Vec<u8>| [(size as u32).to_be_bytes().to_vec(), bytes].concat();
        let chunks =
            |block: &[u8]| block.chunks(400).map(compress).flat_map(|chunk| sized(chunk.len(), chunk)).collect();
        plain.chunks(1000).flat_map(|block| sized(block.len(), chunks(block))).collect()
    };
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&plain).and(deflate.write_all(&plain)).and(bzip2.write_all(&plain)).unwrap();
    for (name, file) in [
        ("text.gz", gzip.finish().unwrap()),
        ("text.deflate", deflate.finish().unwrap()),
        ("text.bz2", bzip2.finish().unwrap()),
        ("text.zst", zstd::bulk::compress(&plain, 1).unwrap()),
        ("text.snappy", hadoop(|chunk| snap::raw::Encoder::new().compress_vec(chunk).unwrap())),
        ("text.lz4", hadoop(lz4_flex::block::compress)),
    ] {
        assert_eq!(read(name, &[], &fields(&[Type::String]), &file).unwrap(), lines, "{name}");
    }
    assert!(read("text.xz", &[], &[], b"").unwrap_err().to_string().contains("'xz'"));
}
