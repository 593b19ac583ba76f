//! Numbers as people write them.

use std::borrow::Cow;
use std::fmt::Write;

use boathouse_scalar::text::has_digits;
use clap::ValueEnum;

/// Beyond this a number is outside a double's range, and writing out its zeros would only waste memory.
const MAX_EXPONENT: u32 = 400;
/// Every decimal number of this many digits comes back from a double.
const DOUBLE_DIGITS: usize = f64::DIGITS as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum DecimalMark {
    /// 1,234.5
    #[default]
    #[value(alias = ".")]
    Point,
    /// 1.234,5
    #[value(alias = ",")]
    Comma,
}

impl DecimalMark {
    pub const BOTH: [Self; 2] = [Self::Point, Self::Comma];
}

/// A finite number, as its digits.
pub struct Number<'a> {
    is_negative: bool,
    whole: Cow<'a, str>,
    fraction: &'a str,
    exponent: Option<i32>,
    /// Whether a number would lose something of the text, as with `007`, `0E8` and `+4722334455`.
    pub is_code: bool,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str, mark: DecimalMark) -> Option<Self> {
        let (point, group) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        // Accountants write (1.50) and 1.50-. With no mark among the digits, those are likelier to be codes.
        let in_brackets = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
        let owed = in_brackets.or_else(|| text.strip_suffix('-')).filter(|digits| digits.contains(['.', ',']));
        let unsigned = owed.or_else(|| text.strip_prefix(['-', '−', '+'])).unwrap_or(text);
        let is_negative = owed.is_some() || text.starts_with(['-', '−']);
        if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == point) {
            return None;
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(m, e)| (m, Some(e)));
        let (whole, fraction) = mantissa.split_once(point).map_or((mantissa, None), |(w, f)| (w, Some(f)));
        let whole = if is_digits(whole) { whole.into() } else { Cow::from(ungroup(whole, group, fraction.is_some())?) };
        let is_code = (whole.len() > 1 && whole.starts_with('0'))
            || fraction == Some("")
            // (1,2) is a pair, unless it has cents.
            || (in_brackets.is_some() && point == ',' && fraction.is_some_and(|fraction| fraction.len() != 2))
            || (fraction.is_none() && (text.starts_with('+') || exponent.is_some_and(is_digits)));
        let fraction = fraction.unwrap_or_default();
        let exponent = exponent.map(str::parse::<i32>).transpose().ok()?;
        let is_valid = is_digits(fraction)
            && whole.len() + fraction.len() > 0
            && exponent.is_none_or(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT);
        is_valid.then_some(Self { is_negative, whole, fraction, exponent, is_code })
    }

    pub fn is_written_as_integer(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_none()
    }

    /// The digits that it needs before and after the point.
    pub fn digits(&self) -> (usize, usize) {
        let (whole, fraction) = self.shifted();
        (whole.trim_start_matches('0').len(), fraction.trim_end_matches('0').len())
    }

    pub fn fits_bigint(&self) -> bool {
        let limit = i64::MAX.unsigned_abs() + u64::from(self.is_negative);
        self.is_written_as_integer()
            && (self.whole.len() < 19 || self.whole.parse().is_ok_and(|size: u64| size <= limit))
    }

    /// Whether the nearest double, written with as many digits, is this number again.
    pub fn fits_double(&self) -> bool {
        if self.exponent.is_none() && self.whole.len() + self.fraction.len() <= DOUBLE_DIGITS {
            return true;
        }
        let digits = format!("{}{}", self.whole, self.fraction);
        self.to_plain().parse().is_ok_and(|double| has_digits(double, digits.trim_matches('0')))
    }

    pub fn to_plain(&self) -> String {
        let mut text = String::new();
        self.write_plain(&mut text);
        text
    }

    /// With a point only if it has a fraction, and no exponent.
    pub fn write_plain(&self, text: &mut impl Write) {
        let (whole, fraction) = self.shifted();
        let fraction = fraction.trim_end_matches('0');
        let sign = if self.is_negative { "-" } else { "" };
        let whole = if whole.is_empty() { "0" } else { &whole };
        for part in [sign, whole, if fraction.is_empty() { "" } else { "." }, fraction] {
            // Strings and Arrow's builders take any text.
            _ = text.write_str(part);
        }
    }

    /// The digits before and after the point, once the exponent has moved it.
    fn shifted(&self) -> (Cow<'_, str>, Cow<'_, str>) {
        let Some(exponent) = self.exponent else { return (self.whole.as_ref().into(), self.fraction.into()) };
        let zeros = "0".repeat(exponent.unsigned_abs() as usize);
        let mut whole = format!("{zeros}{}{}{zeros}", self.whole, self.fraction);
        let fraction = whole.split_off((zeros.len() + self.whole.len()).saturating_add_signed(exponent as isize));
        (whole.trim_start_matches('0').to_owned().into(), fraction.into())
    }
}

