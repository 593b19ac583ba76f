//! Reads CREATE, ALTER and DROP.

use boathouse_base::definition::{PartitionField, Transform};
use boathouse_base::error::{Error, Result};
use sqlparser::ast::{Expr, Value};
use sqlparser::tokenizer::Token;

use crate::commands::DATABASE;
use crate::cursor::Cursor;
use crate::{Alteration, Column, CreateTable, Name, Place, Statement};

const PROPERTIES: &[&str] = &["TBLPROPERTIES", "PROPERTIES", "OPTIONS"];

impl Cursor {
    pub fn create(&mut self) -> Result<Statement> {
        if self.take_any(DATABASE) {
            let if_not_exists = self.take("IF NOT EXISTS");
            return Ok(Statement::CreateDatabase { name: self.name()?, if_not_exists });
        }
        if self.take("CATALOG") {
            self.holds_secrets = true;
            let if_not_exists = self.take("IF NOT EXISTS");
            let name = self.identifier()?;
            if !self.take("WITH") {
                self.require("PROPERTIES")?;
            }
            return Ok(Statement::CreateCatalog { name, if_not_exists, keys: self.properties()? });
        }
        let or_replace = self.take("OR REPLACE");
        let temporary = self.take_any(&["TEMPORARY", "TEMP"]);
        if self.take("EXTERNAL") {
            return Err(Error::unsupported(
                "CREATE EXTERNAL TABLE is not supported. Create a view on read_parquet, read_csv or read_json.",
            ));
        }
        if self.take("VIEW") {
            return self.create_view(or_replace, temporary);
        }
        if self.is_any(0, &["MATERIALIZED", "INDEX", "FUNCTION"]) {
            return Err(Error::unsupported(format!("CREATE {} is not supported", self.peek(0))));
        }
        self.require("TABLE")?;
        let if_not_exists = self.if_not_exists(or_replace)?;
        let mut create = CreateTable {
            name: self.name()?,
            or_replace,
            if_not_exists,
            temporary,
            columns: Vec::new(),
            primary_key: Vec::new(),
            format: None,
            partitioning: Vec::new(),
            properties: Default::default(),
            comment: None,
            location: None,
            query: None,
            like: None,
        };
        if self.take("LIKE") {
            create.like = Some(self.name()?);
        } else if *self.peek(0) == Token::LParen && self.is_word(1, "LIKE") && self.is_name_in_parentheses() {
            self.advance();
            self.advance();
            create.like = Some(self.name()?);
            self.require_token(&Token::RParen)?;
        } else if *self.peek(0) == Token::LParen && !self.is_at_query() {
            self.list(|cursor| cursor.table_element(&mut create))?;
        }
        while self.table_clause(&mut create)? {}
        if create.like.is_some() {
            return Ok(Statement::CreateTable(Box::new(create)));
        }
        if self.take("AS") || self.is_at_query() {
            create.query = Some(self.query()?);
        } else if create.columns.is_empty() {
            return self.expected("columns or AS SELECT");
        }
        Ok(Statement::CreateTable(Box::new(create)))
    }

    /// Tells `(LIKE t)` from a first column that is called `like`.
    fn is_name_in_parentheses(&self) -> bool {
        let is_type = matches!(self.peek(2), Token::Word(word) if crate::parse_type(&word.to_string()).is_ok());
        *self.peek(3) == Token::Period || (*self.peek(3) == Token::RParen && !is_type)
    }

    fn table_element(&mut self, create: &mut CreateTable) -> Result<()> {
        let key = if self.take("PRIMARY KEY") {
            self.list(Self::identifier)?
        } else {
            let name = self.identifier()?;
            let mut column = self.typed_column(Name(vec![name.clone()]))?;
            let is_key = self.take("PRIMARY KEY");
            self.column_options(&mut column)?;
            if column.place.is_some() {
                return Err(Error::invalid("FIRST and AFTER belong in ALTER TABLE"));
            }
            create.columns.push(column);
            if !is_key {
                return Ok(());
            }
            vec![name]
        };
        self.take("NOT ENFORCED");
        if key.is_empty() || !create.primary_key.is_empty() {
            return Err(Error::invalid("a table has one primary key, of one or more columns: PRIMARY KEY (a, b)"));
        }
        create.primary_key = key;
        Ok(())
    }

