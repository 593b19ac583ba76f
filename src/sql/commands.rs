//! Tells the statements apart, and reads the short ones: EXPLAIN, SHOW, SET, KILL, CALL and BEGIN.

use boathouse_base::error::{Error, Result};
use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::{Argument, Call, Name, Show, Statement, synthesize};

impl Cursor {
    pub fn statement(&mut self) -> Result<Statement> {
        if !self.take("EXPLAIN") {
            return self.plain_statement();
        }
        let analyze = self.take("ANALYZE");
        match self.plain_statement()? {
            Statement::CreateTable(create) if create.query.is_none() => Err(not_explainable()),
            statement @ (Statement::Query(_)
            | Statement::Insert(_)
            | Statement::ChangeRows(_)
            | Statement::CreateTable(_)) => Ok(Statement::Explain { analyze, statement: Box::new(statement) }),
            _ => Err(not_explainable()),
        }
    }

    fn plain_statement(&mut self) -> Result<Statement> {
        let with = self.with_before_insert()?;
        if self.is_at_query() {
            return Ok(Statement::Query(Box::new(self.query()?)));
        }
        let word = match self.peek(0) {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_uppercase(),
            _ => String::new(),
        };
        let read: fn(&mut Self) -> Result<Statement> = match word.as_str() {
            "INSERT" => return self.insert(with),
            "UPDATE" => Self::update,
            "DELETE" => Self::delete,
            "MERGE" => Self::merge,
            "CREATE" => Self::create,
            "ALTER" => Self::alter,
            "DROP" => Self::drop_object,
            "SHOW" => Self::show,
            "SET" => Self::set,
            "CALL" => Self::call,
            "KILL" => |cursor| match cursor.take("QUERY") {
                true => Ok(Statement::KillQuery(Box::new(cursor.expr()?))),
                false => cursor.expected("QUERY and an id from SHOW PROCESSLIST"),
            },
            "TRUNCATE" => |cursor| cursor.table_name().map(Statement::Truncate),
            "REFRESH" => |cursor| cursor.table_name().map(Statement::RefreshTable),
            "DESCRIBE" | "DESC" => {
                |cursor| Ok(Statement::Show { what: Show::Columns(cursor.table_name()?), like: None })
            }
            "SWITCH" => |cursor| cursor.identifier().map(Statement::Switch),
            "USE" => Self::use_database,
            "RESET" => |cursor| Ok(Statement::Set { name: cursor.identifier()?, value: None }),
            "BEGIN" => Self::begin,
            "START" => {
                |cursor| if cursor.is_word(0, "TRANSACTION") { cursor.begin() } else { cursor.expected("TRANSACTION") }
            }
            "COMMIT" | "END" => |cursor| cursor.end_transaction(Statement::Commit),
            "ROLLBACK" | "ABORT" => |cursor| cursor.end_transaction(Statement::Rollback),
            "SAVEPOINT" | "RELEASE" => return Err(no_savepoints()),
            "COPY" => Self::copy,
            _ => return self.expected("a statement"),
        };
        self.advance();
        read(self)
    }

    fn begin(&mut self) -> Result<Statement> {
        self.take_any(&["TRANSACTION", "WORK"]);
        while self.take_any(&["ISOLATION LEVEL READ COMMITTED", "READ WRITE"]) {
            self.take_token(&Token::Comma);
        }
        let modes = ["SERIALIZABLE", "REPEATABLE READ", "READ UNCOMMITTED", "SNAPSHOT"];
        let modes = modes.map(|level| format!("ISOLATION LEVEL {level}")).into_iter().chain(["READ ONLY".into()]);
        match modes.into_iter().find(|mode| self.take(mode)) {
            Some(mode) => Err(Error::unsupported(format!(
                "{mode} is not supported. Transactions are READ COMMITTED and READ WRITE."
            ))),
            None => Ok(Statement::Begin),
        }
    }

    fn end_transaction(&mut self, statement: Statement) -> Result<Statement> {
        self.take_any(&["TRANSACTION", "WORK"]);
        if self.take("TO") {
            return Err(no_savepoints());
        }
        if self.take("AND CHAIN") {
            return Err(Error::unsupported("AND CHAIN is not supported. Run BEGIN again."));
        }
        self.take("AND NO CHAIN");
        Ok(statement)
    }

    /// `[TABLE | VIEW] name`
    fn table_name(&mut self) -> Result<Name> {
        _ = self.take("TABLE") || (matches!(self.peek(1), Token::Word(_)) && self.take("VIEW"));
        self.name()
    }

    fn use_database(&mut self) -> Result<Statement> {
        if matches!(self.peek(1), Token::Word(_)) {
            if self.take("CATALOG") {
                return self.identifier().map(Statement::Switch);
            }
            self.take_any(DATABASE);
        }
        self.name().map(Statement::Use)
    }

