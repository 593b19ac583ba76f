//! The bounds of a large manifest's files as arrays, so that a later filter tests them all without decoding any.

use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::Bounds;
use parking_lot::Mutex;

const MAX_FIELDS: usize = 8;

/// Lives as long as its manifest is cached, and keeps the fields that were decoded last.
#[derive(Default)]
pub struct BoundsCache(Mutex<Vec<(i32, Type, Bounds)>>);

impl BoundsCache {
    /// About how much memory it can take for each file.
    pub const BYTES_PER_FILE: usize = 32 * MAX_FIELDS;

    pub fn get_or_decode(&self, field: &Field, decode: impl FnOnce() -> Option<Bounds>) -> Option<Bounds> {
        // A column that is widened keeps its id.
        let is_of_field = |(id, data_type, _): &&(i32, Type, Bounds)| *id == field.id && *data_type == field.data_type;
        if let Some((.., bounds)) = self.0.lock().iter().find(is_of_field) {
            return Some(bounds.clone());
        }
        let (bounds, mut fields) = (decode()?, self.0.lock());
        fields.truncate(MAX_FIELDS - 1);
        fields.insert(0, (field.id, field.data_type.clone(), bounds.clone()));
        Some(bounds)
    }
}
