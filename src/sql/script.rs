//! Reads SQL that may not parse: splits a script into its statements, and takes the values out of one.

/// One statement of a script, without the comments before it and without its semicolon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub text: &'a str,
    /// Where `text` starts in the script. Both count from 1, and columns count characters.
    pub line: usize,
    pub column: usize,
}

/// The statements in order. An open quote or comment runs to the end, and stays in a statement for the parser to report.
pub fn split(script: &str) -> Vec<Piece<'_>> {
    scan(script).0
}

/// Whether each statement in `input` has its semicolon, so that a shell need not ask for more.
pub fn is_complete(input: &str) -> bool {
    scan(input).1
}

/// The text with `?` for each string and number, and without its comments. It stops once it has `max_bytes`.
///
/// What stands in double quotes goes too, since properties and procedures take it for a string.
pub fn without_literals(text: &str, max_bytes: usize) -> String {
    let (mut rest, mut masked) = (text, String::new());
    while masked.len() < max_bytes
        && let Some((token, length)) = next_token(rest)
    {
        let (piece, after) = rest.split_at(length);
        let starts_with_digit = piece.starts_with(|first: char| first.is_ascii_digit());
        let is_parameter = piece.strip_prefix('$').is_some_and(|number| number.parse::<u32>().is_ok());
        let is_truth = ["true", "false"].iter().any(|word| piece.eq_ignore_ascii_case(word));
        let is_name = !starts_with_digit
            && !is_truth
            && !piece.contains(['\'', '"'])
            && !piece.starts_with(['$', '`'])
            && !piece.starts_with("/*");
        let is_quoted_name = piece.len() > 1 && piece.starts_with('`') && piece.ends_with('`');
        match token {
            Token::Blank if masked.ends_with(' ') || masked.is_empty() => {}
            Token::Blank => masked.push(' '),
            _ if is_name || is_quoted_name || is_parameter => masked.push_str(piece),
            _ if masked.ends_with('?') => {}
            // The fraction of a number.
            _ if masked.ends_with("?.") => drop(masked.pop()),
            _ => masked.push('?'),
        }
        rest = after;
    }
    masked.truncate(masked.trim_end().len());
    if rest.is_empty() { masked } else { masked + " ..." }
}

/// The text with backticks around each name that has double quotes, which Spark would read as a string.
pub fn with_backticks(text: &str) -> String {
    let (mut rest, mut respelled, mut follows_name) = (text, String::new(), false);
    while let Some((_, length)) = next_token(rest) {
        let (piece, after) = rest.split_at(length);
        // In brackets it is a key.
        let name = piece.strip_prefix('"').and_then(|it| it.strip_suffix('"')).filter(|_| !respelled.ends_with('['));
        match name {
            Some(name) if follows_name => {
                respelled.pop();
                respelled.extend(["\"", &name.replace('`', "``"), "`"]);
            }
            Some(name) => respelled.extend(["`", &name.replace('`', "``"), "`"]),
            None => respelled.push_str(piece),
        }
        (rest, follows_name) = (after, name.is_some());
    }
    respelled
}

fn scan(script: &str) -> (Vec<Piece<'_>>, bool) {
    let mut pieces = Vec::new();
    // The offset, line and column of the statement under way.
    let mut start = None;
    let (mut offset, mut line, mut column) = (0, 1, 1);
    let piece = |(from, line, column), to: usize| Piece { text: script[from..to].trim_end(), line, column };
    while let Some((token, length)) = next_token(&script[offset..]) {
        match token {
            Token::Semicolon => pieces.extend(start.take().map(|start| piece(start, offset))),
            Token::Code => start = start.or(Some((offset, line, column))),
            Token::Blank => {}
        }
        for character in script[offset..offset + length].chars() {
            (line, column) = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
        }
        offset += length;
    }
    pieces.extend(start.map(|start| piece(start, offset)));
    (pieces, start.is_none())
}

pub(super) enum Token {
    Semicolon,
    /// White space or a comment.
    Blank,
    Code,
}

