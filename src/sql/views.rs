//! Reads the statements on views.

use boathouse_base::error::{Error, Result};
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::{CreateView, Statement};

impl Cursor {
    /// What follows `CREATE … VIEW`.
    pub fn create_view(&mut self, or_replace: bool, temporary: bool) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(or_replace)?;
        let name = self.name()?;
        let mut columns = Vec::new();
        if *self.peek(0) == Token::LParen {
            columns = self.list(|cursor| Ok((cursor.identifier()?, cursor.after("COMMENT", Self::string)?)))?;
        }
        let comment = self.after("COMMENT", Self::string)?;
        let properties = self.after("TBLPROPERTIES", Self::properties)?.unwrap_or_default();
        self.require("AS")?;
        if self.parameter_count > 0 {
            return Err(Error::invalid("a view cannot have parameters"));
        }
        let (query, sql) = self.with_text(Self::query)?;
        let view = CreateView { name, or_replace, if_not_exists, temporary, columns, comment, properties, query, sql };
        Ok(Statement::CreateView(Box::new(view)))
    }

    /// What follows `ALTER VIEW`.
    pub fn alter_view(&mut self) -> Result<Statement> {
        let from = self.name()?;
        if !self.take("RENAME TO") {
            return self.expected("RENAME TO. CREATE OR REPLACE VIEW makes any other change");
        }
        Ok(Statement::RenameView { from, to: self.name()? })
    }

    /// What follows `DROP VIEW`.
    pub fn drop_view(&mut self) -> Result<Statement> {
        let if_exists = self.take("IF EXISTS");
        Ok(Statement::DropView { view: self.name()?, if_exists })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_keeps_the_text_of_its_query() {
        for query in ["SELECT 'é'  AS a -- why\r\n  FROM t", "(SELECT 1_000)", "SELECT * FROM t VERSION AS OF 1"] {
            let text = format!("\u{feff}/* ø */ CREATE VIEW\n v AS {query} ; -- done");
            let Statement::CreateView(view) = crate::parse(&text).unwrap().statement else { unreachable!() };
            assert_eq!(view.sql, query);
        }
    }
}
