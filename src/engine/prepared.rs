//! A parsed statement, and what can be told of it without planning.

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_base::schema::Field;
use boathouse_base::status::shorten;
use boathouse_sql::script::without_literals;
use boathouse_sql::{self as sql, ChangeForm, Statement};
use boathouse_table::names_secret;

use crate::planning::opaque::Opaque;
use crate::{Process, Role};

const MAX_SHOWN_BYTES: usize = 16 << 10;

/// A parsed statement, planned anew at each execution.
pub struct Prepared {
    text: Arc<str>,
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
    /// BEGIN, COMMIT or ROLLBACK, which need one too, unless a driver has opened the transaction.
    Transaction,
}

impl Prepared {
    /// Parses the statement that `process` is to run, which blocks.
    pub(super) fn for_process(process: &Arc<Process>, text: Arc<str>) -> Result<Self> {
        let statement = Self::new(text)?;
        process.show_as(statement.shown_text());
        // However short the timeout, a session can still set another.
        if statement.kind() != StatementKind::Session {
            process.start_timer();
        }
        Ok(statement)
    }

    fn new(text: Arc<str>) -> Result<Self> {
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
            Statement::Begin | Statement::Commit | Statement::Rollback => StatementKind::Transaction,
            _ => StatementKind::Update,
        }
    }

    /// The least that a session needs in some database. Setting a location and registering a table ask for more when they run.
    pub(super) fn role(&self) -> Role {
        match (&*self.statement, self.kind()) {
            (Statement::CreateCatalog { .. } | Statement::DropCatalog { .. }, _) => Role::Admin,
            (Statement::RefreshTable(_) | Statement::KillQuery(_), _)
            | (_, StatementKind::Query | StatementKind::Session | StatementKind::Transaction) => Role::Reader,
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
            Statement::CreateView(_) => "create_view",
            Statement::RenameView { .. } => "alter_view",
            Statement::DropView { .. } => "drop_view",
            Statement::CopyInto(_) | Statement::CopyTo(_) => "copy",
            Statement::RefreshTable(_) => "refresh",
            Statement::CreateDatabase { .. } => "create_database",
            Statement::DropDatabase { .. } => "drop_database",
            Statement::CreateCatalog { .. } => "create_catalog",
            Statement::DropCatalog { .. } => "drop_catalog",
            Statement::Use(_) | Statement::Switch(_) => "use",
            Statement::Set { .. } => "set",
            Statement::Show { .. } => "show",
            Statement::Call(_) => "call",
            Statement::Begin => "begin",
            Statement::Commit => "commit",
            Statement::Rollback => "rollback",
            Statement::KillQuery(_) => "kill",
        }
    }

    /// The text with no value in it.
    pub fn masked_text(&self, max_bytes: usize) -> String {
        let masked = without_literals(&self.text, max_bytes);
        match self.explained() {
            Statement::Query(_) | Statement::Insert(_) | Statement::ChangeRows(_) => masked,
            Statement::Set { name, .. } => format!("SET {name} ..."),
            // A property's value may be a bare word.
            _ => masked.split_once(['(', '=']).map_or(masked.clone(), |(head, _)| format!("{} ...", head.trim_end())),
        }
    }

    /// The text, unless it may hold a secret.
    pub fn text_without_secrets(&self) -> Option<&str> {
        let may_hold_secret = match self.explained() {
            Statement::CreateCatalog { .. } => true,
            Statement::CreateTable(_) | Statement::AlterTable { .. } | Statement::Set { .. } => {
                names_secret(&self.text)
            }
            _ => false,
        };
        (!may_hold_secret).then_some(&self.text)
    }

    /// For SHOW PROCESSLIST.
    fn shown_text(&self) -> String {
        let text = self.text_without_secrets().map(|text| shorten(text, MAX_SHOWN_BYTES).into());
        text.unwrap_or_else(|| self.masked_text(MAX_SHOWN_BYTES))
    }

    /// The statement itself, or the one after EXPLAIN.
    pub(super) fn explained(&self) -> &Statement {
        match &*self.statement {
            Statement::Explain { statement, .. } => statement,
            other => other,
        }
    }
}
