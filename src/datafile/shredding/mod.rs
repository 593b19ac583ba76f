//! Which VARIANT columns of a file are shredded, and how. Only top-level columns are.

mod bounds;
mod inference;
mod schema;

use std::collections::BTreeMap;
use std::sync::Arc;

use boathouse_variant::Shredding;

pub use self::bounds::PathBounds;
pub(crate) use self::bounds::path_bounds;
pub use self::inference::{Inference, NEWEST_ENTRIES, NEWEST_MANIFESTS, NewestFile, Sample, is_large_file};
pub(crate) use self::schema::group_fields;

/// The columns that are shredded, by field id.
pub type Shredded = BTreeMap<i32, Arc<Shredding>>;

/// What a table says about shredding.
#[derive(Clone, Debug, Default)]
pub enum ShreddingMode {
    /// The table sets no option. We write values whole, and leave other engines' files as they are.
    #[default]
    Unstated,
    /// Each column is as the layout has it, which may be whole.
    Fixed,
    Inferred {
        inference: Arc<Inference>,
        /// Shreds even a file that is too small to gain. Compaction does, since nothing will rewrite its files.
        always: bool,
    },
}

impl ShreddingMode {
    pub fn for_compaction(&self) -> Self {
        match self {
            Self::Inferred { inference, .. } => Self::Inferred { inference: inference.clone(), always: true },
            other => other.clone(),
        }
    }
}
