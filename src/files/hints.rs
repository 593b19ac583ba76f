//! The options for text files that are ambiguous.

use clap::Args;
use encoding_rs::Encoding;

use crate::values::{DateOrder, DecimalMark};

/// What the user knows about text files that they cannot show themselves.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "For text that is ambiguous")]
pub struct Hints {
    /// Such as windows-1251 or shift_jis [default: UTF-8, UTF-16 or Windows-1252]
    #[arg(long, env = "BOATHOUSE_ENCODING", value_name = "NAME", value_parser = parse_encoding)]
    pub(crate) encoding: Option<&'static Encoding>,
    /// What separates fields: one character, or `tab`
    #[arg(long, env = "BOATHOUSE_DELIMITER", value_name = "CHAR", value_parser = parse_delimiter)]
    pub(crate) delimiter: Option<u8>,
    /// The line that names the columns. Lines above it are skipped
    #[arg(long, env = "BOATHOUSE_HEADER_LINE", value_name = "N")]
    pub(crate) header_line: Option<std::num::NonZeroU64>,
    /// The columns' names, for files that have no header
    #[arg(
        long,
        env = "BOATHOUSE_COLUMNS",
        value_name = "A,B,...",
        value_delimiter = ',',
        conflicts_with = "header_line"
    )]
    pub(crate) columns: Vec<String>,
    /// The decimal mark in numbers such as 1,234
    #[arg(long, env = "BOATHOUSE_DECIMAL", value_name = "MARK")]
    pub(crate) decimal: Option<DecimalMark>,
    /// The order in dates such as 01/02/2024
    #[arg(long, env = "BOATHOUSE_DATE_ORDER", value_name = "ORDER")]
    pub(crate) date_order: Option<DateOrder>,
    /// Load rows that look like units, totals or a repeated header
    #[arg(long, env = "BOATHOUSE_KEEP_ALL_ROWS", value_parser = clap::builder::BoolishValueParser::new())]
    pub(crate) keep_all_rows: bool,
}

fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or("write a name such as utf-8, windows-1251 or shift_jis")
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("write one ASCII character other than a quote, or `tab`"),
    }
}