/// Whether `text` would be a number without the signs around it, as with `$5`, `5 %` and `(5)`.
pub fn is_number_with_symbol(text: &str) -> bool {
    let bare = text.trim_matches(['$', '€', '£', '¥', '₹', '%', '(', ')', '-', ' ', '\u{a0}']);
    bare.len() < text.len() && DecimalMark::BOTH.iter().any(|mark| Number::parse(bare, *mark).is_some())
}

pub fn is_nan_or_infinity(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(unsigned))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The digits of a whole number that is written in groups of three.
fn ungroup(text: &str, group: char, has_fraction: bool) -> Option<String> {
    let separator = text.chars().find(|character| !character.is_ascii_digit())?;
    let groups: Vec<_> = text.split(separator).collect();
    let is_separator = match separator {
        '\u{a0}' | '\u{202f}' | '\'' | '’' => true,
        // Without a fraction, these are likelier to be telephone numbers and IP addresses.
        ' ' => has_fraction,
        '.' => group == '.' && (has_fraction || groups.len() != 4),
        _ => separator == group,
    };
    let (first, others) = groups.split_first()?;
    let is_grouped =
        (1..=3).contains(&first.len()) && !first.starts_with('0') && others.iter().all(|group| group.len() == 3);
    Some(groups.concat()).filter(|digits| is_separator && is_grouped && is_digits(digits))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::DecimalMark::{Comma, Point};
    use super::*;

    fn plain(text: &str, mark: DecimalMark) -> Option<String> {
        Number::parse(text, mark).map(|number| number.to_plain())
    }

    #[test]
    fn spellings_give_their_value() {
        for (text, mark, value) in [
            ("1,234.50", Point, "1234.5"),
            ("−1.234,5", Comma, "-1234.5"),
            ("1\u{a0}234", Comma, "1234"),
            ("1 234,5", Comma, "1234.5"),
            ("1'234.5", Point, "1234.5"),
            (".5", Point, "0.5"),
            ("(1,234.50)", Point, "-1234.5"),
            ("0,25-", Comma, "-0.25"),
            ("12.0", Point, "12"),
            ("1.25E+03", Point, "1250"),
            ("1.25e-3", Point, "0.00125"),
        ] {
            assert_eq!(plain(text, mark).as_deref(), Some(value), "{text}");
        }
        for text in [
            "", "-", ".", "1,23", "0,123", "1.2.3", "1e", "1e999", "12 kg", "555 123", "(5)", "5-", "(-1.5)", "-1.5-",
            "１２", "1,2é",
        ] {
            assert_eq!(plain(text, Point), None, "{text}");
        }
        assert_eq!(plain("192.168.100.200", Comma), None);
    }

    #[test]
    fn codes_are_told_from_numbers() {
        let is_code = |text| Number::parse(text, Point).unwrap().is_code;
        assert!(["007", "0E8", "12e3", "+4722334455", "1.", "00.5"].into_iter().all(is_code));
        assert!(!["0", "-7", "0.5", "1e-05", "1e+16", "1.0E8", "+0.5"].into_iter().any(is_code));
    }

    #[test]
    fn digits_that_a_double_would_lose_are_noticed() {
        let fits = |text| Number::parse(text, Point).unwrap().fits_double();
        assert!(["0.10000000000000001", "0.30000000000000004", "1e+300", "0e0"].into_iter().all(fits));
        assert!(!["1234567890123456.78", "9007199254740993", "1e+399", "1e-399"].into_iter().any(fits));
    }

    proptest! {
        #[test]
        fn every_double_comes_back(double in prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL) {
            let text = format!("{double:e}");
            prop_assert!(Number::parse(&text, Point).unwrap().fits_double());
            prop_assert_eq!(plain(&text, Point).unwrap().parse::<f64>().unwrap(), double);
        }
    }
}
