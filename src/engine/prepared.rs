//! A parsed statement, and what can be told of it without planning.

use boathouse_base::error::Result;
use boathouse_base::schema::Field;
use boathouse_sql::{self as sql, ChangeForm, Statement};
use boathouse_table::names_secret;

use crate::Role;
use crate::planning::opaque::Opaque;

/// A parsed statement, planned anew at each execution.
pub struct Prepared {
    pub(super) text: String,
    pub(super) statement: Opaque<Statement>,
    pub(super) parameter_count: usize,
    /// Whether the row-lineage columns are named. Otherwise they stay out of sight, of a NATURAL JOIN too.
    pub(super) names_row_lineage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatementKind {
    /// Returns rows and changes nothing: a query, SHOW, DESCRIBE or EXPLAIN.
    Query,
    /// Returns a count: DML and DDL.
    Update,
    /// Changes a table and returns rows: CALL, or EXPLAIN ANALYZE of a write. It must run exactly once.
    Procedure,
    /// SET, USE or SWITCH, which need a session that lasts. Returns the count 0.
    Session,
}

impl Prepared {
    pub(super) fn new(text: String) -> Result<Self> {
        let sql::Parsed { statement, parameter_count } = sql::parse(&text)?;
        let lower_case = text.to_ascii_lowercase();
        let names_row_lineage =
            [Field::row_id(), Field::last_updated_sequence()].iter().any(|field| lower_case.contains(&field.name));
        Ok(Self { text, statement: Opaque::new(statement), parameter_count, names_row_lineage })
    }

    pub fn kind(&self) -> StatementKind {
        match &*self.statement {
            Statement::Explain { analyze: true, statement } if !matches!(**statement, Statement::Query(_)) => {
                StatementKind::Procedure
            }
            Statement::Call(_) => StatementKind::Procedure,
            Statement::Query(_) | Statement::Explain { .. } | Statement::Show { .. } => StatementKind::Query,
            Statement::Use(_) | Statement::Switch(_) | Statement::Set { .. } => StatementKind::Session,
            _ => StatementKind::Update,
        }
    }

    /// The least that a session needs. Setting a location and registering a table ask for more when they run.
    pub(super) fn role(&self) -> Role {
        match (&*self.statement, self.kind()) {
            (Statement::CreateCatalog { .. } | Statement::DropCatalog { .. }, _) => Role::Admin,
            (Statement::RefreshTable(_), _) | (_, StatementKind::Query | StatementKind::Session) => Role::Reader,
            _ => Role::Writer,
        }
    }

    /// For logs and metrics: `select`, `insert`, `create_table`.
    pub fn label(&self) -> &'static str {
        match &*self.statement {
            Statement::Query(_) => "select",
            Statement::Explain { .. } => "explain",
            Statement::Insert(_) => "insert",
            Statement::ChangeRows(change) => match change.form {
                ChangeForm::Update { .. } => "update",
                ChangeForm::Delete { .. } => "delete",
                ChangeForm::Merge { .. } => "merge",
            },
            Statement::Truncate(_) => "truncate",
            Statement::CreateTable(_) => "create_table",
            Statement::AlterTable { .. } | Statement::RenameTable { .. } => "alter_table",
            Statement::DropTable { .. } => "drop_table",
            Statement::RefreshTable(_) => "refresh",
            Statement::CreateDatabase { .. } => "create_database",
            Statement::DropDatabase { .. } => "drop_database",
            Statement::CreateCatalog { .. } => "create_catalog",
            Statement::DropCatalog { .. } => "drop_catalog",
            Statement::Use(_) | Statement::Switch(_) => "use",
            Statement::Set { .. } => "set",
            Statement::Show { .. } => "show",
            Statement::Call(_) => "call",
        }
    }

    /// The text, unless it may hold a secret.
    pub fn loggable_text(&self) -> Option<&str> {
        let may_hold_secret = match &*self.statement {
            Statement::CreateCatalog { .. } => true,
            Statement::CreateTable(_) | Statement::AlterTable { .. } | Statement::Set { .. } => {
                names_secret(&self.text)
            }
            _ => false,
        };
        (!may_hold_secret).then_some(&self.text)
    }
}
