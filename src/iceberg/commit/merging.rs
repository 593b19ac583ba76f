//! Chooses the small manifests that a commit merges.

use std::collections::BTreeMap;

use crate::properties::MergePolicy;
use crate::spec::manifest_list::ManifestFile;

/// A manifest of this many files stays as it is. Merging it would widen its partition summary, and scans would read more.
const LARGE_FILE_COUNT: u64 = 1000;
/// So that no commit pays for all that other writers have left unmerged.
const MAX_MERGED_FILES: u64 = 8192;

/// Once a kind has enough small manifests, merges them, but for those that outweigh all the smaller ones together. So
/// a manifest is written again only when that doubles it, and an entry is rewritten a logarithmic number of times.
pub fn choose_merges(listed: &[ManifestFile], policy: &MergePolicy) -> Vec<usize> {
    let mut small: BTreeMap<(bool, i32), Vec<(u64, usize)>> = BTreeMap::new();
    for (index, file) in listed.iter().enumerate() {
        let file_count = file.counts.map_or(0, |counts| counts.live_files());
        if policy.enabled && file.size_bytes < policy.target_size_bytes / 4 && file_count < LARGE_FILE_COUNT {
            small.entry((file.holds_deletes, file.spec_id)).or_default().push((file_count, index));
        }
    }
    let mut chosen = Vec::new();
    for mut candidates in small.into_values().filter(|candidates| candidates.len() >= policy.min_count) {
        candidates.sort_unstable();
        let mut total = candidates.iter().fold(0_u64, |total, (count, _)| total.saturating_add(*count));
        while let Some((count, _)) = candidates.pop_if(|(count, _)| *count > total - *count || total > MAX_MERGED_FILES)
        {
            total -= count;
        }
        chosen.extend(candidates.into_iter().map(|(_, index)| index));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::manifest_list::Counts;

    #[test]
    fn merging_bounds_both_the_list_and_the_rewriting() {
        let policy = MergePolicy { enabled: true, min_count: 32, target_size_bytes: u64::MAX };
        let (mut listed, mut rewritten) = (Vec::<ManifestFile>::new(), 0);
        for _ in 0..10_000 {
            let mut chosen = choose_merges(&listed, &policy);
            chosen.sort_unstable();
            let merged: u64 = chosen.iter().rev().map(|index| listed.remove(*index).counts.unwrap().live_files()).sum();
            rewritten += merged;
            let counts = Counts { files: [1, merged, 0], ..Counts::default() };
            listed.push(ManifestFile { counts: Some(counts), ..ManifestFile::default() });
            assert!(listed.len() <= 32 + 10_000 / LARGE_FILE_COUNT as usize);
        }
        assert!(rewritten < 10 * 10_000, "{rewritten} entries were rewritten");
    }
}
