//! Tells what `""` means in a CSV column of text. Some writers put it for an empty string, and others for NULL too.

use boathouse_base::error::{Error, Result};

use super::profile::Profile;
use super::survey::TextColumn;
use crate::export::needs_quotes_anywhere;
use crate::hints::{EmptyStrings, Hints};
use crate::records::Record;

/// How the fields of one column were quoted.
#[derive(Clone, Default)]
pub struct Quoting {
    /// Even an empty one.
    has_bare_field: bool,
    has_bare_null: bool,
    has_needless_quotes: bool,
    /// The line of the first `""`.
    first_empty: Option<u64>,
}

impl Quoting {
    pub fn observe(&mut self, record: &Record, column: usize, is_quoted: bool) {
        match (is_quoted, record.cell(column)) {
            (true, None) => _ = self.first_empty.get_or_insert(record.line),
            (true, Some(cell)) => {
                self.has_needless_quotes = self.has_needless_quotes || !needs_quotes_anywhere(cell.text)
            }
            (false, cell) => (self.has_bare_field, self.has_bare_null) = (true, self.has_bare_null || cell.is_none()),
        }
    }
}

/// What a file's columns show of its writer.
pub struct Writer {
    /// If it was asked for, or the file proves it.
    meaning: Option<EmptyStrings>,
    has_bare_name: bool,
    has_one_column: bool,
    /// Most writers that quote even numbers have no other way to write NULL, which is worth a note.
    assumes_null: bool,
}

impl Writer {
    pub fn of(profiles: &[Profile], names: &[String], has_bare_name: bool, hints: &Hints) -> Self {
        // The field after a delimiter at the end of each line is no NULL.
        let named = || profiles.iter().zip(names).filter(|(_, name)| !name.is_empty()).map(|(profile, _)| profile);
        let has_one_column = profiles.len() == 1;
        let quotes_all =
            !has_one_column && named().all(|it| !it.quoting.has_bare_field) && named().any(Profile::is_typed);
        // Digits in quotes, beside numbers that have none, are text.
        let quotes_nulls = |it: &Profile| {
            it.is_typed() && it.quoting.first_empty.is_some() && (it.quoting.has_bare_field || quotes_all)
        };
        let shown = if named().any(|it| it.quoting.has_bare_null) {
            Some(EmptyStrings::Keep)
        } else {
            (!has_one_column && named().any(quotes_nulls)).then_some(EmptyStrings::Null)
        };
        let assumes_null = quotes_all && !hints.hides_notes;
        Self { meaning: hints.empty_strings.or(shown), has_bare_name, has_one_column, assumes_null }
    }

    pub fn keeps_empty_strings(
        &self,
        column: &TextColumn,
        quoting: &Quoting,
        hints: &Hints,
        notes: &mut Vec<String>,
    ) -> Result<bool> {
        let is_text = column.target.as_ref().map_or(!column.shape.is_typed(), |field| {
            let data_type = field.data_type();
            (data_type.is_string() || data_type.is_binary()) && !boathouse_variant::has_extension(field)
        });
        let Some(line) = quoting.first_empty.filter(|_| is_text) else { return Ok(false) };
        // In a file of one column every writer quotes an empty field, since a blank line would be skipped.
        let quotes_sparingly =
            !self.has_one_column && (quoting.has_bare_field || (self.has_bare_name && !quoting.has_needless_quotes));
        match self.meaning {
            _ if quotes_sparingly && hints.empty_strings.is_none() => Ok(true),
            Some(meaning) => Ok(meaning == EmptyStrings::Keep),
            None if self.assumes_null => {
                notes.push(format!(
                    "line {line}: column '{}': \"\" is loaded as NULL. --empty-strings keep keeps it.",
                    column.name
                ));
                Ok(false)
            }
            None => Err(Error::invalid(format!(
                "line {line}: column '{}': \"\" may be an empty string or NULL. Add --empty-strings keep or \
                 --empty-strings null.",
                column.name
            ))),
        }
    }
}