/// The kind and the length in bytes of the token that `rest` starts with.
pub(super) fn next_token(rest: &str) -> Option<(Token, usize)> {
    let first = rest.chars().next()?;
    let code = |length: Option<usize>| (Token::Code, length.unwrap_or(rest.len()));
    let is_word = |character: char| character.is_alphanumeric() || matches!(character, '_' | '$');
    Some(match rest.as_bytes() {
        [b';', ..] => (Token::Semicolon, 1),
        [b'-', b'-', ..] => (Token::Blank, rest.find('\n').unwrap_or(rest.len())),
        [b'/', b'*', ..] => comment_length(rest.as_bytes()).map_or(code(None), |length| (Token::Blank, length)),
        [b'e' | b'E', b'\'', ..] => code(escape_string_length(rest.as_bytes())),
        // A doubled quote reads as two strings in a row, which splits alike.
        [b'\'' | b'"' | b'`', ..] => code(rest[1..].find(first).map(|at| at + 2)),
        [b'$', ..] => code(dollar_string_length(rest)),
        _ if first.is_whitespace() => (Token::Blank, first.len_utf8()),
        _ if is_word(first) => code(rest.find(|character| !is_word(character))),
        _ => code(Some(first.len_utf8())),
    })
}

/// Block comments nest.
fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match text.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// `E'it\'s'`
fn escape_string_length(text: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match text.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// `$tag$text$tag$`, or a placeholder such as `$1`.
fn dollar_string_length(text: &str) -> Option<usize> {
    let tag_end = 1 + text[1..].find(|character: char| !character.is_alphanumeric() && character != '_')?;
    if !text[tag_end..].starts_with('$') {
        return Some(tag_end);
    }
    let (quote, body) = text.split_at(tag_end + 1);
    body.find(quote).map(|at| at + 2 * quote.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(script: &str) -> Vec<&str> {
        split(script).iter().map(|piece| piece.text).collect()
    }

    #[test]
    fn semicolons_in_quotes_and_comments_do_not_split() {
        for statement in [
            "SELECT 'a;''b', \"c;\", `d;`",
            r"SELECT E'a\';', e''';'",
            "SELECT $$a;'$$, $x$ $$; $x$, $1",
            "SELECT 1 -- it's; fine\n + 2",
            "SELECT /* a /* b; */ ';*/ 1",
            "SELECT * FROM t$files, u$x$y",
            r"SELECT date'\'",
        ] {
            assert_eq!(texts(&format!("{statement}; SELECT 2")), [statement, "SELECT 2"]);
        }
    }

    #[test]
    fn no_value_outlasts_masking() {
        for (text, expected) in [
            ("SELECT c1, 12.5e3, -7, 0x1f, 1_000 FROM t2 WHERE a = $1", "SELECT c1, ?, -?, ?, ? FROM t2 WHERE a = $1"),
            (r"/* key */ SELECT 'it''s', E'a\'b', x'ab', $t$ a $t$ -- key", "SELECT ?, ?, x?, ?"),
            ("CALL f(\"key\", `a b`, DATE '2024-01-01')", "CALL f(?, `a b`, DATE ?)"),
            ("SELECT 'open", "SELECT ?"),
            ("SELECT /* open", "SELECT ?"),
        ] {
            assert_eq!(without_literals(text, 100), expected);
        }
    }

    #[test]
    fn only_names_get_backticks() {
        let respelled = with_backticks(r#"SELECT "a""b`", '"c"', v["k"] FROM "d"."t" -- "e""#);
        assert_eq!(respelled, r#"SELECT `a"b```, '"c"', v["k"] FROM `d`.`t` -- "e""#);
    }

    #[test]
    fn pieces_know_where_they_start() {
        let pieces = split("-- title\n\nSELECT 'é\né'; ; /* x */ USE d;\n  SELECT 3\n");
        let places: Vec<_> = pieces.iter().map(|piece| (piece.line, piece.column)).collect();
        assert_eq!(places, [(3, 1), (4, 15), (5, 3)]);
    }

    #[test]
    fn an_open_quote_or_comment_is_never_dropped() {
        assert_eq!(texts("SELECT 1; /* DROP; SELECT 2;"), ["SELECT 1", "/* DROP; SELECT 2;"]);
        assert_eq!(texts("SELECT 'a; SELECT 2;"), ["SELECT 'a; SELECT 2;"]);
    }

    #[test]
    fn input_is_complete_after_its_last_semicolon() {
        for input in ["", " -- note", "SELECT 1;", "SELECT 1; -- done\n"] {
            assert!(is_complete(input), "{input}");
        }
        for input in ["SELECT 1", "SELECT ';", "SELECT 1 -- ;", "SELECT 1; SELECT", "/* ;", "SELECT $$;"] {
            assert!(!is_complete(input), "{input}");
        }
    }
}
