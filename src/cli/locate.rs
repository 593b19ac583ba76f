//! Shows where in a script an error lies.

use std::path::Path;

use boathouse_base::error::Error;
use boathouse_sql::script::Piece;
use unicode_width::UnicodeWidthStr;

use super::terminal;

/// How many characters of a long line are shown on each side of an error.
const EXCERPT_REACH: usize = 36;

/// Adds the failed statement's place in `script`, and points at the spot if the message tells it.
pub fn locate(error: Error, script: &str, piece: Piece<'_>, file: Option<&Path>, names_line: bool) -> Error {
    let message = error.to_string();
    if message.is_empty() {
        return error;
    }
    let (place, message) = match split_position(&message).or_else(|| find_unknown_name(&message, piece.text)) {
        Some((cause, line, column)) => {
            let column = if line == 1 { piece.column + column - 1 } else { column };
            let line = piece.line + line - 1;
            let excerpt = if may_hold_secret(piece.text) { String::new() } else { excerpt(script, line, column) };
            (format!("line {line}, column {column}"), format!("{cause}{excerpt}"))
        }
        None => (format!("line {}", piece.line), message),
    };
    let error = Error::new(error.kind(), message);
    match file {
        Some(file) => error.context(format!("{}, {place}", file.display())),
        None if names_line => error.context(place),
        None => error,
    }
}

/// Takes `… at line L, column C` apart.
fn split_position(message: &str) -> Option<(&str, usize, usize)> {
    let (cause, position) = message.rsplit_once(" at line ")?;
    let (line, column) = position.split_once(", column ")?;
    let number = |text: &str| text.parse::<u32>().ok().filter(|number| *number > 0).map(|number| number as usize);
    Some((cause.trim_end_matches(','), number(line)?, number(column)?))
}

/// For `column 'x' does not exist` and its like: where the statement has that name, if it has it only once.
fn find_unknown_name<'a>(message: &'a str, sql: &str) -> Option<(&'a str, usize, usize)> {
    let (kind, name) = message.split_once(" does not exist")?.0.split_once(' ')?;
    let name = name.trim_matches('\'').rsplit('.').next()?.to_ascii_lowercase();
    if name.is_empty() || !matches!(kind, "column" | "table" | "function") {
        return None;
    }
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let folded = sql.to_ascii_lowercase();
    let starts = folded.match_indices(&name).map(|(start, _)| start);
    let mut starts = starts.filter(|&at| !sql[..at].ends_with(is_word) && !sql[at + name.len()..].starts_with(is_word));
    let before = &sql[..starts.next().filter(|_| starts.next().is_none())?];
    let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
    Some((message, before.matches('\n').count() + 1, column))
}

fn excerpt(script: &str, line: usize, column: usize) -> String {
    let Some(text) = script.lines().nth(line - 1) else { return String::new() };
    let skipped = (column - 1).saturating_sub(EXCERPT_REACH);
    let mut characters = text.chars().skip(skipped).map(|character| if character == '\t' { ' ' } else { character });
    let before: String = characters.by_ref().take(column - 1 - skipped).collect();
    let after: String = characters.by_ref().take(EXCERPT_REACH).collect();
    let lead = format!("  {}{}", if skipped > 0 { "…" } else { "" }, terminal::escape(&before));
    let tail = if characters.next().is_some() { "…" } else { "" };
    format!("\n{lead}{after}{tail}\n{}^", " ".repeat(lead.width()))
}

/// CREATE CATALOG may give keys, so it is neither echoed nor kept in the history.
pub fn may_hold_secret(sql: &str) -> bool {
    let sql = sql.to_ascii_lowercase();
    sql.contains("catalog") && sql.contains("create")
}

#[cfg(test)]
mod tests {
    use boathouse_sql::script;

    use super::*;

    fn located(script: &str, message: &str) -> String {
        let piece = *script::split(script).last().unwrap();
        locate(Error::invalid(message), script, piece, Some(Path::new("a.sql")), true).to_string()
    }

    #[test]
    fn an_error_points_at_its_place_in_the_script() {
        assert_eq!(
            located("USE d;\nUSE e; SELECT '中' FORM t", "unexpected t at line 1, column 17"),
            "a.sql, line 2, column 24: unexpected t\n  USE e; SELECT '中' FORM t\n                          ^"
        );
        assert_eq!(
            located("USE d; SELECT\n\t1 +", "unexpected + at line 2, column 4"),
            "a.sql, line 2, column 4: unexpected +\n   1 +\n     ^"
        );
        assert_eq!(located("USE d;\n\nSELECT *\nFROM t", "no table t"), "a.sql, line 3: no table t");
    }

    #[test]
    fn a_catalogs_definition_is_not_shown() {
        let message = located("CREATE CATALOG c PROPERTIES ('token' = 'hush' x)", "unexpected x at line 1, column 47");
        assert_eq!(message, "a.sql, line 1, column 47: unexpected x");
    }
}
