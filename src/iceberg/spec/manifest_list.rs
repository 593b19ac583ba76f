//! The manifest list: a snapshot's manifests, with what each holds.

use std::sync::{Arc, LazyLock};

use boathouse_base::error::{Error, Result};
use boathouse_table::avro::{Codec, Reader, Shape, Writer, read_records, write_records};
use bytes::Bytes;

use super::avro_schema::{field, list_of, optional, record};
use super::metadata::SnapshotFields;

#[derive(Clone, Debug, Default)]
pub struct ManifestFile {
    pub path: Arc<str>,
    pub size_bytes: u64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    /// Version 1 may leave them out.
    pub counts: Option<Counts>,
    pub partitions: Option<Arc<[PartitionSummary]>>,
    pub key_metadata: Option<Bytes>,
    pub first_row_id: Option<i64>,
}

impl ManifestFile {
    pub fn may_have_files(&self) -> bool {
        self.counts.is_none_or(|counts| counts.live_files() > 0)
    }
}

/// Of the entries that were added, existing and deleted, in that order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub files: [u64; 3],
    pub rows: [u64; 3],
}

impl Counts {
    pub fn live_files(&self) -> u64 {
        self.files[0].saturating_add(self.files[1])
    }

    pub fn live_rows(&self) -> u64 {
        self.rows[0].saturating_add(self.rows[1])
    }
}

#[derive(Clone, Debug, Default)]
pub struct PartitionSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower: Option<Bytes>,
    pub upper: Option<Bytes>,
}

pub fn decode(file: &[u8]) -> Result<Vec<ManifestFile>> {
    let mut manifests = Vec::new();
    read_records(file, &[], |reader, shape| {
        manifests.push(decode_manifest(reader, shape)?);
        Ok(())
    })?;
    Ok(manifests)
}

fn decode_manifest(reader: &mut Reader, shape: &Shape) -> Result<ManifestFile> {
    let mut manifest = ManifestFile::default();
    let (mut counts, mut counts_seen) = (Counts::default(), 0);
    reader.record(shape, |reader, field, shape| {
        let id = field.id;
        counts_seen += usize::from(matches!(id, 504..=506 | 512..=514));
        match id {
            500 => manifest.path = reader.string(shape)?.into(),
            501 => manifest.size_bytes = reader.count(shape)?,
            502 => manifest.spec_id = reader.int(shape)?,
            503 => manifest.added_snapshot_id = reader.long(shape)?,
            504..=506 => counts.files[id as usize - 504] = reader.count(shape)?,
            507 => manifest.partitions = Some(reader.array(shape, decode_summary)?.into()),
            512..=514 => counts.rows[id as usize - 512] = reader.count(shape)?,
            515 => manifest.sequence_number = reader.long(shape)?,
            516 => manifest.min_sequence_number = reader.long(shape)?,
            517 => manifest.holds_deletes = reader.int(shape)? != 0,
            519 => manifest.key_metadata = Some(Bytes::copy_from_slice(reader.bytes(shape)?)),
            520 => manifest.first_row_id = Some(reader.long(shape)?),
            _ => reader.skip(shape)?,
        }
        Ok(())
    })?;
    if manifest.path.is_empty() {
        return Err(Error::corrupt("it is not a manifest list"));
    }
    Ok(ManifestFile { counts: (counts_seen == 6).then_some(counts), ..manifest })
}

fn decode_summary(reader: &mut Reader, shape: &Shape) -> Result<PartitionSummary> {
    let mut summary = PartitionSummary::default();
    reader.record(shape, |reader, field, shape| {
        match field.id {
            509 => summary.contains_null = reader.boolean(shape)?,
            518 => summary.contains_nan = Some(reader.boolean(shape)?),
            510 => summary.lower = Some(Bytes::copy_from_slice(reader.bytes(shape)?)),
            511 => summary.upper = Some(Bytes::copy_from_slice(reader.bytes(shape)?)),
            _ => reader.skip(shape)?,
        }
        Ok(())
    })?;
    Ok(summary)
}

