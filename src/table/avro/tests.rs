use boathouse_base::error::{ErrorKind, Result};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

/// As Java Paimon writes its records: inside a union, with fields that a reader does not know.
const SCHEMA: &str = r#"["null", {"type": "record", "name": "r", "fields": [
    {"name": "number", "type": "long"},
    {"name": "unknown", "type": {"type": "map", "values": ["null", "double"]}},
    {"name": "texts", "type": ["null", {"type": "array", "items": "string"}]}]}]"#;

type Row = (i64, Vec<String>);

fn write(codec: Codec, rows: &[Row]) -> Vec<u8> {
    let file = write_records(SCHEMA, &[("key", "value")], codec, rows, |out, (number, texts)| {
        out.long(1);
        out.long(*number);
        out.array(texts, |out, text| {
            out.bytes(text);
            out.optional(Some(1.5_f64), |out, value| out.fixed(&value.to_le_bytes()));
        });
        out.optional_array(texts, |out, text| out.bytes(text));
        Ok(())
    });
    file.unwrap().into()
}

fn read(file: &[u8], required: &[&str]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    read_records(file, required, |reader, shape| {
        let mut row = Row::default();
        reader.record(shape, |reader, field, shape| match &*field.name {
            "number" => reader.long(shape).map(|number| row.0 = number),
            "texts" => reader.array(shape, Reader::string).map(|texts| row.1 = texts),
            _ => reader.skip(shape),
        })?;
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

fn codecs() -> impl Strategy<Value = Codec> {
    select(&[Codec::Null, Codec::Deflate, Codec::Snappy, Codec::Zstandard][..])
}

/// Some texts are long enough to fill several blocks.
fn rows() -> impl Strategy<Value = Vec<Row>> {
    let text = (".{0,4}", prop_oneof![9 => Just(1), 1 => Just(30_000)]).prop_map(|(text, times)| text.repeat(times));
    vec((any::<i64>(), vec(text, 0..3)), 0..12)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn records_come_back_under_every_codec(codec in codecs(), rows in rows()) {
        prop_assert_eq!(read(&write(codec, &rows), &["number", "texts"]).unwrap(), rows);
    }

    #[test]
    fn a_cut_file_gives_an_error_or_whole_blocks(codec in codecs(), rows in rows(), at: Index) {
        let file = write(codec, &rows);
        match read(&file[..at.index(file.len())], &[]) {
            Ok(found) => prop_assert!(found.len() < rows.len() && rows.starts_with(&found)),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Corrupt),
        }
    }
}

#[test]
fn only_a_whole_file_ends_in_a_short_block() {
    let row = (7, vec!["x".repeat(500)]);
    for (count, cuts) in [(3, 1), (300, 2), (650, 3)] {
        let file = write(Codec::Zstandard, &vec![row.clone(); count]);
        assert!(ends_in_short_block(&file).unwrap(), "{count} rows");
        let sync = file.last_chunk::<16>().unwrap();
        let block_ends: Vec<_> = (0..file.len()).filter(|&end| file[..end].ends_with(sync)).collect();
        assert_eq!(block_ends.len(), cuts);
        assert!(block_ends.iter().all(|&end| !ends_in_short_block(&file[..end]).unwrap()), "{count} rows");
    }
}

#[test]
fn a_missing_field_is_named() {
    let error = read(&write(Codec::Null, &[]), &["number", "size"]).unwrap_err();
    assert_eq!(error.to_string(), "its Avro schema lacks the field size");
}
