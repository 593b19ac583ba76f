//! Reads partition transforms, and the clauses of ALTER TABLE that change the partitioning or the sort order.

use boathouse_base::definition::{LayoutChange, PartitionField, SortField, Transform};
use boathouse_base::error::{Error, Result};
use sqlparser::tokenizer::Token;

use crate::Name;
use crate::cursor::Cursor;

impl Cursor {
    /// Reads such a clause, if one comes next.
    pub fn layout_change(&mut self) -> Result<Option<LayoutChange>> {
        let field = |cursor: &mut Self| cursor.transformed_column("partition").map(Some);
        let (drop, add) = if self.take("ADD PARTITION FIELD") {
            (None, field(self)?)
        } else if self.take("DROP PARTITION FIELD") {
            (field(self)?, None)
        } else if self.take("REPLACE PARTITION FIELD") {
            let old = field(self)?;
            self.require("WITH")?;
            (old, field(self)?)
        } else {
            return self.after("WRITE", Self::sort_order);
        };
        let name = if add.is_some() { self.after("AS", Self::identifier)? } else { None };
        Ok(Some(LayoutChange::Partitioning { drop, add, name }))
    }

    fn sort_order(&mut self) -> Result<LayoutChange> {
        self.refuse_distribution()?;
        let (mut fields, mut is_local) = (Vec::new(), false);
        if !self.take("UNORDERED") {
            is_local = self.take("LOCALLY");
            self.require("ORDERED BY")?;
            let is_enclosed = self.take_token(&Token::LParen);
            fields = self.separated(Self::sort_field)?;
            if is_enclosed {
                self.require_token(&Token::RParen)?;
            }
        }
        self.refuse_distribution()?;
        Ok(LayoutChange::SortOrder { fields, is_local })
    }

    fn refuse_distribution(&self) -> Result<()> {
        if self.is_word(0, "DISTRIBUTED") {
            return Err(Error::unsupported(
                "WRITE DISTRIBUTED BY PARTITION is not supported, since each worker writes its own rows. For other \
                 engines, set the table property 'write.distribution-mode' to 'hash'.",
            ));
        }
        Ok(())
    }

    /// NULL sorts as the smallest value, as in Spark.
    fn sort_field(&mut self) -> Result<SortField> {
        let value = self.transformed_column("order")?;
        let descending = !self.take("ASC") && self.take("DESC");
        let nulls_first = self.take("NULLS FIRST") || (!self.take("NULLS LAST") && !descending);
        Ok(SortField { value, descending, nulls_first })
    }

    fn transformed_column(&mut self, verb: &str) -> Result<PartitionField> {
        let name = self.name()?;
        match self.peek(0) {
            Token::LParen => self.transform_call(&name, verb),
            _ => Ok(PartitionField { column: name.to_string(), transform: Transform::Identity }),
        }
    }

    /// Reads the arguments of the transform `name`. An error says that one cannot `verb` by it.
    pub fn transform_call(&mut self, name: &Name, verb: &str) -> Result<PartitionField> {
        let (mut sources, mut sizes) = (Vec::new(), Vec::new());
        self.list(|cursor| {
            match cursor.peek(0) {
                Token::Number(..) => sizes.push(cursor.text()?.parse::<i32>().map_or(0, i32::unsigned_abs)),
                _ => sources.push(cursor.name()?.to_string()),
            }
            Ok(())
        })?;
        let transform = match (name.to_string().to_ascii_lowercase().as_str(), sizes.as_slice()) {
            ("identity", []) => Some(Transform::Identity),
            ("year" | "years", []) => Some(Transform::Year),
            ("month" | "months", []) => Some(Transform::Month),
            ("day" | "days" | "date", []) => Some(Transform::Day),
            ("hour" | "hours", []) => Some(Transform::Hour),
            ("bucket", &[count]) if count > 0 => Some(Transform::Bucket(count)),
            ("truncate", &[width]) if width > 0 => Some(Transform::Truncate(width)),
            _ => None,
        };
        match (transform, sources.pop()) {
            (Some(transform), Some(column)) if sources.is_empty() => Ok(PartitionField { column, transform }),
            _ => Err(Error::invalid(format!(
                "cannot {verb} by {name}(…). The transforms are year(c), month(c), day(c), hour(c), bucket(n, c) \
                 and truncate(n, c), with n above 0."
            ))),
        }
    }
}
