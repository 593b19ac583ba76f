//! The options of merge engines and changelogs that Java Paimon refuses, or that would change a table's stored rows.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;

use crate::scan::merge::{MergeFunction, check_function_name};
use crate::spec::merging::{ChangelogProducer, REMOVE_ON_GROUP};
use crate::spec::schema::Schema;
use crate::spec::types::is_text;

pub fn check(schema: &Schema) -> Result<()> {
    schema.fields().iter().try_for_each(|field| check_function_name(field, &schema.options))?;
    if !schema.has_key() {
        return Ok(());
    }
    if schema.options.merge_engine() == "partial-update" {
        check_groups(schema)?;
    }
    check_columns(schema)?;
    MergeFunction::for_storage(schema)?;

    let (options, producer) = (&schema.options, schema.changelog_producer());
    let logs_compactions = matches!(producer, ChangelogProducer::Lookup | ChangelogProducer::FullCompaction);
    let producer_setting = format!("'changelog-producer' = '{}'", options.word("changelog-producer", "none"));
    let (first_row, vectors) = ("'merge-engine' = 'first-row'", "'deletion-vectors.enabled'");
    let has_full_compactions = options.positive::<i32>("full-compaction.delta-commits")?.is_some();
    let clashes = [
        (schema.has_sequence_field() && schema.is_first_row(), "'sequence.field'", first_row),
        (
            schema.has_sequence_field() && schema.crosses_partitions(),
            "'sequence.field'",
            "a primary key that lacks a partition column",
        ),
        (schema.has_vectors() && schema.is_first_row(), vectors, first_row),
        (schema.has_vectors() && producer == ChangelogProducer::FullCompaction, vectors, &producer_setting),
        (
            schema.is_first_row() && !matches!(producer, ChangelogProducer::None | ChangelogProducer::Lookup),
            first_row,
            &producer_setting,
        ),
        (
            options.is_on("streaming-read-overwrite") && logs_compactions,
            "'streaming-read-overwrite'",
            &producer_setting,
        ),
        (
            has_full_compactions && producer == ChangelogProducer::Lookup,
            "'full-compaction.delta-commits'",
            &producer_setting,
        ),
    ];
    match clashes.into_iter().find(|(applies, ..)| *applies) {
        Some((_, one, other)) => Err(Error::invalid(format!("a Paimon table cannot have both {one} and {other}"))),
        None => Ok(()),
    }
}

/// Refuses the sequence groups that Java refuses, though we could read a table that has them.
fn check_groups(schema: &Schema) -> Result<()> {
    const REMOVE: &str = "partial-update.remove-record-on-delete";
    let (options, groups) = (&schema.options, schema.sequence_groups()?);
    let removing = options.columns(schema.fields(), REMOVE_ON_GROUP)?;
    let is_key = |field: &&Field| schema.file.primary_keys.contains(&field.name);
    let is_sequence = |field: &&Field| groups.iter().any(|(sequence, _)| sequence.contains(field));
    let is_member = |field: &&Field| groups.iter().any(|(_, members)| members.contains(field));
    let is_listed = |field: &&Field| {
        options.0.keys().any(|key| key.ends_with(".sequence-group") && options.names(key).contains(&field.name))
    };
    let has_function =
        |field: &&Field| options.aggregate_function(field).is_some_and(|name| name != "last_non_null_value");
    let find = |test: &dyn Fn(&&Field) -> bool| schema.fields().iter().find(test).map(|field| &field.name);
    let refusal = if options.is_on(REMOVE) && !groups.is_empty() {
        format!("'{REMOVE}' cannot be set beside a sequence group. Use '{REMOVE_ON_GROUP}'.")
    } else if options.ignores_deletes() && (options.is_on(REMOVE) || !removing.is_empty()) {
        format!("'ignore-delete' cannot be set beside '{REMOVE}' or '{REMOVE_ON_GROUP}'")
    } else if let Some(name) = find(&|field| removing.contains(field) && !is_sequence(field)) {
        format!("'{REMOVE_ON_GROUP}' names '{name}', which orders no sequence group")
    } else if let Some(name) = find(&|field| is_key(field) && (is_sequence(field) || is_listed(field))) {
        format!("column '{name}' is in the primary key, so it cannot be in a sequence group")
    } else if let Some(name) = find(&|field| is_sequence(field) && field.data_type.to_arrow().is_nested()) {
        format!("column '{name}' is of a nested type, so it cannot order a sequence group")
    } else if let Some(name) =
        find(&|field| has_function(field) && !is_key(field) && !is_sequence(field) && !is_member(field))
    {
        format!("column '{name}': partial-update applies an aggregate function only in a sequence group")
    } else {
        return Ok(());
    };
    Err(Error::invalid(refusal))
}

fn check_columns(schema: &Schema) -> Result<()> {
    let options = &schema.options;
    let sequence = options.columns(schema.fields(), "sequence.field")?;
    for (index, field) in sequence.iter().enumerate() {
        let cause = if sequence[..index].contains(field) {
            "comes twice"
        } else if field.data_type.to_arrow().is_nested() {
            "is of a type that has no order"
        } else if options.get(&format!("fields.{}.aggregate-function", field.name)).is_some() {
            "has an aggregate function"
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the property 'sequence.field' names '{}', which {cause}", field.name)));
    }
    let Some(name) = options.get("rowkind.field") else { return Ok(()) };
    match schema.fields().iter().find(|field| field.name == name) {
        Some(field) if is_text(&field.data_type) => Ok(()),
        _ => Err(Error::invalid(format!("the property 'rowkind.field' is '{name}', and must name one string column"))),
    }
}

/// Refuses an ALTER after which the same files would give other rows, or a changelog that does not add up.
pub fn check_change(old: &Schema, new: &Schema) -> Result<()> {
    let flags = ["aggregation.remove-record-on-delete", "partial-update.remove-record-on-delete", "force-lookup"];
    let differs = |key: &str, default: &str| old.options.word(key, default) != new.options.word(key, default);
    let columns = |schema: &Schema, key: &str| -> Vec<i32> {
        schema.options.columns(schema.fields(), key).unwrap_or_default().iter().map(|field| field.id).collect()
    };
    let lists = ["sequence.field", "rowkind.field", REMOVE_ON_GROUP];
    // With a lookup, a row above level 0 is whole. Without one, it is yet to be merged with the older ones.
    let reads_levels_anew = old.needs_lookup() != new.needs_lookup() && old.combines_versions();
    let changed = [("merge-engine", "deduplicate"), ("sequence.field.sort-order", "ascending")]
        .into_iter()
        .filter(|(key, _)| *key == "merge-engine" || old.has_sequence_field())
        .chain(flags.map(|key| (key, "false")).into_iter().filter(|_| old.combines_versions()))
        .find_map(|(key, default)| differs(key, default).then_some(key))
        .or_else(|| lists.into_iter().find(|key| old.has_key() && columns(old, key) != columns(new, key)))
        .or((old.options.ignores_deletes() != new.options.ignores_deletes()).then_some("ignore-delete"));
    if changed.is_none() && reads_levels_anew {
        return Err(Error::invalid("this table's 'changelog-producer' cannot change to or from lookup"));
    }
    match changed {
        Some(key) => Err(Error::invalid(format!("the property '{key}' can only be set when this table is created"))),
        None => Ok(()),
    }
}
