//! Writes the Puffin file that holds deletion vectors.

use std::ops::Range;

use boathouse_base::error::{Error, Result};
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
        with_footer(&self.bytes, &json!({"blobs": self.blobs, "properties": {"created-by": created_by}}))
    }
}

fn with_footer(blobs: &[u8], footer: &Value) -> Vec<u8> {
    let footer = footer.to_string();
    let (length, flags) = ((footer.len() as u32).to_le_bytes(), [0; 4]);
    [blobs, PUFFIN_MAGIC, footer.as_bytes(), &length, &flags, PUFFIN_MAGIC].concat()
}

/// The file with `moved` paths for its vectors' data files. Only the footer changes, so each vector keeps its offset.
pub fn replace_paths(file: &[u8], moved: impl Fn(&str) -> Result<String>) -> Result<Vec<u8>> {
    let damaged = || Error::corrupt("its Puffin footer is cut or damaged");
    let (rest, flags) = file.strip_suffix(PUFFIN_MAGIC).and_then(<[u8]>::split_last_chunk::<4>).ok_or_else(damaged)?;
    if *flags != [0; 4] {
        return Err(Error::unsupported("a compressed Puffin footer is not supported"));
    }
    let (rest, length) = rest.split_last_chunk::<4>().ok_or_else(damaged)?;
    let (rest, footer) =
        rest.split_at(rest.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?);
    let mut footer: Value = serde_json::from_slice(footer).map_err(|_| damaged())?;
    for blob in footer.get_mut("blobs").and_then(Value::as_array_mut).ok_or_else(damaged)? {
        if let Some(Value::String(path)) = blob.pointer_mut("/properties/referenced-data-file") {
            *path = moved(path)?;
        }
    }
    Ok(with_footer(rest.strip_suffix(PUFFIN_MAGIC).ok_or_else(damaged)?, &footer))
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
