//! Refuses an ALTER that would merge the rows which a table already holds in another way.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use boathouse_table::ScanRequest;
use futures::TryStreamExt;

use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::scan::files::Stored;
use crate::scan::merge::MergeFunction;
use crate::scan::plan::plan;
use crate::spec::schema::Schema;

/// After `fields.NAME.`.
const FUNCTION_OPTIONS: [&str; 10] = [
    "count-limit",
    "distinct",
    "ignore-retract",
    "list-agg-delimiter",
    "nested-key",
    "nested-key-null-strategy",
    "nested-sequence-field",
    "product.fail-on-overflow",
    "sum.fail-on-overflow",
    "ts-field",
];

/// How a column's versions are merged.
#[derive(PartialEq)]
struct Rule<'a> {
    function: Option<&'a str>,
    options: [Option<&'a str>; FUNCTION_OPTIONS.len()],
    /// Where it decides when a number overflows.
    data_type: Option<&'a Type>,
    order: Order,
}

/// The ids of the fields that say which of two values is the newer. Even a merged row is compared by them.
#[derive(PartialEq)]
struct Order {
    sequence_group: Vec<i32>,
    implied_time: Option<i32>,
}

impl<'a> Rule<'a> {
    fn of(schema: &'a Schema, field: &'a Field) -> Result<Self> {
        let function = schema.options.aggregate_function(field).filter(|name| *name != "last_non_null_value");
        let option = |name: &str| schema.options.get(&format!("fields.{}.{name}", field.name));
        let groups = schema.sequence_groups()?;
        let group = groups.iter().find(|(sequence, members)| sequence.contains(&field) || members.contains(&field));
        let implied_time = match &field.data_type {
            Type::Map { value, .. } if function == Some("merge_map_with_keytime") && option("ts-field").is_none() => {
                value.data_type.children().last().map(|time| time.id)
            }
            _ => None,
        };
        Ok(Self {
            function,
            options: FUNCTION_OPTIONS.map(option),
            data_type: matches!(function, Some("sum" | "product")).then_some(&field.data_type),
            order: Order {
                sequence_group: group.iter().flat_map(|(sequence, _)| sequence).map(|it| it.id).collect(),
                implied_time,
            },
        })
    }
}

#[derive(Default)]
struct Contents {
    /// The columns of any file.
    stored: HashSet<i32>,
    /// The columns of the files that are yet to be merged with others.
    unmerged: HashSet<i32>,
    has_retractions: bool,
}

impl Contents {
    async fn of(folder: &Folder, state: &Arc<TableState>) -> Result<Self> {
        let (mut contents, mut schemas) = (Self::default(), BTreeSet::new());
        let mut batches = plan(folder, state, &ScanRequest::default()).await?.splits;
        while let Some(splits) = batches.try_next().await? {
            for files in splits.iter().map(|split| split.files()) {
                for file in files {
                    let stored = Stored::of(file)?;
                    schemas.insert((stored.entry.file.schema_id, files.len() > 1));
                    contents.has_retractions |= stored.may_hold_tombstones();
                }
            }
        }
        for (id, is_unmerged) in schemas {
            let columns = Vec::from_iter(folder.schema(state, id).await?.fields().iter().map(|field| field.id));
            contents.unmerged.extend(columns.iter().filter(|_| is_unmerged));
            contents.stored.extend(columns);
        }
        Ok(contents)
    }
}

pub async fn check(folder: &Folder, state: &Arc<TableState>, new: &Schema) -> Result<()> {
    let old = &state.schema;
    if !old.has_key() || !old.combines_versions() {
        return Ok(());
    }
    let mut changed = Vec::new();
    for field in new.fields().iter().filter(|field| !new.is_fixed_by_key(field)) {
        let before = old.fields().iter().find(|it| it.id == field.id).map(|it| Rule::of(old, it)).transpose()?;
        let after = Rule::of(new, field)?;
        if before.as_ref() != Some(&after) {
            changed.push((field, before.is_some_and(|before| before.order != after.order)));
        }
    }
    if changed.is_empty() {
        return Ok(());
    }
    let contents = Contents::of(folder, state).await?;
    let stops_retracting = MergeFunction::for_storage(new)?.check_retracts().is_err()
        && MergeFunction::for_storage(old).is_ok_and(|it| it.check_retracts().is_ok());
    for (Field { id, name, .. }, is_reordered) in changed {
        if is_reordered && contents.stored.contains(id) {
            return Err(Error::invalid(format!(
                "column '{name}' has stored values, which another sequence group or time field would drop. Add a new column, or rewrite the table with CREATE OR REPLACE."
            )));
        } else if contents.unmerged.contains(id) || (contents.has_retractions && stops_retracting) {
            return Err(Error::invalid(format!(
                "this changes how column '{name}' is merged, and stored rows are yet to be merged in the old way. First call sys.compact with compact_strategy => 'full'."
            )));
        }
    }
    Ok(())
}
