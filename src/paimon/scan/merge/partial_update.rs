//! The merge engine `partial-update`: each column keeps its newest value that is not NULL.
//!
//! The columns of a sequence group instead change together, NULLs too, when the group's own sequence does not go back.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;

use super::TOMBSTONE;
use super::aggregate::Aggregator;
use super::function::Inputs;
use super::merged_row::{Cell, MergedRow, Place};
use super::order::Version;
use crate::spec::merging::REMOVE_ON_GROUP;
use crate::spec::schema::Schema;

pub struct PartialUpdate {
    /// Of all the columns below.
    positions: Vec<usize>,
    ungrouped: Vec<Member>,
    /// Those that bear on the columns that are read.
    groups: Vec<Group>,
    /// Whether the table has any, which decides what a retraction means.
    pub has_groups: bool,
    pub removes_on_delete: bool,
}

struct Member {
    position: usize,
    aggregator: Option<Aggregator>,
}

struct Group {
    sequence: Vec<usize>,
    members: Vec<Member>,
    /// Whether a delete that is not late for this group removes the whole row.
    removes_on_delete: bool,
}

impl PartialUpdate {
    pub fn new(schema: &Schema, inputs: &mut Inputs) -> Result<Self> {
        let (options, declared) = (&schema.options, schema.sequence_groups()?);
        let removing = options.columns(schema.fields(), REMOVE_ON_GROUP)?;
        let is_grouped = |field: &Field| {
            declared.iter().any(|(sequence, members)| sequence.contains(&field) || members.contains(&field))
        };
        let is_ungrouped = |field: &&Field| !is_grouped(field) && !schema.is_fixed_by_key(field);
        let members = |fields: &[&Field], inputs: &mut Inputs| -> Result<Vec<Member>> {
            let mut members = Vec::new();
            for field in fields {
                if !inputs.contains(field) {
                    continue;
                }
                let name = options.aggregate_function(field);
                if let Some(name) = name.filter(|name| declared.is_empty() && *name != "last_non_null_value") {
                    return Err(Error::invalid(format!(
                        "column '{}': partial-update applies the aggregate function '{name}' only in a sequence group",
                        field.name
                    )));
                }
                let aggregator = name.map(|name| Aggregator::new(name, field, options)).transpose()?;
                members.push(Member { position: inputs.position_of(field), aggregator });
            }
            Ok(members)
        };
        let ungrouped = members(&schema.fields().iter().filter(is_ungrouped).collect::<Vec<_>>(), inputs)?;
        let mut groups = Vec::new();
        for (sequence, fields) in &declared {
            // Such a group decides which rows there are, whichever columns are read.
            let removes_on_delete = sequence.iter().any(|field| removing.contains(field));
            if removes_on_delete || sequence.iter().chain(fields).any(|field| inputs.contains(field)) {
                let sequence = sequence.iter().map(|field| inputs.position_of(field)).collect();
                groups.push(Group { sequence, members: members(fields, inputs)?, removes_on_delete });
            }
        }
        let all = ungrouped.iter().chain(groups.iter().flat_map(|group| &group.members));
        let sequences = groups.iter().flat_map(|group| group.sequence.iter().copied());
        Ok(Self {
            positions: all.map(|member| member.position).chain(sequences).collect(),
            ungrouped,
            groups,
            has_groups: !declared.is_empty(),
            removes_on_delete: options.is_on("partial-update.remove-record-on-delete"),
        })
    }

    /// The columns that the engine works out, each with its function.
    pub fn members(&self) -> impl Iterator<Item = (usize, Option<&Aggregator>)> {
        let members = self.ungrouped.iter().chain(self.groups.iter().flat_map(|group| &group.members));
        members.map(|member| (member.position, member.aggregator.as_ref()))
    }

    pub fn check_writes(&mut self) {
        let members = self.groups.iter_mut().flat_map(|group| &mut group.members).chain(&mut self.ungrouped);
        members.filter_map(|member| member.aggregator.as_mut()).for_each(Aggregator::check_writes);
    }

