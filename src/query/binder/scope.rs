//! What names mean: the columns of a planned relation, and their lookup in any case.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan};
use foldhash::HashMap;
use sqlparser::ast::{Ident, WindowSpec};

use super::context::Typed;

const DROPPED: &str = "$dropped";

/// A plan, and the columns of it that SQL can name. The plan of a whole query has exactly these, in this order.
#[derive(Clone, Debug)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
}

impl Relation {
    /// Names the plan's columns in order.
    pub fn new(plan: LogicalPlan, spellings: impl IntoIterator<Item = String>) -> Self {
        let fields = plan.schema().iter().zip(spellings);
        let columns = fields.map(|(field, spelling)| Named::new(spelling, Column::from(field), field.1)).collect();
        Self { plan, columns }
    }

    pub fn spellings(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.spelling.clone()).collect()
    }

    pub fn values(&self) -> Vec<Typed> {
        self.columns.iter().map(Named::value).collect()
    }

    pub fn qualified(mut self, qualifier: Vec<String>) -> Self {
        let qualifier: Arc<[String]> = qualifier.into();
        self.columns.iter_mut().for_each(|column| column.qualifier = qualifier.clone());
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Visible,
    /// Left out of every `*`.
    Hidden,
    /// One side of a USING column, which needs its qualifier.
    Qualified,
}

#[derive(Clone, Debug)]
pub struct Named {
    /// Folded, like `name`.
    pub qualifier: Arc<[String]>,
    pub name: String,
    pub spelling: String,
    /// What Spark calls the column. It answers to that where nothing else does.
    pub synonym: Option<String>,
    pub visibility: Visibility,
    pub column: Column,
    field: FieldRef,
}

impl Named {
    pub fn new(spelling: String, column: Column, field: &FieldRef) -> Self {
        let (qualifier, visibility) = (Arc::default(), Visibility::Visible);
        let number = spelling.strip_prefix("column").filter(|number| number.parse::<usize>().is_ok());
        let synonym = number.map(|number| format!("col{number}"));
        Self { qualifier, name: fold(&spelling), spelling, synonym, visibility, column, field: field.clone() }
    }

    /// Holds the place of a column that a view's table has lost. No plan has it, so every use fails.
    pub fn dropped(spelling: &str) -> Self {
        let field = Arc::new(arrow::datatypes::Field::new(spelling, DataType::Utf8View, true));
        Self::new(spelling.into(), Column::new(Some(DROPPED), spelling), &field)
    }

    /// This column in the place of `other`, under its names.
    pub fn known_as(self, other: &Self) -> Self {
        Self { column: self.column, field: self.field, ..other.clone() }
    }

    /// A column of `plan`.
    pub fn of(spelling: String, column: Column, plan: &LogicalPlan) -> Result<Self> {
        let field = plan.schema().qualified_field_from_column(&column)?.1;
        Ok(Self::new(spelling, column, field))
    }

    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    pub fn value(&self) -> Typed {
        Typed::new(Expr::Column(self.column.clone()), self.data_type().clone())
    }

    fn outer_value(&self) -> Typed {
        // An outer join may have made it nullable since.
        let field = Arc::new(self.field.as_ref().clone().with_nullable(true));
        Typed::new(Expr::OuterReferenceColumn(field, self.column.clone()), self.data_type().clone())
    }

    fn answers_to(&self, qualifier: &[String], name: &str) -> bool {
        let is_reachable = !qualifier.is_empty() || self.visibility != Visibility::Qualified;
        self.name == name && is_reachable && self.qualifier.ends_with(qualifier)
    }

    fn full_name(&self) -> String {
        self.qualifier.last().map_or_else(|| self.spelling.clone(), |table| format!("{table}.{}", self.spelling))
    }
}

/// One column of a SELECT list.
#[derive(Clone, Debug)]
pub struct Output {
    pub value: Typed,
    pub spelling: String,
}

/// The names in reach of an expression.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub columns: &'a [Named],
    /// Spares each item of a SELECT list a search of all `columns`.
    pub by_name: Option<&'a ByName<'a>>,
    /// The SELECT list, for the clauses that may name its columns.
    pub outputs: &'a [Output],
    pub outputs_first: bool,
    /// In a SELECT list, the items to the left. Any column of the same name hides one.
    pub earlier_outputs: &'a [Output],
    /// The WINDOW clause, by folded name.
    pub windows: &'a [(String, WindowSpec)],
    pub outer: Outer<'a>,
}

pub type ByName<'a> = HashMap<&'a str, Vec<&'a Named>>;

pub fn by_name(columns: &[Named]) -> ByName<'_> {
    let mut by_name = ByName::default();
    columns.iter().for_each(|column| by_name.entry(&column.name).or_default().push(column));
    by_name
}

/// The scope of the query around a subquery.
pub type Outer<'a> = Option<&'a Scope<'a>>;

