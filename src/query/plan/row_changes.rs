//! Lowers UPDATE, DELETE and MERGE to one query, whose rows say what happens to which target row.
//!
//! All three are a list of branches over the target, joined to a source. The query first selects every condition and
//! value side by side, which binds their names. [`Output`] then makes the sink's columns of them.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, fold};
use boathouse_sql::{ChangeForm, ChangeRows, Name, SetColumn, synthesize};
use boathouse_table::{Operation, RowChanges, TableRef};
use sqlparser::ast::{self, TableWithJoins};

use super::assign::{keep_key, key_updated};
use super::assignment_cast::AssignmentCast;
use super::branches::{Branch, Guard, OldColumn, Output, Value};
use super::defaults::Defaults;
use super::insert::check_width;
use super::lowered::parameter_index;
use super::stored_keys::{KeyCheck, equalities};
use super::{Lowered, TARGET_TABLE, Target, merge};
use crate::binder::Purpose;
use crate::exec::{Action, FILE_COLUMN, POSITION_COLUMN, SinkInput};

pub fn operation(statement: &ChangeRows) -> Operation {
    match statement.form {
        ChangeForm::Update { .. } => Operation::Update,
        ChangeForm::Delete { .. } => Operation::Delete,
        ChangeForm::Merge { .. } => Operation::Merge,
    }
}

pub fn lower(statement: &ChangeRows, table: &TableRef, mut target: Target<'_>) -> Result<(Lowered, SinkInput)> {
    let alias = statement.alias.clone().unwrap_or_else(|| statement.table.last().into());
    // The last part of `db.t.branch_x` serves as an alias.
    let is_own_name = statement.alias.is_none() && fold(&alias) == fold(&table.name().table);
    let mut planner = BranchPlanner {
        defaults: Defaults::new(&mut target),
        target,
        alias,
        name: is_own_name.then(|| statement.table.clone()),
        selected: Vec::new(),
        branches: Vec::new(),
        guards: Vec::new(),
        key_check: None,
    };
    let beside = |others: &[TableWithJoins]| [&[synthesize::unjoined(planner.relation())], others].concat();
    let (from, filter) = match &statement.form {
        ChangeForm::Update { set, from, filter } => {
            let from = beside(from);
            planner.update(None, set)?;
            (from, filter.clone())
        }
        ChangeForm::Delete { using, filter } => {
            let from = beside(using);
            planner.delete(None);
            (from, filter.clone())
        }
        ChangeForm::Merge { source, on, clauses } => (vec![merge::lower(&mut planner, source, on, clauses)?], None),
    };
    let is_changelog = table.row_changes(operation(statement)) == RowChanges::Changelog;
    Ok(planner.finish(from, filter, is_changelog, table.has_row_lineage()))
}

pub(super) struct BranchPlanner<'a> {
    pub target: Target<'a>,
    defaults: Defaults,
    /// The target's alias, or else its own name.
    pub alias: String,
    /// The target's name as it was written. `None` if it has an alias.
    name: Option<Name>,
    /// The select list. Everything else refers to its expressions by index.
    selected: Vec<ast::Expr>,
    branches: Vec<Branch>,
    guards: Vec<Guard>,
    key_check: Option<KeyCheck>,
}

/// A MERGE branch applies if the row is of its kind, and its own condition holds too.
pub(super) struct When {
    pub row_is: ast::Expr,
    pub condition: Option<ast::Expr>,
    /// The table that has no row here, and the kind of clause.
    pub absent: Option<(String, &'static str)>,
}

impl BranchPlanner<'_> {
    pub fn relation(&self) -> ast::TableFactor {
        synthesize::table(TARGET_TABLE, self.name.is_none().then_some(&self.alias))
    }

    pub fn delete(&mut self, when: Option<When>) {
        self.guard(when);
        self.branches.push(Branch { action: Action::Delete, values: Vec::new() });
    }

    pub fn update(&mut self, when: Option<When>, set: &[SetColumn]) -> Result<()> {
        let set = self.whole_columns(set)?;
        let columns = self.columns(set.iter().map(|set| &set.column))?;
        if let Some(key) = columns.iter().map(|&column| &self.target.fields()[column]).find(|field| self.is_key(field))
        {
            return Err(key_updated(key));
        }
        self.push(when, Action::Update, columns.into_iter().zip(set.iter().map(|set| set.value.clone())))
    }

    /// Gathers the assignments to the fields of each struct into one to its column.
    fn whole_columns(&self, set: &[SetColumn]) -> Result<Vec<SetColumn>> {
        let (mut whole, mut structs) = (Vec::new(), Vec::<(SetColumn, Vec<Vec<String>>)>::new());
        for SetColumn { column: name, value } in set {
            let is_column = |length: &usize| self.columns([Name(name.0[..*length].to_vec())].iter()).is_ok();
            let Some(length) = (name.0.len() > 1)
                .then(|| (1..=name.0.len()).rev().find(is_column))
                .flatten()
                .filter(|length| *length < name.0.len())
            else {
                whole.push(SetColumn { column: name.clone(), value: value.clone() });
                continue;
            };
            let (column, path) = (&name.0[length - 1], &name.0[length..]);
            let place =
                structs.iter().position(|(set, _)| fold(set.column.last()) == fold(column)).unwrap_or_else(|| {
                    structs.push((
                        SetColumn {
                            column: Name(vec![column.clone()]),
                            value: synthesize::column(&self.alias, column),
                        },
                        Vec::new(),
                    ));
                    structs.len() - 1
                });
            let ((set, paths), folded) = (&mut structs[place], path.iter().map(|part| fold(part)).collect::<Vec<_>>());
            if paths.iter().any(|other| other.starts_with(&folded) || folded.starts_with(other)) {
                return Err(Error::invalid(format!("{name} is set twice")));
            }
            paths.push(folded);
            let args =
                [set.value.clone(), value.clone()].into_iter().chain(path.iter().map(|part| synthesize::text(part)));
            set.value = synthesize::call(crate::binder::WITH_FIELD, args.collect());
        }
        Ok(whole.into_iter().chain(structs.into_iter().map(|(set, _)| set)).collect())
    }