    /// The sequence columns of the groups whose deletes remove a row, or of the others.
    pub fn sequences(&self, removing: bool) -> impl Iterator<Item = usize> {
        let groups = self.groups.iter().filter(move |group| group.removes_on_delete == removing);
        groups.flat_map(|group| group.sequence.iter().copied())
    }

    /// Whether a function's result depends on which rows were late, which is not known without the stored ones.
    pub fn depends_on_late_rows(&self) -> bool {
        let members = self.groups.iter().flat_map(|group| &group.members);
        members.filter_map(|member| member.aggregator.as_ref()).any(|function| !function.is_commutative())
    }

    /// Returns whether the key lives.
    pub fn fold<'a>(&self, row: &mut MergedRow<'_>, versions: impl Iterator<Item = &'a Version<'a>>) -> Result<bool> {
        let (mut has_insert, mut is_removed) = (false, false);
        for (index, version) in versions.enumerate() {
            let stored = Cell::Stored(version.place);
            // As in Java, a row starts from the values of a retraction that comes first or that removes it.
            if index == 0 {
                row.set(self.positions.iter().copied(), if version.is_retraction() { &stored } else { &Cell::Null });
            }
            is_removed = match version.is_retraction() {
                true => self.retract(row, version)?,
                false => self.update(row, version.place).map(|()| false)?,
            };
            has_insert |= !version.is_retraction();
            if is_removed {
                row.restart(self.positions.iter().copied(), version.place);
            }
        }
        Ok(has_insert && !is_removed)
    }

    fn update(&self, row: &mut MergedRow<'_>, place: Place) -> Result<()> {
        let stored = Cell::Stored(place);
        for Member { position, aggregator } in &self.ungrouped {
            match aggregator {
                Some(aggregator) => aggregator.add(row, *position, place, false)?,
                None if row.columns[*position].is_null(&stored) => {}
                None => row.cells[*position] = stored.clone(),
            }
        }
        for group in &self.groups {
            let Some(is_late) = group.advance(row, place)? else { continue };
            for Member { position, aggregator } in &group.members {
                match aggregator {
                    Some(aggregator) => aggregator.add(row, *position, place, is_late)?,
                    None if is_late => {}
                    None => row.cells[*position] = stored.clone(),
                }
            }
        }
        Ok(())
    }

    /// Returns whether the whole row goes.
    fn retract(&self, row: &mut MergedRow<'_>, version: &Version<'_>) -> Result<bool> {
        if !self.has_groups && !self.removes_on_delete {
            return Err(Error::invalid(
                "the merge engine partial-update met a delete, which it cannot apply. Set 'ignore-delete' or \
                 'partial-update.remove-record-on-delete' to 'true', or give the table sequence groups.",
            ));
        }
        if !self.has_groups {
            return Ok(version.kind == TOMBSTONE);
        }
        let mut arrivals = Vec::with_capacity(self.groups.len());
        for group in &self.groups {
            let is_late = group.advance(row, version.place)?;
            if group.removes_on_delete && version.kind == TOMBSTONE && is_late == Some(false) {
                return Ok(true);
            }
            arrivals.extend(is_late.map(|is_late| (group, is_late)));
        }
        for (group, is_late) in arrivals {
            for Member { position, aggregator } in &group.members {
                match aggregator {
                    Some(aggregator) => aggregator.retract(row, *position, version.place)?,
                    None if is_late => {}
                    None => row.cells[*position] = Cell::Null,
                }
            }
        }
        Ok(false)
    }
}

impl Group {
    /// Takes the version's sequence unless it is late, and says whether it is. One that has none is not for this group.
    fn advance(&self, row: &mut MergedRow<'_>, place: Place) -> Result<Option<bool>> {
        let stored = Cell::Stored(place);
        if self.sequence.iter().all(|&position| row.columns[position].is_null(&stored)) {
            return Ok(None);
        }
        for &position in &self.sequence {
            let column = &row.columns[position];
            match column.value(stored.clone())?.cmp(&column.value(row.cells[position].clone())?) {
                std::cmp::Ordering::Less => return Ok(Some(true)),
                std::cmp::Ordering::Equal => {}
                std::cmp::Ordering::Greater => break,
            }
        }
        row.set(self.sequence.iter().copied(), &stored);
        Ok(Some(false))
    }
}
