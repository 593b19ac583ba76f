//! The statements that Boathouse runs. Names keep their spelling.

use std::fmt::{Display, Formatter};

use boathouse_base::definition::{LayoutChange, PartitionField, Properties, RefKind, RefRetention};
use boathouse_base::schema::Type;
use sqlparser::ast::{Expr, Query, TableFactor, TableWithJoins};

/// The parts of a dotted name: at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(pub Vec<String>);

impl Name {
    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        statement: Box<Statement>,
    },
    Insert(Box<Insert>),
    ChangeRows(Box<ChangeRows>),
    Truncate(Name),
    CreateTable(Box<CreateTable>),
    AlterTable {
        table: Name,
        changes: Vec<Alteration>,
    },
    RenameTable {
        from: Name,
        to: Name,
    },
    DropTable {
        table: Name,
        if_exists: bool,
        purge: bool,
    },
    RefreshTable(Name),
    CreateView(Box<CreateView>),
    RenameView {
        from: Name,
        to: Name,
    },
    DropView {
        view: Name,
        if_exists: bool,
    },
    CopyInto(Box<CopyInto>),
    CopyTo(Box<CopyTo>),
    CreateDatabase {
        name: Name,
        if_not_exists: bool,
    },
    DropDatabase {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    CreateCatalog {
        name: String,
        if_not_exists: bool,
        keys: Properties,
    },
    DropCatalog {
        name: String,
        if_exists: bool,
    },
    Use(Name),
    Switch(String),
    /// No value restores the default.
    Set {
        name: String,
        value: Option<String>,
    },
    Show {
        what: Show,
        like: Option<String>,
    },
    Call(Call),
    Begin,
    Commit,
    Rollback,
    /// The id of a row of SHOW PROCESSLIST.
    KillQuery(Box<Expr>),
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub table: Name,
    pub overwrite: bool,
    /// A column with no value takes it from the rows.
    pub partition: Vec<(String, Option<Expr>)>,
    /// Empty for all of them.
    pub columns: Vec<String>,
    pub source: Query,
}

/// UPDATE, DELETE or MERGE.
#[derive(Clone, Debug)]
pub struct ChangeRows {
    pub table: Name,
    pub alias: Option<String>,
    pub form: ChangeForm,
}

#[derive(Clone, Debug)]
pub enum ChangeForm {
    Update { set: Vec<SetColumn>, from: Vec<TableWithJoins>, filter: Option<Expr> },
    Delete { using: Vec<TableWithJoins>, filter: Option<Expr> },
    Merge { source: Box<TableFactor>, on: Expr, clauses: Vec<MergeClause> },
}

#[derive(Clone, Debug)]
pub struct SetColumn {
    pub column: Name,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub struct MergeClause {
    pub when: Matching,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

#[derive(Clone, Debug)]
pub enum MergeAction {
    Update(Vec<SetColumn>),
    UpdateAll,
    Delete,
    /// No columns means all of them.
    Insert {
        columns: Vec<Name>,
        values: Vec<Expr>,
    },
    InsertAll,
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub temporary: bool,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    pub format: Option<String>,
    pub partitioning: Vec<PartitionField>,
    pub properties: Properties,
    pub comment: Option<String>,
    pub location: Option<String>,
    pub query: Option<Query>,
    /// The table whose definition it starts from.
    pub like: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub temporary: bool,
    /// Names and comments. Empty for the query's own names.
    pub columns: Vec<(String, Option<String>)>,
    pub comment: Option<String>,
    pub properties: Properties,
    pub query: Query,
    /// The query as it was written.
    pub sql: String,
}

#[derive(Clone, Debug)]
pub struct CopyInto {
    pub table: Name,
    /// Strings or parameters.
    pub paths: Vec<Expr>,
    /// Names are in lower case.
    pub options: Properties,
}

#[derive(Clone, Debug)]
pub struct CopyTo {
    pub query: Query,
    pub path: Expr,
    /// Names are in lower case.
    pub options: Properties,
}

/// What a column definition says. What it leaves out is `None`.
#[derive(Clone, Debug)]
pub struct Column {
    /// Dotted for a field of a struct, in ALTER TABLE.
    pub name: Name,
    pub data_type: Option<Type>,
    pub nullable: Option<bool>,
    pub default: Option<Expr>,
    pub comment: Option<String>,
    pub place: Option<Place>,
}

#[derive(Clone, Debug)]
pub enum Place {
    First,
    After(String),
}

#[derive(Clone, Debug)]
pub enum Alteration {
    AddColumn { column: Column, if_not_exists: bool },
    DropColumn { name: Name, if_exists: bool },
    RenameColumn { from: Name, to: String },
    ModifyColumn(Column),
    SetProperties(Properties),
    UnsetProperties(Vec<String>),
    Layout(LayoutChange),
    SetRef(SetRef),
    DropRef { kind: RefKind, name: String, if_exists: bool },
}

/// CREATE, REPLACE or both, of a branch or a tag.
#[derive(Clone, Debug)]
pub struct SetRef {
    pub kind: RefKind,
    pub name: String,
    pub creates: bool,
    pub replaces: bool,
    pub if_not_exists: bool,
    /// `None` for the table's current snapshot.
    pub snapshot_id: Option<i64>,
    pub retention: RefRetention,
}

#[derive(Clone, Debug)]
pub enum Show {
    Catalogs,
    Databases(Option<String>),
    Tables(Option<Name>),
    Views(Option<Name>),
    Columns(Name),
    CreateTable(Name),
    Properties(Name),
    Functions,
    Variables,
    Processes,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub catalog: Option<String>,
    /// In lower case.
    pub procedure: String,
    /// Names are in lower case.
    pub arguments: Vec<(Option<String>, Argument)>,
}

#[derive(Clone, Debug)]
pub enum Argument {
    Value(Box<Expr>),
    Map(Properties),
    /// The table of an `ALTER TABLE … EXECUTE`.
    Table(Name),
    /// Its WHERE clause.
    Condition(Box<Expr>),
}
