//! The constants of a long IN list, as one set that a plan refers to. As expressions, each rule would walk and copy them.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use boathouse_scalar::floats::{with_one_nan, with_one_zero};
use boathouse_scalar::{Number, numbers_of};
use datafusion::common::ScalarValue;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use hashbrown::HashTable;

use crate::arrays::concat_arrays;

/// It has no NULL.
pub enum ConstantSet {
    /// For values of the same type.
    Values {
        values: ArrayRef,
        /// The index of each distinct value.
        indexes: HashTable<u32>,
        least: usize,
        greatest: usize,
    },
    /// For a VARIANT. They are sorted.
    Numbers(Vec<Number>),
}

impl ConstantSet {
    pub fn of_values(blocks: &[ArrayRef]) -> Result<Self> {
        let (values, hashes) = with_hashes(&concat_arrays(blocks)?)?;
        let compare = make_comparator(&values, &values, SortOptions::default())?;
        let (mut indexes, mut least, mut greatest) = (HashTable::new(), 0, 0);
        for (index, &hash) in hashes.iter().enumerate() {
            if index.is_multiple_of(1 << 16) {
                checkpoint()?;
            }
            let is_same = |known: &u32| compare(*known as usize, index).is_eq();
            indexes.entry(hash, is_same, |known| hashes[*known as usize]).or_insert(index as u32);
            least = if compare(index, least).is_lt() { index } else { least };
            greatest = if compare(index, greatest).is_gt() { index } else { greatest };
        }
        Ok(Self::Values { values, indexes, least, greatest })
    }

    pub fn of_numbers(blocks: &[ArrayRef]) -> Result<Self> {
        let mut numbers = Vec::new();
        for block in blocks {
            checkpoint()?;
            let mut run = Vec::from_iter(numbers_of(block)?.into_iter().flatten());
            run.sort_unstable_by(|left, right| left.compare(*right));
            run.dedup_by(|left, right| left.compare(*right).is_eq());
            numbers.extend(run);
        }
        // A stable sort only merges the runs, so this step is short.
        numbers.sort_by(|left, right| left.compare(*right));
        Ok(Self::Numbers(numbers))
    }

    /// The least and the greatest value, by which a scan can prune.
    pub fn bounds(&self) -> Result<Option<[ScalarValue; 2]>> {
        Ok(match self {
            Self::Values { values, least, greatest, .. } if !values.data_type().is_floating() => {
                Some([ScalarValue::try_from_array(values, *least)?, ScalarValue::try_from_array(values, *greatest)?])
            }
            _ => None,
        })
    }

    pub fn contains(&self, sought: &ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(match self {
            Self::Numbers(numbers) => boathouse_variant::is_among_numbers(sought, numbers)?,
            Self::Values { values, indexes, .. } => {
                let (sought, hashes) = with_hashes(sought)?;
                let compare = make_comparator(&sought, values, SortOptions::default())?;
                let is_found = |row| indexes.find(hashes[row], |index| compare(row, *index as usize).is_eq()).is_some();
                BooleanArray::new(BooleanBuffer::collect_bool(sought.len(), is_found), sought.logical_nulls())
            }
        }))
    }
}

/// Floats that SQL takes for equal get the same bits.
fn with_hashes(values: &ArrayRef) -> Result<(ArrayRef, Vec<u64>)> {
    let (values, mut hashes) = (with_one_zero(&with_one_nan(values)?)?, vec![0; values.len()]);
    create_hashes([&values], &RandomState::default(), &mut hashes)?;
    Ok((values, hashes))
}

impl fmt::Debug for ConstantSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ConstantSet")
    }
}
