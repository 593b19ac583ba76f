//! The options for files that are ambiguous.

use boathouse_base::definition::Properties;
use boathouse_base::error::{Error, Result};
use clap::{Args, ValueEnum};

use crate::text::TextEncoding;
use crate::values::{DateOrder, DecimalMark};

/// What the user knows about files that they cannot show themselves.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "For files that are ambiguous")]
pub struct Hints {
    #[command(flatten)]
    pub(crate) encoding: TextEncoding,
    /// What separates fields: one character, or `tab`
    #[arg(long, env = "BOATHOUSE_DELIMITER", value_name = "CHAR", value_parser = parse_delimiter)]
    pub(crate) delimiter: Option<u8>,
    /// Whether " quotes a field
    #[arg(long, env = "BOATHOUSE_QUOTES", value_name = "MODE")]
    pub(crate) quotes: Option<Quotes>,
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
    /// How the values of BINARY columns are written
    #[arg(long, env = "BOATHOUSE_BINARY", value_name = "FORM")]
    pub(crate) binary: Option<BinaryForm>,
    /// Load rows that look like units, totals or a repeated header
    #[arg(long, env = "BOATHOUSE_KEEP_ALL_ROWS", value_parser = clap::builder::BoolishValueParser::new())]
    pub(crate) keep_all_rows: bool,
    /// What to do with rows whose fields are all empty
    #[arg(long, env = "BOATHOUSE_EMPTY_ROWS", value_name = "ACTION")]
    pub(crate) empty_rows: Option<EmptyRows>,
    /// What "" means in a column of text
    #[arg(long, env = "BOATHOUSE_EMPTY_STRINGS", value_name = "MEANING")]
    pub(crate) empty_strings: Option<EmptyStrings>,
    /// Take no columns from folders such as day=2024-03-01
    #[arg(long, env = "BOATHOUSE_NO_HIVE_PARTITIONS", value_parser = clap::builder::BoolishValueParser::new())]
    pub(crate) no_hive_partitions: bool,
    /// What the files must be, where a statement has said so.
    #[arg(skip)]
    pub(crate) format: Option<crate::export::Format>,
    /// Nobody will be told what was skipped, so no row that may be data is.
    #[arg(skip)]
    pub(crate) hides_notes: bool,
    /// Of times that have no offset. By default UTC.
    #[arg(skip)]
    pub time_zone: Option<String>,
    /// Columns that the table lacks are read as those of a new table are.
    #[arg(skip)]
    pub adds_columns: bool,
    /// Rows that cannot be read are passed over, for [`crate::Rejects`].
    #[arg(skip)]
    pub skips_bad_rows: bool,
}

impl Hints {
    /// From options in SQL, which are the flags with `_` for `-`.
    pub fn from_options(options: &Properties) -> Result<Self> {
        let command = Self::augment_args(clap::Command::new("").no_binary_name(true).disable_help_flag(true))
            .mut_args(|flag| flag.env(None));
        let (mut flags, mut format) = (Vec::new(), None);
        for (name, value) in options {
            let long =
                if matches!(name.as_str(), "delim" | "sep") { "delimiter".into() } else { name.replace('_', "-") };
            let takes_value = command
                .get_arguments()
                .find(|flag| flag.get_long() == Some(&long))
                .map(|flag| flag.get_action().takes_values());
            match (name.as_str(), takes_value, value.to_lowercase().parse::<bool>()) {
                ("format", ..) => format = Some(value.parse()?),
                ("header", _, Ok(true)) => flags.push("--header-line=1".into()),
                ("header", _, Ok(false)) if options.contains_key("columns") => {}
                ("header", ..) => {
                    return Err(Error::invalid("files without a header need the option columns, with their names"));
                }
                (_, Some(true), _) => flags.push(format!("--{long}={value}")),
                (_, Some(false), Ok(is_on)) => flags.extend(is_on.then(|| format!("--{long}"))),
                (_, Some(false), Err(_)) => return Err(Error::invalid(format!("the option {name} is true or false"))),
                (_, None, _) => {
                    let known: Vec<_> =
                        command.get_arguments().filter_map(|flag| Some(flag.get_long()?.replace('-', "_"))).collect();
                    return Err(Error::invalid(format!(
                        "there is no option {name} for reading files, only {}",
                        known.join(", ")
                    )));
                }
            }
        }
        let hints = command
            .try_get_matches_from(flags)
            .and_then(|matches| <Self as clap::FromArgMatches>::from_arg_matches(&matches));
        let refused = |error: clap::Error| {
            Error::invalid(
                error
                    .to_string()
                    .lines()
                    .take_while(|line| !line.is_empty())
                    .map(str::trim)
                    .collect::<Vec<_>>()
                    .join(" ")
                    .replace("error: ", ""),
            )
        };
        Ok(Self { format, hides_notes: true, ..hints.map_err(refused)? })
    }

    /// Adds to an error that advises a flag how SQL spells one.
    pub fn in_words_of_sql(error: Error) -> Error {
        match error.to_string() {
            text if text.contains(" --") => Error::new(
                error.kind(),
                format!(
                    "{text} In SQL a flag is an option: --date-order dmy is date_order => 'dmy', or in COPY (date_order 'dmy')."
                ),
            ),
            _ => error,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Quotes {
    /// A field that starts with " is quoted, as in CSV
    On,
    /// " is a character like any other
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum EmptyRows {
    /// They only space the file out
    Skip,
    /// They are rows of NULLs
    Keep,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum EmptyStrings {
    /// It is an empty string
    Keep,
    /// It is NULL
    Null,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BinaryForm {
    /// Two hexadecimal digits for each byte, as Boathouse exports them
    Hex,
    /// The bytes are the text's own, in UTF-8
    Text,
}

pub(crate) fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("write one ASCII character other than a quote, or `tab`"),
    }
}