    /// `values` has one for every column. A key must keep its value.
    pub fn update_all(&mut self, when: When, values: Vec<ast::Expr>) -> Result<()> {
        self.push(Some(when), Action::Update, values.into_iter().enumerate())
    }

    pub fn insert(&mut self, when: When, columns: &[Name], values: Vec<ast::Expr>) -> Result<()> {
        let all = 0..self.target.fields().len();
        let given = if columns.is_empty() { all.clone().collect() } else { self.columns(columns.iter())? };
        check_width(values.len(), given.len())?;
        let mut values: Vec<_> = given.iter().copied().zip(values).collect();
        for column in all.filter(|column| !given.contains(column)) {
            values.push((column, self.defaults.of(column)?));
        }
        self.push(Some(when), Action::Insert, values.into_iter())
    }

    /// Call this with a MERGE's ON, after its last branch.
    pub fn check_inserted_keys(&mut self, on: &ast::Expr) {
        let fields = self.target.fields().iter().enumerate();
        let key: Vec<_> =
            fields.filter(|(_, field)| self.is_key(field)).map(|(at, field)| (at, field.clone())).collect();
        if !key.is_empty() && self.branches.iter().any(|branch| branch.action == Action::Insert) {
            let select = |pair: [ast::Expr; 2]| pair.map(|column| self.select(column));
            let equalities = equalities(on).map(|pairs| pairs.into_iter().map(select).collect());
            self.key_check = Some(KeyCheck { key, equalities, cuts_strings: self.target.settings.cut_strings });
        }
    }

    fn push(
        &mut self,
        when: Option<When>,
        action: Action,
        given: impl Iterator<Item = (usize, ast::Expr)>,
    ) -> Result<()> {
        let rules = if action == Action::Insert { AssignmentCast::inserted } else { AssignmentCast::updated };
        let mut values = Vec::new();
        for (column, value) in given {
            let cast = rules(&self.target.fields()[column], self.target.settings);
            let assignment = self.target.assignment(cast.for_client_data(parameter_index(&value).is_some()));
            let value = self.defaults.fill(value, column)?;
            values.push(Value { column, selected: self.select(value), assignment });
        }
        self.guard(when);
        self.branches.push(Branch { action, values });
        Ok(())
    }

    fn guard(&mut self, when: Option<When>) {
        let Some(When { row_is, condition, absent }) = when else { return };
        let (row_is, condition) = (self.select(row_is), condition.map(|expr| self.select(expr)));
        self.guards.push(Guard { row_is, condition, absent });
    }

    fn columns<'n>(&self, names: impl Iterator<Item = &'n Name>) -> Result<Vec<usize>> {
        let column = |name: &'n Name| match name.0.as_slice() {
            [column] => Ok(column.as_str()),
            [table, column] if fold(table) == fold(&self.alias) => Ok(column.as_str()),
            [table @ .., column]
                if self
                    .name
                    .as_ref()
                    .is_some_and(|own| own.0.iter().map(|it| fold(it)).eq(table.iter().map(|it| fold(it)))) =>
            {
                Ok(column.as_str())
            }
            _ => Err(Error::invalid(format!("{name} is not a column of {}", self.alias))),
        };
        self.target.positions(names.map(column).collect::<Result<Vec<_>>>()?)
    }

    fn is_key(&self, field: &Field) -> bool {
        self.target.definition.primary_key.contains(&field.name)
    }

    fn select(&mut self, expr: ast::Expr) -> usize {
        self.selected.push(expr);
        self.selected.len() - 1
    }

    fn select_old(&mut self, column: &str) -> usize {
        self.select(synthesize::column(&self.alias, column))
    }

    fn finish(
        mut self,
        from: Vec<TableWithJoins>,
        filter: Option<ast::Expr>,
        is_changelog: bool,
        has_row_lineage: bool,
    ) -> (Lowered, SinkInput) {
        let has_values = is_changelog || self.branches.iter().any(|branch| branch.action != Action::Delete);
        let identity = [FILE_COLUMN, POSITION_COLUMN].map(|column| self.select_old(column));
        let row_id = (has_values && has_row_lineage).then(|| self.select_old(&Field::row_id().name));
        let mut columns = Vec::new();
        for field in self.target.fields().iter().filter(|_| has_values) {
            // A stored value is passed on unchecked, since the table's rules may have changed since it was written.
            let as_is = AssignmentCast::updated(&field.clone().with_nullable(true), self.target.settings);
            let keep_key = self.is_key(field).then(|| keep_key(field));
            columns.push(OldColumn {
                selected: self.select_old(&field.name),
                as_is: self.target.assignment(as_is),
                keep_key,
            });
        }
        let (branches, guards, key_check) = (self.branches, self.guards, self.key_check);
        let output =
            Output { branches, guards, identity, columns, row_id, deletes_carry_rows: is_changelog, key_check };
        let lowered = Lowered {
            query: synthesize::query(synthesize::select(synthesize::numbered(self.selected), from, filter)),
            functions: self.target.functions,
            row_assignment: None,
            purpose: Purpose::Write,
            finish: Box::new(move |plan| output.project(plan)),
        };
        (lowered, SinkInput::Changes { values: has_values })
    }
}
