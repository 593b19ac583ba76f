//! Writes the Puffin file that holds deletion vectors.

use std::ops::Range;

use boathouse_base::error::Result;
use boathouse_table::deletion_vector;
use roaring::RoaringTreemap;
use serde_json::{Value, json};

const PUFFIN_MAGIC: &[u8; 4] = b"PFA1";
/// The id of the metadata column `_pos`.
const ROW_POSITION_ID: i32 = i32::MAX - 2;

pub struct PuffinWriter {
    bytes: Vec<u8>,
    blobs: Vec<Value>,
}

impl PuffinWriter {
    pub fn new() -> Self {
        Self { bytes: PUFFIN_MAGIC.to_vec(), blobs: Vec::new() }
    }

    /// Returns where the vector lies in the file.
    pub fn add(&mut self, data_file: &str, positions: &RoaringTreemap) -> Result<Range<u64>> {
        let start = self.bytes.len() as u64;
        deletion_vector::encode(positions, &mut self.bytes)?;
        let end = self.bytes.len() as u64;
        self.blobs.push(json!({
            "type": "deletion-vector-v1",
            "fields": [ROW_POSITION_ID],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": start,
            "length": end - start,
            "properties": {"referenced-data-file": data_file, "cardinality": positions.len().to_string()},
        }));
        Ok(start..end)
    }

    pub fn finish(self) -> Vec<u8> {
        let created_by = concat!("Boathouse ", env!("CARGO_PKG_VERSION"));
        let footer = json!({"blobs": self.blobs, "properties": {"created-by": created_by}}).to_string();
        let (length, flags) = ((footer.len() as u32).to_le_bytes(), [0; 4]);
        [&self.bytes[..], PUFFIN_MAGIC, footer.as_bytes(), &length, &flags, PUFFIN_MAGIC].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectors_come_back_from_their_ranges() {
        let vectors = [RoaringTreemap::from([3, 1 << 33]), (0..5000).collect(), RoaringTreemap::new()];
        let mut writer = PuffinWriter::new();
        let ranges = vectors.each_ref().map(|vector| writer.add("a.parquet", vector).unwrap());
        let file = writer.finish();
        for (vector, range) in vectors.iter().zip(ranges) {
            let blob = &file[range.start as usize..range.end as usize];
            assert!(deletion_vector::decode(blob, Some(vector.len())).unwrap().iter().eq(vector.iter()));
        }
    }
}
