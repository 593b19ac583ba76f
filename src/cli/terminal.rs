//! Printing that users' text cannot turn into terminal commands.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use boathouse_base::error::{Error, Result};

/// Spells out control characters as JSON does, except line feeds. So too those that reverse the direction of text.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        match character {
            '\t' => escaped.push_str("\\t"),
            '\r' => escaped.push_str("\\r"),
            _ if is_unsafe(character) => _ = write!(escaped, "\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped.into()
}

/// Writes to standard output. When its reader has left, as `head` does, the error is one that `report` keeps quiet about.
pub fn print(bytes: &[u8]) -> Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(bytes).and_then(|()| output.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::cancelled(""),
        _ => Error::from(error).context("cannot write the output"),
    })
}

pub fn print_line(line: &str) -> Result<()> {
    print(format!("{}\n", escape(line)).as_bytes())
}

/// Writes a line to standard error.
pub fn note(line: &str) {
    // There is nowhere left to report a failure to.
    _ = writeln!(io::stderr(), "{}", escape(line));
}

pub fn report(error: &Error) {
    let message = error.to_string();
    if !message.is_empty() {
        note(&format!("error: {message}"));
    }
}

/// `1 row`, `1,707 rows`.
pub fn rows(count: u64) -> String {
    format!("{} row{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape("a\x1b[2J\tb\r\n\u{9b}\u{202e}é"), "a\\u001b[2J\\tb\\r\n\\u009b\\u202eé");
    }
}