pub fn encode(manifests: &[ManifestFile], snapshot: &SnapshotFields, format_version: u8) -> Result<Bytes> {
    static SCHEMAS: LazyLock<[String; 2]> = LazyLock::new(|| [schema(false), schema(true)]);
    let has_row_lineage = format_version >= 3;
    let encode = |out: &mut Writer, manifest: &ManifestFile| {
        let counts = manifest.counts.ok_or_else(|| Error::internal("a manifest was not counted"))?;
        out.bytes(&*manifest.path);
        out.long(manifest.size_bytes as i64);
        out.long(manifest.spec_id);
        out.long(manifest.holds_deletes);
        out.long(manifest.sequence_number);
        out.long(manifest.min_sequence_number);
        out.long(manifest.added_snapshot_id);
        counts.files.iter().chain(&counts.rows).for_each(|&count| out.long(count as i64));
        out.optional(manifest.partitions.as_deref(), |out, summaries| {
            out.array(summaries, |out, summary| {
                out.boolean(summary.contains_null);
                out.optional(summary.contains_nan, Writer::boolean);
                out.optional(summary.lower.as_ref(), Writer::bytes);
                out.optional(summary.upper.as_ref(), Writer::bytes);
            });
        });
        out.optional(manifest.key_metadata.as_ref(), Writer::bytes);
        if has_row_lineage {
            out.optional(manifest.first_row_id, Writer::long);
        }
        Ok(())
    };
    let numbers = [
        ("snapshot-id", Some(snapshot.snapshot_id)),
        ("parent-snapshot-id", snapshot.parent_snapshot_id),
        ("sequence-number", Some(snapshot.sequence_number)),
        ("first-row-id", snapshot.first_row_id),
        ("format-version", Some(format_version.into())),
    ];
    let texts: Vec<_> = numbers.iter().filter_map(|(key, number)| Some((*key, (*number)?.to_string()))).collect();
    let header: Vec<_> = texts.iter().map(|(key, text)| (*key, text.as_str())).collect();
    write_records(&SCHEMAS[usize::from(has_row_lineage)], &header, Codec::Deflate, manifests, encode)
}

fn schema(has_row_lineage: bool) -> String {
    let summary = vec![
        field(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        field(500, "manifest_path", "string"),
        field(501, "manifest_length", "long"),
        field(502, "partition_spec_id", "int"),
        field(517, "content", "int"),
        field(515, "sequence_number", "long"),
        field(516, "min_sequence_number", "long"),
        field(503, "added_snapshot_id", "long"),
        field(504, "added_files_count", "int"),
        field(505, "existing_files_count", "int"),
        field(506, "deleted_files_count", "int"),
        field(512, "added_rows_count", "long"),
        field(513, "existing_rows_count", "long"),
        field(514, "deleted_rows_count", "long"),
        optional(507, "partitions", list_of(508, record("r508", summary))),
        optional(519, "key_metadata", "bytes"),
    ];
    fields.extend(has_row_lineage.then(|| optional(520, "first_row_id", "long")));
    record("manifest_file", fields).to_string()
}

#[cfg(test)]
mod tests {
    use boathouse_base::error::ErrorKind;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn list() -> Vec<u8> {
        let summary = PartitionSummary { lower: Some("a".into()), ..Default::default() };
        let manifest = ManifestFile {
            path: "m.avro".into(),
            counts: Some(Counts { files: [1, 2, 3], rows: [4, 5, 6] }),
            partitions: Some([summary].into()),
            ..Default::default()
        };
        let snapshot = serde_json::from_str(r#"{"snapshot-id": 1, "timestamp-ms": 0}"#).unwrap();
        encode(&[manifest.clone(), manifest], &snapshot, 3).unwrap().into()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Half of the edits fall on the records, which are short beside the schema before them.
        #[test]
        fn mangled_avro_gives_an_error_or_as_many_records(
            edits in vec((any::<Index>(), prop_oneof![Just(80), Just(usize::MAX)], any::<u8>()), 1..4),
        ) {
            let mut bytes = list();
            let length = bytes.len();
            for (at, reach, byte) in edits {
                bytes[length - 1 - at.index(reach.min(length))] = byte;
            }
            match decode(&bytes) {
                Ok(manifests) => prop_assert_eq!(manifests.len(), 2),
                Err(error) => prop_assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported), "{error}"),
            }
        }
    }
}
