//! From cells of text to typed values.

mod builder;
mod empty_strings;
mod moment;
mod nested;
mod number;
mod odd_rows;
mod profile;
mod shape;
mod survey;

pub use self::builder::{ColumnBuilder, field_to_send};
pub use self::moment::DateOrder;
pub use self::number::{DecimalMark, is_nan_or_infinity};
pub use self::shape::Shape;
pub use self::survey::{TextColumn, survey};

use self::moment::Moment;
use self::number::Number;

/// How R, databases and spreadsheets write NULL. In a column of text these are text: NA is also Namibia.
const MISSING_WORDS: [&str; 7] = ["NA", "N/A", "#N/A", "NULL", "None", "NaT", "\\N"];

pub fn is_missing_word(text: &str) -> bool {
    text.len() <= 4 && MISSING_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn is_boolean(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}

/// Whether `text` is a number, a date or a boolean in any spelling, and so no likely name for a column.
pub fn is_typed_value(text: &str) -> bool {
    let text = text.trim();
    is_boolean(text)
        || DecimalMark::BOTH.iter().any(|mark| Number::parse(text, *mark).is_some())
        || DateOrder::BOTH.iter().any(|order| Moment::parse(text, *order).is_some())
}

pub fn is_comma_decimal(text: &str) -> bool {
    Number::parse(text, DecimalMark::Comma).is_some()
}

/// A value for a message, cut short if it is long.
fn quote_value(text: &str) -> String {
    format!("'{text:.40}{}'", if text.chars().nth(40).is_some() { "…" } else { "" })
}
