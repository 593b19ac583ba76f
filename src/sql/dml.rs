//! Reads INSERT, UPDATE, DELETE and MERGE.

use boathouse_base::error::{Error, Result};
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{Query, SetExpr, TableWithJoins, With};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Word};

use crate::cursor::Cursor;
use crate::{ChangeForm, ChangeRows, Insert, Matching, MergeAction, MergeClause, SetColumn, Statement};

impl Cursor {
    /// Reads the CTEs of `WITH … INSERT`, and nothing of any other statement.
    pub fn with_before_insert(&mut self) -> Result<Option<With>> {
        if !self.is_word(0, "WITH") {
            return Ok(None);
        }
        let mut depth = 0;
        for token in self.upcoming() {
            match token {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::EOF => return Ok(None),
                _ if depth != 0 => {}
                Token::Word(Word { keyword: Keyword::SELECT | Keyword::VALUES, .. }) => return Ok(None),
                Token::Word(Word { keyword: Keyword::INSERT, .. }) => break,
                _ => {}
            }
        }
        self.advance();
        let recursive = self.take("RECURSIVE");
        let cte_tables = self.separated(|cursor| cursor.read(Parser::parse_cte))?;
        if !self.is_word(0, "INSERT") {
            return self.expected("INSERT");
        }
        Ok(Some(With { with_token: AttachedToken::empty(), recursive, cte_tables }))
    }

    pub fn insert(&mut self, with: Option<With>) -> Result<Statement> {
        self.require("INSERT")?;
        let overwrite = self.take("OVERWRITE");
        if !self.take("INTO") && !overwrite {
            return self.expected("INTO or OVERWRITE");
        }
        self.take("TABLE");
        let table = self.name()?;
        let mut columns = self.insert_columns()?;
        let partition = self.after("PARTITION", |cursor| {
            cursor.list(|cursor| {
                let column = cursor.identifier()?;
                Ok((column, cursor.take_token(&Token::Eq).then(|| cursor.expr()).transpose()?))
            })
        })?;
        if columns.is_empty() {
            columns = self.insert_columns()?;
        }
        if !self.is_at_query() {
            return self.expected("VALUES or SELECT");
        }
        let mut source = self.query()?;
        if with.is_some() {
            source = Query { with, ..crate::synthesize::query(SetExpr::Query(Box::new(source))) };
        }
        let partition = partition.unwrap_or_default();
        Ok(Statement::Insert(Box::new(Insert { table, overwrite, partition, columns, source })))
    }

    fn insert_columns(&mut self) -> Result<Vec<String>> {
        if *self.peek(0) == Token::LParen && !self.is_at_query() { self.list(Self::identifier) } else { Ok(Vec::new()) }
    }

    pub fn update(&mut self) -> Result<Statement> {
        self.change_rows(|cursor| {
            cursor.require("SET")?;
            let set = cursor.separated(Self::set_column)?;
            Ok(ChangeForm::Update { set, from: cursor.tables("FROM")?, filter: cursor.after("WHERE", Self::expr)? })
        })
    }

    pub fn delete(&mut self) -> Result<Statement> {
        self.require("FROM")?;
        self.change_rows(|cursor| {
            Ok(ChangeForm::Delete { using: cursor.tables("USING")?, filter: cursor.after("WHERE", Self::expr)? })
        })
    }

    pub fn merge(&mut self) -> Result<Statement> {
        self.take("INTO");
        self.change_rows(|cursor| {
            cursor.require("USING")?;
            let source = Box::new(cursor.read(Parser::parse_table_factor)?);
            cursor.require("ON")?;
            let on = cursor.expr()?;
            let mut clauses: Vec<MergeClause> = Vec::new();
            while clauses.is_empty() || cursor.is_word(0, "WHEN") {
                let clause = cursor.merge_clause()?;
                if clauses.iter().any(|earlier| earlier.when == clause.when && earlier.condition.is_none()) {
                    return Err(Error::invalid(
                        "a MERGE clause can never apply, because one of its kind before it has no condition",
                    ));
                }
                clauses.push(clause);
            }
            Ok(ChangeForm::Merge { source, on, clauses })
        })
    }

    fn change_rows(&mut self, form: impl FnOnce(&mut Self) -> Result<ChangeForm>) -> Result<Statement> {
        let table = self.name()?;
        // Without AS, a misspelled WHERE at the end would pass for an alias. It still fails, on what follows it.
        let has_alias =
            self.take("AS") || matches!(self.peek(0), Token::Word(_)) && !self.is_any(0, &["SET", "USING", "WHERE"]);
        let alias = has_alias.then(|| self.identifier()).transpose()?;
        Ok(Statement::ChangeRows(Box::new(ChangeRows { table, alias, form: form(self)? })))
    }

    fn tables(&mut self, word: &str) -> Result<Vec<TableWithJoins>> {
        let tables =
            self.after(word, |cursor| cursor.separated(|cursor| cursor.read(Parser::parse_table_and_joins)))?;
        Ok(tables.unwrap_or_default())
    }

    fn set_column(&mut self) -> Result<SetColumn> {
        let column = self.name()?;
        self.require_token(&Token::Eq)?;
        Ok(SetColumn { column, value: self.expr()? })
    }

    fn merge_clause(&mut self) -> Result<MergeClause> {
        self.require("WHEN")?;
        let when = if self.take("MATCHED") {
            Matching::Matched
        } else if self.take("NOT MATCHED BY SOURCE") {
            Matching::NotMatchedBySource
        } else if self.take_any(&["NOT MATCHED BY TARGET", "NOT MATCHED"]) {
            Matching::NotMatched
        } else {
            return self.expected("MATCHED or NOT MATCHED");
        };
        let condition = self.after("AND", Self::expr)?;
        self.require("THEN")?;
        let action = if when == Matching::NotMatched {
            self.merge_insert()?
        } else if self.take("DELETE") {
            MergeAction::Delete
        } else if !self.take("UPDATE SET") {
            return self.expected("UPDATE SET or DELETE");
        } else if when == Matching::Matched && self.take_token(&Token::Mul) {
            MergeAction::UpdateAll
        } else {
            MergeAction::Update(self.separated(Self::set_column)?)
        };
        Ok(MergeClause { when, condition, action })
    }

    fn merge_insert(&mut self) -> Result<MergeAction> {
        self.require("INSERT")?;
        if self.take_token(&Token::Mul) {
            return Ok(MergeAction::InsertAll);
        }
        let columns = if *self.peek(0) == Token::LParen { self.list(Self::name)? } else { Vec::new() };
        self.require("VALUES")?;
        Ok(MergeAction::Insert { columns, values: self.list(Self::expr)? })
    }
}
