//! A compaction's options: from the call, else from the table's properties.

use boathouse_base::error::{Error, Result};
use boathouse_table::{MergeOptions, Properties, Strategy, TableRef};

pub const COPY_ENABLED: &str = "append.compaction.row-group-copy.enabled";
pub const ALL_FILES: &str = "rewrite-all";

/// Each option's spellings.
const TARGET_SIZE: &[&str] = &["target-file-size-bytes", "target-file-size"];
const MIN_INPUT_FILES: &[&str] = &["min-input-files", "compaction.min.file-num"];
const REWRITE_ALL: &[&str] = &[ALL_FILES];
const COPY: &[&str] = &[COPY_ENABLED];
const PAGE_INDEX: &[&str] = &["append.compaction.row-group-copy.preserve-page-index"];
const FOOTER_READS: &[&str] = &["append.compaction.row-group-copy.footer-read.parallelism"];

const MAX_FOOTER_READS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub target_file_size_bytes: u64,
    pub min_input_files: usize,
    pub rewrite_all: bool,
    /// `None` copies the files whose row groups are large enough to be worth keeping.
    pub copy: Option<bool>,
    pub preserve_page_index: bool,
    pub footer_reads: usize,
}

impl Options {
    pub fn new(given: &Properties, table: &TableRef) -> Result<Self> {
        let known = [TARGET_SIZE, MIN_INPUT_FILES, REWRITE_ALL, COPY, PAGE_INDEX, FOOTER_READS].concat();
        if let Some(unknown) = given.keys().find(|name| !known.contains(&name.as_str())) {
            let known = known.join(", ");
            return Err(Error::invalid(format!("unknown compaction option '{unknown}'. The options are: {known}")));
        }
        let sources = Sources { given, properties: &table.definition().properties };
        let flag = |names| sources.get(names, "true or false", |text| text.to_lowercase().parse().ok());
        let count = |names| sources.get(names, "a whole number above 0", |text| text.parse().ok().filter(|n| *n > 0));
        let target = sources.get(TARGET_SIZE, "a size above 0, such as 134217728 or 128mb", parse_size)?;
        Ok(Self {
            target_file_size_bytes: target.unwrap_or_else(|| table.target_file_size_bytes()),
            min_input_files: count(MIN_INPUT_FILES)?.unwrap_or(2),
            rewrite_all: flag(REWRITE_ALL)?.unwrap_or(false),
            copy: flag(COPY)?,
            preserve_page_index: flag(PAGE_INDEX)?.unwrap_or(true),
            footer_reads: count(FOOTER_READS)?.unwrap_or(MAX_FOOTER_READS).min(MAX_FOOTER_READS),
        })
    }

    pub fn for_merge_tree(&self, strategy: Strategy) -> MergeOptions {
        let Self { rewrite_all, min_input_files, target_file_size_bytes, .. } = *self;
        MergeOptions { strategy, rewrite_all, min_input_files, target_file_size_bytes }
    }

    /// A thousand tiny row groups read no faster than a thousand tiny files.
    pub fn is_too_small_to_copy(&self, size_bytes: u64, row_group_count: usize) -> bool {
        const MIN_COPIED_ROW_GROUP_BYTES: u64 = 1 << 20;
        self.copy.is_none() && size_bytes < MIN_COPIED_ROW_GROUP_BYTES * row_group_count as u64
    }

    /// No output but a run's last is small, which is why a second call finds nothing to do.
    pub fn is_small(&self, size_bytes: u64) -> bool {
        u128::from(size_bytes) * 4 < u128::from(self.target_file_size_bytes) * 3
    }
}

struct Sources<'a> {
    given: &'a Properties,
    properties: &'a Properties,
}

impl Sources<'_> {
    fn get<T>(&self, names: &[&str], expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        if names.iter().filter(|name| self.given.contains_key(**name)).count() > 1 {
            return Err(Error::invalid(format!("'{}' are the same option: give one", names.join("' and '"))));
        }
        for (kind, source) in [("option", self.given), ("table property", self.properties)] {
            if let Some((name, text)) = names.iter().find_map(|name| source.get_key_value(*name)) {
                let bad = || Error::invalid(format!("{kind} '{name}' must be {expected}, but is '{text}'"));
                return parse(text.trim()).map(Some).ok_or_else(bad);
            }
        }
        Ok(None)
    }
}

/// As in Paimon, every unit is a power of 1024.
fn parse_size(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = match unit.trim().to_lowercase().as_str() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kib" | "kibibytes" => 1,
        "m" | "mb" | "mib" | "mebibytes" => 2,
        "g" | "gb" | "gib" | "gibibytes" => 3,
        "t" | "tb" | "tib" | "tebibytes" => 4,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power)).filter(|size| *size > 0)
}
