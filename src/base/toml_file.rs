//! The TOML files that people write by hand: the users file and catalog files.

use std::io::ErrorKind;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

pub fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => Error::invalid("it is not UTF-8, which TOML must be. Save it as UTF-8."),
        _ => error.into(),
    })
}

/// An error names its line but, unlike the parser's own report, does not quote it: it may hold a secret.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let index = before.matches('\n').count();
        let line = text.lines().nth(index).unwrap_or_default();
        let cause = if error.message().starts_with("invalid type") { "wrong type of value" } else { error.message() };
        Error::invalid(format!("line {}: {cause}.{}", index + 1, advice(line)))
    })
}

/// For the faults that are hard to see in an editor.
fn advice(line: &str) -> &'static str {
    if line.contains('\r') {
        " Save the file with LF or CRLF line ends."
    } else if line.contains(['\u{a0}', '\u{202f}', '\u{3000}']) {
        " The line has a no-break or wide space: type a plain one."
    } else if line.contains(['“', '”', '‘', '’']) {
        " The line has curly quotes: type straight ones."
    } else if line.contains('\\') {
        " Put a value that holds a backslash in single quotes."
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_that_are_hard_to_see_are_named() {
        for (text, line, advice) in [
            ("a = 'hush'\rb = 1\r", 1, "LF or CRLF"),
            ("\u{feff}b = 1\r\na\u{a0}= 'hush'\r\n", 2, "no-break"),
            ("a = “hush”", 1, "curly quotes"),
            (r#"a = "C:\hush""#, 1, "single quotes"),
        ] {
            let message = parse::<toml::Table>(text).unwrap_err().to_string();
            assert!(message.starts_with(&format!("line {line}: ")) && message.contains(advice), "{message}");
            assert!(!message.contains("hush"), "{message}");
        }
    }
}