    fn show(&mut self) -> Result<Statement> {
        let what = if self.take("CATALOGS") {
            Show::Catalogs
        } else if self.take_any(&["DATABASES", "SCHEMAS", "NAMESPACES"]) {
            Show::Databases(self.take_any(&["FROM", "IN"]).then(|| self.identifier()).transpose()?)
        } else if self.take("TABLES") {
            Show::Tables(self.take_any(&["FROM", "IN"]).then(|| self.name()).transpose()?)
        } else if self.take("VIEWS") {
            Show::Views(self.take_any(&["FROM", "IN"]).then(|| self.name()).transpose()?)
        } else if self.take_any(&["COLUMNS FROM", "COLUMNS IN"]) {
            Show::Columns(self.name()?)
        } else if self.take_any(&["CREATE TABLE", "CREATE VIEW"]) {
            return Ok(Statement::Show { what: Show::CreateTable(self.name()?), like: None });
        } else if self.take("TBLPROPERTIES") {
            Show::Properties(self.name()?)
        } else if self.take("FUNCTIONS") {
            Show::Functions
        } else if self.take_any(&["PROCESSLIST", "FULL PROCESSLIST"]) {
            return Ok(Statement::Show { what: Show::Processes, like: None });
        } else if self.take("VARIABLES") {
            Show::Variables
        } else {
            return self.expected(
                "CATALOGS, DATABASES, TABLES, VIEWS, COLUMNS FROM, CREATE TABLE, CREATE VIEW, TBLPROPERTIES, FUNCTIONS, \
                 PROCESSLIST or VARIABLES",
            );
        };
        Ok(Statement::Show { what, like: self.after("LIKE", Self::string)? })
    }

    fn set(&mut self) -> Result<Statement> {
        self.take("SESSION");
        let is_zone = self.take_any(&["TIME ZONE", "TIMEZONE"]);
        let name = if is_zone { "time_zone".into() } else { self.name()?.to_string() };
        if !(self.take_token(&Token::Eq) || self.take("TO") || is_zone) {
            return self.expected("'='");
        }
        let value = if self.take("DEFAULT") { None } else { Some(self.text()?) };
        Ok(Statement::Set { name, value })
    }

    fn call(&mut self) -> Result<Statement> {
        let name = self.name()?;
        let is_system = |space: &str| ["sys", "system"].iter().any(|known| space.eq_ignore_ascii_case(known));
        let catalog = match name.0.as_slice() {
            [_] => None,
            [space, _] if is_system(space) => None,
            [catalog, space, _] if is_system(space) => Some(catalog.clone()),
            _ => return Err(Error::not_found(format!("unknown procedure {name}. Procedures are under sys."))),
        };
        let arguments = self.list(Self::argument)?;
        Ok(Statement::Call(Call { catalog, procedure: name.last().to_ascii_lowercase(), arguments }))
    }

    fn argument(&mut self) -> Result<(Option<String>, Argument)> {
        let mut name = None;
        if *self.peek(1) == Token::RArrow {
            name = Some(self.identifier()?.to_ascii_lowercase());
            self.advance();
        }
        let value = if *self.peek(1) == Token::LParen && self.take("MAP") {
            Argument::Map(self.pairs(&Token::Comma)?)
        } else {
            Argument::Value(Box::new(match self.expr()? {
                Expr::Identifier(word) if word.quote_style == Some('"') => synthesize::text(&word.value),
                other => other,
            }))
        };
        Ok((name, value))
    }

    /// What follows `ALTER TABLE t EXECUTE`.
    pub fn execute(&mut self, table: Name) -> Result<Statement> {
        let procedure = self.identifier()?.to_ascii_lowercase();
        let given = if *self.peek(0) == Token::LParen { self.properties()? } else { Default::default() };
        let mut arguments = vec![(Some("table".into()), Argument::Table(table))];
        if procedure == "rewrite_data_files" {
            arguments.push((Some("options".into()), Argument::Map(given)));
        } else {
            let text = |value: String| Argument::Value(Box::new(synthesize::text(&value)));
            arguments.extend(given.into_iter().map(|(name, value)| (Some(name.to_ascii_lowercase()), text(value))));
        }
        if let Some(condition) = self.after("WHERE", Self::expr)? {
            arguments.push((Some("where".into()), Argument::Condition(Box::new(condition))));
        }
        Ok(Statement::Call(Call { catalog: None, procedure, arguments }))
    }
}

pub(super) const DATABASE: &[&str] = &["DATABASE", "SCHEMA", "NAMESPACE"];

fn no_savepoints() -> Error {
    Error::unsupported(
        "SAVEPOINT is not supported. A statement that fails changes nothing, and its transaction goes on.",
    )
}

fn not_explainable() -> Error {
    Error::unsupported("EXPLAIN takes a query, INSERT, UPDATE, DELETE, MERGE or CREATE TABLE … AS")
}