/// What the start of a dotted name stands for.
pub struct Resolved<'a> {
    pub value: Typed,
    pub spelling: &'a str,
    /// How many parts of the name that took. The rest are fields.
    pub parts_used: usize,
}

impl<'a> Scope<'a> {
    pub fn new(columns: &'a [Named], outer: Outer<'a>) -> Self {
        Self { columns, by_name: None, outputs: &[], outputs_first: false, earlier_outputs: &[], windows: &[], outer }
    }

    pub fn resolve(&self, name: &[Ident]) -> Result<Resolved<'a>> {
        let parts: Vec<String> = name.iter().map(|part| fold(&part.value)).collect();
        let output = || {
            let output = self.outputs.iter().find(|output| Some(&fold(&output.spelling)) == parts.first())?;
            Some(Resolved { value: output.value.clone(), spelling: &output.spelling, parts_used: 1 })
        };
        if let Some(output) = output().filter(|_| self.outputs_first && parts.len() == 1) {
            return Ok(output);
        }
        if let Some((column, parts_used)) = self.find(&parts)? {
            return Ok(Resolved { value: column.value(), spelling: &column.spelling, parts_used });
        }
        if let Some(output) = output() {
            return Ok(output);
        }
        for outer in std::iter::successors(self.outer, |scope| scope.outer) {
            if let Some((column, parts_used)) = outer.find(&parts)? {
                return Ok(Resolved { value: column.outer_value(), spelling: &column.spelling, parts_used });
            }
        }
        if let Some(found) = self.by_synonym(&parts) {
            return Ok(found);
        }
        let mut earlier = self.earlier_outputs.iter().filter(|output| Some(&fold(&output.spelling)) == parts.first());
        if let Some(Output { value, spelling }) = earlier.next() {
            if earlier.any(|other| other.value.expr != value.expr) {
                return Err(Error::invalid(format!("'{spelling}' is ambiguous: the SELECT list has two such columns")));
            }
            return Ok(Resolved { value: value.clone(), spelling, parts_used: 1 });
        }
        Err(self.unknown(name))
    }

    fn find(&self, parts: &[String]) -> Result<Option<(&'a Named, usize)>> {
        match self.by_name {
            Some(by_name) => find_among(|name| by_name.get(name).into_iter().flatten().copied(), parts),
            None => find(self.columns, parts),
        }
    }

    fn by_synonym(&self, parts: &[String]) -> Option<Resolved<'a>> {
        parts.iter().enumerate().rev().find_map(|(index, name)| {
            let mut found = self.columns.iter().filter(|column| {
                column.synonym.as_ref() == Some(name) && column.answers_to(&parts[..index], &column.name)
            });
            let column = found.next().filter(|_| found.next().is_none())?;
            Some(Resolved { value: column.value(), spelling: column.synonym.as_deref()?, parts_used: index + 1 })
        })
    }

    fn unknown(&self, name: &[Ident]) -> Error {
        const MAX_LISTED: usize = 20;
        let written = name.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        let visible = self.columns.iter().filter(|column| column.visibility != Visibility::Hidden);
        let mut known: Vec<String> = visible.take(MAX_LISTED + 1).map(Named::full_name).collect();
        if let Some(extra) = known.get_mut(MAX_LISTED) {
            *extra = "and more".into();
        }
        let mut message = format!("column '{written}' does not exist.");
        if !known.is_empty() {
            message += &format!(" The columns here are {}.", known.join(", "));
        }
        if matches!(name, [only] if only.quote_style == Some('"')) {
            message += " Double quotes make a name; a string takes single quotes.";
        }
        Error::invalid(message)
    }
}

/// The column that `parts` starts with, by its longest qualifier, and the number of parts that name it.
pub fn find<'a>(columns: &'a [Named], parts: &[String]) -> Result<Option<(&'a Named, usize)>> {
    find_among(|_| columns.iter(), parts)
}

fn find_among<'a, Columns: Iterator<Item = &'a Named>>(
    candidates: impl Fn(&str) -> Columns,
    parts: &[String],
) -> Result<Option<(&'a Named, usize)>> {
    for (index, name) in parts.iter().enumerate().rev() {
        let mut matches = candidates(name).filter(|column| column.answers_to(&parts[..index], name));
        let Some(first) = matches.next() else { continue };
        if let Some(second) = matches.next() {
            let (first, second) = (first.full_name(), second.full_name());
            return Err(Error::invalid(format!(
                "column '{name}' is ambiguous: it could be {first} or {second}. Qualify it, or give one an alias."
            )));
        }
        if first.column.relation.as_ref().is_some_and(|relation| relation.table() == DROPPED) {
            return Err(Error::invalid(format!("column '{name}' no longer exists")));
        }
        return Ok(Some((first, index + 1)));
    }
    Ok(None)
}
