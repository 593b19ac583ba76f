//! Sets of partitions, and the ranges by which a manifest list sums up a manifest's.

use std::collections::{HashMap, HashSet};

use datafusion_common::ScalarValue;

use crate::FileGroup;

/// The values that one partition field takes in a manifest. A bound that is `None` is unknown.
#[derive(Clone, Debug)]
pub struct ValueRange {
    pub may_hold_null: bool,
    pub lower: Option<ScalarValue>,
    pub upper: Option<ScalarValue>,
}

impl ValueRange {
    pub const UNKNOWN: Self = Self { may_hold_null: true, lower: None, upper: None };

    pub fn may_hold(&self, value: &ScalarValue) -> bool {
        match value {
            _ if value.is_null() => self.may_hold_null,
            // Bounds leave NaN out, and writers differ on the two zeros.
            ScalarValue::Float32(_) | ScalarValue::Float64(_) => true,
            _ => {
                let is_below = self.lower.as_ref().is_some_and(|lower| value < lower);
                !is_below && !self.upper.as_ref().is_some_and(|upper| value > upper)
            }
        }
    }

    /// With a range for each field of the partition.
    pub fn all_may_hold(ranges: &[Self], partition: &[ScalarValue]) -> bool {
        ranges.iter().zip(partition).all(|(range, value)| range.may_hold(value))
    }
}

/// By partition spec.
#[derive(Clone, Debug, Default)]
pub struct PartitionSet(HashMap<i32, HashSet<Vec<ScalarValue>>>);

impl PartitionSet {
    pub fn insert(&mut self, group: &FileGroup) {
        let partitions = self.0.entry(group.spec_id).or_default();
        if !partitions.contains(&group.partition) {
            partitions.insert(group.partition.clone());
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for (spec_id, partitions) in &other.0 {
            self.0.entry(*spec_id).or_default().extend(partitions.iter().cloned());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn spec_ids(&self) -> impl Iterator<Item = i32> {
        self.0.keys().copied()
    }

    /// `None` if no partition here has the group's spec.
    pub fn contains(&self, group: &FileGroup) -> Option<bool> {
        Some(self.0.get(&group.spec_id)?.contains(&group.partition))
    }

    /// Whether a manifest with these ranges may hold one of the partitions. `None` if none has its spec.
    pub fn overlaps(&self, spec_id: i32, ranges: &[ValueRange]) -> Option<bool> {
        Some(self.0.get(&spec_id)?.iter().any(|partition| ValueRange::all_may_hold(ranges, partition)))
    }
}

impl<'a> FromIterator<&'a FileGroup> for PartitionSet {
    fn from_iter<I: IntoIterator<Item = &'a FileGroup>>(groups: I) -> Self {
        let mut set = Self::default();
        groups.into_iter().for_each(|group| set.insert(group));
        set
    }
}
