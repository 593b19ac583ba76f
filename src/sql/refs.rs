//! Reads the clauses of ALTER TABLE for branches and tags.

use boathouse_base::definition::{RefKind, RefRetention};
use boathouse_base::error::{Error, Result};
use sqlparser::tokenizer::Token;

use crate::cursor::Cursor;
use crate::{Alteration, SetRef};

const KINDS: &[&str] = &["BRANCH", "TAG"];
const UNITS_MS: [(&[&str], i64); 3] =
    [(&["DAYS", "DAY"], 86_400_000), (&["HOURS", "HOUR"], 3_600_000), (&["MINUTES", "MINUTE"], 60_000)];

impl Cursor {
    /// Reads such a clause, if one comes next.
    pub fn ref_change(&mut self) -> Result<Option<Alteration>> {
        // With no name after it, `DROP tag` drops a column.
        let has_name = !matches!(self.peek(2), Token::EOF | Token::SemiColon | Token::Comma | Token::Period);
        if self.is_any(1, KINDS) && has_name && self.take("DROP") {
            let (kind, if_exists) = (self.ref_kind()?, self.take("IF EXISTS"));
            return Ok(Some(Alteration::DropRef { kind, name: self.identifier()?, if_exists }));
        }
        let creates = self.take("CREATE");
        let replaces = if creates { self.take("OR REPLACE") } else { self.is_any(1, KINDS) && self.take("REPLACE") };
        if !creates && !replaces {
            return Ok(None);
        }
        let (kind, if_not_exists) = (self.ref_kind()?, self.if_not_exists(replaces)?);
        let name = self.identifier()?;
        let snapshot_id = self.after("AS OF VERSION", Self::snapshot_id)?;
        let mut retention = RefRetention { max_ref_age_ms: self.after("RETAIN", Self::age_ms)?, ..Default::default() };
        if self.take("WITH SNAPSHOT RETENTION") {
            if kind == RefKind::Tag {
                return Err(Error::invalid("WITH SNAPSHOT RETENTION is for branches. A tag keeps one snapshot."));
            }
            let has_count = self.is_any(1, &["SNAPSHOTS", "SNAPSHOT"]);
            if has_count {
                retention.min_snapshots_to_keep = Some(self.count()?.unsigned_abs() as usize);
                self.advance();
            }
            if !has_count || !self.is_at_end() {
                retention.max_snapshot_age_ms = Some(self.age_ms()?);
            }
        }
        Ok(Some(Alteration::SetRef(SetRef { kind, name, creates, replaces, if_not_exists, snapshot_id, retention })))
    }

    fn ref_kind(&mut self) -> Result<RefKind> {
        if self.take("BRANCH") {
            Ok(RefKind::Branch)
        } else if self.take("TAG") {
            Ok(RefKind::Tag)
        } else {
            self.expected("BRANCH or TAG")
        }
    }

    fn snapshot_id(&mut self) -> Result<i64> {
        let text = self.text()?;
        text.parse().map_err(|_| Error::invalid(format!("AS OF VERSION takes a snapshot id, not '{text}'")))
    }

    /// Java reads a count of snapshots as an `int`.
    fn count(&mut self) -> Result<i32> {
        match self.peek(0) {
            Token::Number(digits, _) if let Ok(count @ 1..) = digits.parse::<i32>() => {
                self.advance();
                Ok(count)
            }
            _ => self.expected("a whole number from 1 to 2147483647"),
        }
    }

    fn age_ms(&mut self) -> Result<i64> {
        let count = self.count()?;
        match UNITS_MS.iter().find(|(words, _)| self.take_any(words)) {
            Some((_, unit_ms)) => Ok(i64::from(count) * unit_ms),
            None => self.expected("DAYS, HOURS or MINUTES"),
        }
    }
}