    /// Reads one clause after the columns, if there is one.
    fn table_clause(&mut self, create: &mut CreateTable) -> Result<bool> {
        if create.format.is_none() && self.take_any(&["USING", "ENGINE"]) {
            self.take_token(&Token::Eq);
            create.format = Some(self.text()?);
        } else if create.partitioning.is_empty() && self.take_any(&["PARTITIONED BY", "PARTITION BY"]) {
            self.take("LIST");
            create.partitioning = self.list(|cursor| cursor.partition_field(&mut create.columns))?;
            if *self.peek(0) == Token::LParen && *self.peek(1) == Token::RParen {
                self.list(Self::identifier)?;
            }
        } else if self.take_any(PROPERTIES) || *self.peek(1) == Token::LParen && self.take("WITH") {
            create.properties.extend(self.properties()?);
        } else if create.comment.is_none() && self.take("COMMENT") {
            create.comment = Some(self.string()?);
        } else if create.location.is_none() && self.take("LOCATION") {
            create.location = Some(self.string()?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn partition_field(&mut self, columns: &mut Vec<Column>) -> Result<PartitionField> {
        let name = self.name()?;
        if *self.peek(0) != Token::LParen {
            // Hive and Spark also declare a column here.
            if matches!(self.peek(0), Token::Word(_)) {
                columns.push(self.typed_column(name.clone())?);
            }
            return Ok(PartitionField { column: name.to_string(), transform: Transform::Identity });
        }
        self.transform_call(&name, "partition")
    }

    fn typed_column(&mut self, name: Name) -> Result<Column> {
        let mut column = Column { data_type: Some(self.data_type()?), ..unchanged(name) };
        self.column_options(&mut column)?;
        Ok(column)
    }

    fn column_options(&mut self, column: &mut Column) -> Result<()> {
        loop {
            if self.take_any(&["NOT NULL", "SET NOT NULL"]) {
                column.nullable = Some(false);
            } else if self.take_any(&["NULL", "DROP NOT NULL"]) {
                column.nullable = Some(true);
            } else if self.take_any(&["DEFAULT", "SET DEFAULT"]) {
                // A whole expression would take a following NOT NULL for its own.
                column.default = Some(self.read(|parser| parser.parse_subexpr(ABOVE_COMPARISONS))?);
            } else if self.take("DROP DEFAULT") {
                column.default = Some(Expr::value(Value::Null));
            } else if self.take("COMMENT") {
                column.comment = Some(self.string()?);
            } else if self.take("FIRST") {
                column.place = Some(Place::First);
            } else if self.take("AFTER") {
                column.place = Some(Place::After(self.identifier()?));
            } else {
                return Ok(());
            }
        }
    }

    pub fn alter(&mut self) -> Result<Statement> {
        if self.take("VIEW") {
            return self.alter_view();
        }
        self.require("TABLE")?;
        let table = self.name()?;
        if self.take("EXECUTE") {
            return self.execute(table);
        }
        if self.take("RENAME TO") {
            return Ok(Statement::RenameTable { from: table, to: self.name()? });
        }
        let changes = self.separated(Self::alterations)?.into_iter().flatten().collect();
        Ok(Statement::AlterTable { table, changes })
    }

    fn alterations(&mut self) -> Result<Vec<Alteration>> {
        if let Some(change) = self.layout_change()? {
            return Ok(vec![Alteration::Layout(change)]);
        }
        if let Some(change) = self.ref_change()? {
            return Ok(vec![change]);
        }
        if self.is_any(0, &["ADD", "DROP", "REPLACE"]) && self.is_any(1, &["PARTITION", "PRIMARY", "CONSTRAINT"]) {
            return Err(Error::unsupported(
                "ALTER TABLE cannot change single partitions, the primary key or constraints. \
                 To change the partitioning, use ADD, DROP or REPLACE PARTITION FIELD.",
            ));
        }
        if self.take_any(&["ADD COLUMNS", "ADD COLUMN", "ADD"]) {
            let if_not_exists = self.take("IF NOT EXISTS");
            return self.one_or_list(|cursor| {
                let name = cursor.name()?;
                Ok(Alteration::AddColumn { column: cursor.typed_column(name)?, if_not_exists })
            });
        }
        if self.take_any(&["DROP COLUMNS", "DROP COLUMN", "DROP"]) {
            let if_exists = self.take("IF EXISTS");
            return self.one_or_list(|cursor| Ok(Alteration::DropColumn { name: cursor.name()?, if_exists }));
        }
        let change = if self.take("RENAME COLUMN") {
            let from = self.name()?;
            self.take("TO");
            Alteration::RenameColumn { from, to: self.identifier()? }
        } else if self.take_any(&["MODIFY COLUMN", "MODIFY"]) {
            let name = self.name()?;
            Alteration::ModifyColumn(self.typed_column(name)?)
        } else if self.take_any(&["ALTER COLUMN", "ALTER"]) {
            Alteration::ModifyColumn(self.altered_column()?)
        } else if self.take("SET") {
            self.take_any(PROPERTIES);
            Alteration::SetProperties(self.properties()?)
        } else if self.take_any(&["UNSET", "RESET"]) {
            self.take_any(PROPERTIES);
            self.take("IF EXISTS");
            Alteration::UnsetProperties(self.list(Self::text)?)
        } else {
            return self.expected(
                "ADD, DROP, RENAME COLUMN, RENAME TO, MODIFY, ALTER, SET, UNSET, WRITE, CREATE, REPLACE or EXECUTE",
            );
        };
        Ok(vec![change])
    }

    fn altered_column(&mut self) -> Result<Column> {
        let name = self.name()?;
        if self.take_any(&["TYPE", "SET DATA TYPE"]) {
            return self.typed_column(name);
        }
        if !self.is_any(0, &["SET", "DROP", "COMMENT", "FIRST", "AFTER"]) {
            return self.expected("TYPE, SET, DROP, COMMENT, FIRST or AFTER");
        }
        let mut column = unchanged(name);
        self.column_options(&mut column)?;
        Ok(column)
    }

    fn one_or_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if *self.peek(0) == Token::LParen { self.list(item) } else { Ok(vec![item(self)?]) }
    }

    pub fn drop_object(&mut self) -> Result<Statement> {
        if self.take("TABLE") {
            let if_exists = self.take("IF EXISTS");
            Ok(Statement::DropTable { table: self.name()?, if_exists, purge: self.take("PURGE") })
        } else if self.take("VIEW") {
            self.drop_view()
        } else if self.take_any(DATABASE) {
            let if_exists = self.take("IF EXISTS");
            let name = self.name()?;
            Ok(Statement::DropDatabase { name, if_exists, cascade: !self.take("RESTRICT") && self.take("CASCADE") })
        } else if self.take("CATALOG") {
            let if_exists = self.take("IF EXISTS");
            Ok(Statement::DropCatalog { name: self.identifier()?, if_exists })
        } else {
            self.expected("TABLE, VIEW, DATABASE or CATALOG")
        }
    }
}

/// sqlparser's precedence of `=` and BETWEEN.
const ABOVE_COMPARISONS: u8 = 20;

fn unchanged(name: Name) -> Column {
    Column { name, data_type: None, nullable: None, default: None, comment: None, place: None }
}
