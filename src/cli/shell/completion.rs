//! Completes keywords, and the names of tables and their columns.

use std::collections::BTreeSet;
use std::time::Duration;

use arrow::array::AsArray;
use boathouse_base::error::Result;
use boathouse_base::schema::quote_name;
use futures::TryStreamExt;
use rustyline::completion::Completer;

use crate::cli::client::Client;

/// Names are fetched at each Tab, so they are never stale. A slow catalog must not freeze the keyboard.
const FETCH_TIMEOUT: Duration = Duration::from_secs(2);
const BEFORE_A_TABLE: [&str; 7] = ["FROM", "JOIN", "INTO", "UPDATE", "TABLE", "DESCRIBE", "USING"];
const KEYWORDS: &str = "ALTER BETWEEN BIGINT BOOLEAN CALL CAST CATALOG CATALOGS COLUMN CREATE DATABASE DATABASES DECIMAL \
    DEFAULT DELETE DESCRIBE DISTINCT DOUBLE DROP EXISTS EXPLAIN FROM GROUP HAVING INSERT INTO JOIN LATERAL LIMIT MATCHED \
    MERGE ORDER OVERWRITE PARTITION PARTITIONED PRIMARY SELECT SHOW STRING SWITCH TABLE TABLES TBLPROPERTIES TEMPORARY \
    TIMESTAMP TRUNCATE UNION UPDATE USING VALUES VARIABLES VARIANT WHERE";

pub struct Completion {
    pub client: Client,
    /// What was typed of this statement before the current line.
    pub earlier_lines: String,
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..cursor].trim_end_matches(is_name_part).len();
        let typed = &line[start..cursor];
        let before = format!("{}{}", self.earlier_lines, &line[..start]);
        let wants_table =
            before.split_whitespace().next_back().is_some_and(|word| precedes_table(word) || word == "\\d");
        let fetch = async {
            let statement = format!("{before}{}", &line[cursor..]);
            if wants_table {
                self.table_names(typed).await.unwrap_or_default()
            } else {
                self.column_names(&statement).await
            }
        };
        let fetch = async { tokio::time::timeout(FETCH_TIMEOUT, fetch).await.unwrap_or_default() };
        let mut names = tokio::runtime::Handle::current().block_on(fetch);
        if !wants_table && !typed.is_empty() {
            let in_typed_case = if typed.contains(char::is_uppercase) { str::to_owned } else { str::to_lowercase };
            names.extend(KEYWORDS.split_whitespace().map(in_typed_case));
        }
        let typed = typed.to_lowercase();
        names.retain(|name| {
            name.replace('"', "").to_lowercase().starts_with(&typed) && !name.contains(char::is_control)
        });
        Ok((start, names.into_iter().collect()))
    }
}

impl Completion {
    /// Bare names; and qualified ones, once the user has begun to type something.
    async fn table_names(&self, typed: &str) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        let mut tables = self.client.tables().await?.batches;
        while let Some(batch) = tables.try_next().await? {
            let parts: Vec<_> = batch.columns().iter().take(3).filter_map(|part| part.as_string_opt::<i32>()).collect();
            for row in 0..batch.num_rows() {
                let parts: Vec<_> = parts.iter().map(|part| quote_if_needed(part.value(row))).collect();
                let first_kept = if typed.is_empty() { parts.len().saturating_sub(1) } else { 0 };
                names.extend((first_kept..parts.len()).map(|from| parts[from..].join(".")));
            }
        }
        Ok(names)
    }

    /// The columns of the tables that `statement` mentions.
    async fn column_names(&self, statement: &str) -> BTreeSet<String> {
        let words: Vec<_> =
            statement.split(|character| !is_name_part(character)).filter(|word| !word.is_empty()).collect();
        let mut names = BTreeSet::new();
        for pair in words.windows(2).filter(|pair| precedes_table(pair[0])) {
            if let Ok(schema) = self.client.describe(&format!("SELECT * FROM {}", pair[1])).await {
                names.extend(schema.fields().iter().map(|field| quote_if_needed(field.name())));
            }
        }
        names
    }
}

fn is_name_part(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.' | '$')
}

fn precedes_table(word: &str) -> bool {
    BEFORE_A_TABLE.iter().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

fn quote_if_needed(name: &str) -> String {
    let is_plain = name.chars().all(|character| character.is_alphanumeric() || character == '_');
    if is_plain && !name.starts_with(char::is_numeric) { name.into() } else { quote_name(name) }
}

impl rustyline::Helper for Completion {}
impl rustyline::highlight::Highlighter for Completion {}
impl rustyline::validate::Validator for Completion {}
impl rustyline::hint::Hinter for Completion {
    type Hint = String;
}
