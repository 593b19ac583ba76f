//! The table to load into: its name, and its columns if it exists.

use std::fmt::{self, Display};
use std::path::Path;

use arrow::datatypes::Schema;
use arrow_flight::sql::{CommandStatementIngest, TableDefinitionOptions, TableExistsOption, TableNotExistOption};
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::quote_name;
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

use crate::cli::client::Client;

/// One to three parts, the table's last.
pub struct TableName(Vec<String>);

impl TableName {
    pub fn parse(text: &str) -> Result<Self> {
        if Path::new(text).is_file() && text.contains(['.', '/']) {
            return Err(Error::invalid(format!(
                "{text} is a file. The table comes first: boathouse load TABLE FILE..."
            )));
        }
        let parts =
            Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut text| text.parse_multipart_identifier());
        match parts {
            Ok(parts) if parts.len() <= 3 => Ok(Self(parts.into_iter().map(|part| part.value).collect())),
            _ => Err(Error::invalid(format!(
                "'{text}' is no table name. Write [[CATALOG.]DATABASE.]TABLE, with letters, digits and underscores or in \
                 double quotes."
            ))),
        }
    }

    /// `None` if there is no such table.
    pub async fn schema(&self, client: &Client) -> Result<Option<Schema>> {
        let quoted: Vec<_> = self.0.iter().map(|part| quote_name(part)).collect();
        match client.describe(&format!("SELECT * FROM {}", quoted.join("."))).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub fn ingest_command(&self, creates: bool) -> CommandStatementIngest {
        let if_not_exist = if creates { TableNotExistOption::Create } else { TableNotExistOption::Fail };
        let options =
            TableDefinitionOptions { if_not_exist: if_not_exist.into(), if_exists: TableExistsOption::Append.into() };
        let mut parts = self.0.iter().rev().cloned();
        let (table, schema, catalog) = (parts.next().unwrap_or_default(), parts.next(), parts.next());
        CommandStatementIngest { table_definition_options: Some(options), table, schema, catalog, ..Default::default() }
    }
}

impl Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("."))
    }
}
