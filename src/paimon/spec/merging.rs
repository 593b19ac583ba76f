//! What a table's options say of how its rows are merged, and of the changelog that comes of it.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;

use super::options::columns_named;
use super::schema::Schema;

pub const REMOVE_ON_GROUP: &str = "partial-update.remove-record-on-sequence-group";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangelogProducer {
    None,
    /// A write logs its rows.
    Input,
    /// The compaction that takes rows off level 0 logs how they change their keys.
    Lookup,
    /// A compaction to the top level logs how that level changes.
    FullCompaction,
}

impl ChangelogProducer {
    pub fn parse(name: &str) -> Option<Self> {
        match name {
            "none" => Some(Self::None),
            "input" => Some(Self::Input),
            "lookup" => Some(Self::Lookup),
            "full-compaction" => Some(Self::FullCompaction),
            _ => None,
        }
    }
}

impl Schema {
    /// A table with an unknown one is not written.
    pub fn changelog_producer(&self) -> ChangelogProducer {
        ChangelogProducer::parse(&self.options.word("changelog-producer", "none")).unwrap_or(ChangelogProducer::None)
    }

    pub fn has_vectors(&self) -> bool {
        self.options.is_on("deletion-vectors.enabled")
    }

    /// Whether several files can hold different columns of the same rows.
    pub fn has_data_evolution(&self) -> bool {
        self.options.is_on("data-evolution.enabled")
    }

    pub fn is_first_row(&self) -> bool {
        self.options.merge_engine() == "first-row"
    }

    /// Whether a row can take its values from several versions.
    pub fn combines_versions(&self) -> bool {
        !matches!(self.options.merge_engine().as_str(), "deduplicate" | "first-row")
    }

    pub fn has_sequence_field(&self) -> bool {
        !self.options.names("sequence.field").is_empty()
    }

    /// The sequence columns and the members of each option `fields.A,B.sequence-group`.
    pub fn sequence_groups(&self) -> Result<Vec<(Vec<&Field>, Vec<&Field>)>> {
        let mut groups: Vec<(Vec<&Field>, Vec<&Field>)> = Vec::new();
        for (key, names) in &self.options.0 {
            let sequence = key.strip_prefix("fields.").and_then(|rest| rest.strip_suffix(".sequence-group"));
            let Some(sequence) = sequence else { continue };
            let sequence = columns_named(self.fields(), key, sequence)?;
            let mut members = columns_named(self.fields(), key, names)?;
            // Older Java writers let a group list key columns, to no effect.
            members.retain(|field| !sequence.contains(field) && !self.is_fixed_by_key(field));
            if let Some(field) = members.iter().find(|field| groups.iter().any(|(_, others)| others.contains(field))) {
                let name = &field.name;
                return Err(Error::invalid(format!("the property '{key}' puts '{name}' in a second sequence group")));
            }
            groups.push((sequence, members));
        }
        Ok(groups)
    }

    /// Whether the row that was written last is always the key's row.
    pub fn last_write_wins(&self) -> bool {
        self.options.merge_engine() == "deduplicate" && !self.has_sequence_field()
    }

    /// Whether rows leave level 0 only merged with their key's stored row. So each row above it is whole.
    pub fn needs_lookup(&self) -> bool {
        let is_asked = self.changelog_producer() == ChangelogProducer::Lookup || self.options.is_on("force-lookup");
        self.has_key() && (is_asked || self.has_vectors() || self.is_first_row())
    }

    /// Whether no key has two live rows above level 0.
    pub fn merges_on_write(&self) -> bool {
        self.has_key() && (self.has_vectors() || self.is_first_row())
    }

    /// Whether Java's readers see new rows only once they are compacted.
    pub fn hides_level_0(&self) -> bool {
        self.merges_on_write() && !(self.has_vectors() && self.options.is_on("deletion-vectors.merge-on-read"))
    }

    /// Whether all of a key's rows in a bucket have one value in this column, which no merge engine may change.
    pub fn is_fixed_by_key(&self, field: &Field) -> bool {
        self.file.primary_keys.contains(&field.name) || self.partition.contains(field.id)
    }

    /// Whether a key can be in any partition.
    pub fn crosses_partitions(&self) -> bool {
        self.has_key() && self.file.partition_keys.iter().any(|column| !self.file.primary_keys.contains(column))
    }
}
