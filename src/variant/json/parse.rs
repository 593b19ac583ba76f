//! Parses JSON text straight into Variant bytes.

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_scalar::Number;
use boathouse_scalar::text::{double_in_range, has_digits};

use super::plain_run;
use crate::builder::Builder;
use crate::column::{binary_views, is_binary};
use crate::wire::{self, type_id};

/// Any number of this many digits comes back from a double.
const KEPT_DIGITS: usize = f64::DIGITS as usize;
/// This many significant digits tell any double from the others.
const DOUBLE_DIGITS: usize = 17;
/// No double's exact value has more.
const EXACT_DOUBLE_DIGITS: usize = 767;

/// What becomes of a number whose digits neither a double nor a decimal holds.
#[derive(Clone, Copy)]
pub enum LongNumbers {
    Refused,
    /// For a document that is only read, and gives no VARIANT.
    AsStrings,
}

/// Parses each row of a string or binary array. `on_error` gets a bad row's index, and makes it NULL by returning `Ok`.
pub fn from_json(
    array: &dyn Array,
    long_numbers: LongNumbers,
    on_error: impl Fn(usize, Error) -> Result<()>,
) -> Result<ArrayRef> {
    let is_text = !is_binary(array.data_type());
    let documents: BinaryViewArray =
        if is_text { binary_views(&cast(array, &DataType::Utf8View)?)? } else { binary_views(array)? };
    let text_bytes = documents.total_buffer_bytes_used();
    let mut builder = Builder::new(documents.len(), text_bytes);
    let mut scratch = Vec::new();
    for (row, document) in documents.iter().enumerate() {
        let Some(text) = document else {
            builder.null_row();
            continue;
        };
        let outcome = builder.row(|builder| {
            let mut parser = Parser { text, builder, long_numbers, scratch: &mut scratch };
            if !is_text && let Err(error) = simdutf8::compat::from_utf8(text) {
                return Err(invalid(error.valid_up_to(), "the text is not UTF-8"));
            }
            parser.document()
        });
        if let Err(error) = outcome {
            on_error(row, error)?;
            builder.null_row();
        }
    }
    builder.finish()
}

#[cold]
fn invalid(at: usize, cause: &str) -> Error {
    Error::invalid(format!("invalid JSON at byte {at}: {cause}"))
}

/// Each method takes the position where its part of the text starts, and returns the one after it.
struct Parser<'a> {
    text: &'a [u8],
    builder: &'a mut Builder,
    long_numbers: LongNumbers,
    /// For strings with escapes.
    scratch: &'a mut Vec<u8>,
}

impl<'a> Parser<'a> {
    fn document(&mut self) -> Result<()> {
        let end = self.value(0)?;
        match self.token(end) {
            (at, _) if at < self.text.len() => Err(invalid(at, "more text follows the value")),
            _ => Ok(()),
        }
    }

    /// The byte at `at`. Past the end it is 0, which JSON allows nowhere.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn rest(&self, at: usize) -> &'a [u8] {
        self.text.get(at..).unwrap_or_default()
    }

    /// The next byte that is not white space, and its position.
    #[inline(always)]
    fn token(&self, mut at: usize) -> (usize, u8) {
        loop {
            let byte = self.byte(at);
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return (at, byte);
            }
            at += 1;
        }
    }

    #[inline(always)]
    fn value(&mut self, at: usize) -> Result<usize> {
        match self.token(at) {
            (at, b'"') => match self.rest(at + 1).first_chunk().map(|block| (block, plain_run(block))) {
                Some((block, length)) if block.get(length) == Some(&b'"') => {
                    self.builder.short_string(block, length);
                    Ok(at + length + 2)
                }
                _ => self.string(at + 1, Builder::string),
            },
            (at, b'-' | b'0'..=b'9') => self.number(at),
            (at, b'{') => self.object(at + 1),
            (at, b'[') => self.array(at + 1),
            (at, _) => self.literal(at),
        }
    }

    fn literal(&mut self, at: usize) -> Result<usize> {
        let (id, length) = match self.rest(at) {
            [b't', b'r', b'u', b'e', ..] => (type_id::TRUE, 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (type_id::FALSE, 5),
            [b'n', b'u', b'l', b'l', ..] => (type_id::NULL, 4),
            _ => return Err(invalid(at, "expected a value")),
        };
        self.builder.primitive(id, []);
        Ok(at + length)
    }

    fn object(&mut self, at: usize) -> Result<usize> {
        let open = self.builder.open()?;
        let (mut at, first) = self.token(at);
        if first != b'}' {
            loop {
                at = match self.builder.expected_field(self.rest(at)) {
                    Some(length) => at + length,
                    None => self.key(at)?,
                };
                at = self.value(at)?;
                let byte;
                (at, byte) = self.token(at);
                match byte {
                    b',' => at = self.token(at + 1).0,
                    b'}' => break,
                    _ => return Err(invalid(at, "expected ',' or '}'")),
                }
            }
        }
        self.builder.close_object(open)?;
        Ok(at + 1)
    }

    /// A field's name and its colon.
    #[inline(never)]
    fn key(&mut self, at: usize) -> Result<usize> {
        if self.byte(at) != b'"' {
            return Err(invalid(at, "expected a key in double quotes"));
        }
        let end = self.string(at + 1, Builder::field)?;
        match self.token(end) {
            (at, b':') => Ok(at + 1),
            (at, _) => Err(invalid(at, "expected ':'")),
        }
    }

    fn array(&mut self, at: usize) -> Result<usize> {
        let open = self.builder.open()?;
        let (mut at, mut byte) = self.token(at);
        while byte != b']' {
            self.builder.element();
            at = self.value(at)?;
            (at, byte) = self.token(at);
            match byte {
                b',' => at += 1,
                b']' => {}
                _ => return Err(invalid(at, "expected ',' or ']'")),
            }
        }
        self.builder.close_array(open)?;
        Ok(at + 1)
    }

    /// Hands the string that starts at `at`, after its opening quote, to `write`.
    #[inline(always)]
    fn string(&mut self, at: usize, write: impl FnOnce(&mut Builder, &[u8])) -> Result<usize> {
        let rest = self.rest(at);
        let (plain, after) = rest.split_at(plain_run(rest));
        let (text, end) = if after.first() == Some(&b'"') {
            (plain, at + plain.len() + 1)
        } else {
            self.scratch.clear();
            self.scratch.extend_from_slice(plain);
            let end = self.unescape(at + plain.len())?;
            (self.scratch.as_slice(), end)
        };
        write(self.builder, text);
        Ok(end)
    }

    /// Appends the rest of a string to `scratch`, from a byte that is not plain.
    fn unescape(&mut self, mut at: usize) -> Result<usize> {
        loop {
            match self.text.get(at) {
                Some(b'"') => return Ok(at + 1),
                Some(b'\\') => at = self.escape(at)?,
                Some(_) => return Err(invalid(at, "a control character in a string must be escaped")),
                None => return Err(invalid(at, "a string is not closed")),
            }
            let rest = self.rest(at);
            let plain = &rest[..plain_run(rest)];
            self.scratch.extend_from_slice(plain);
            at += plain.len();
        }
    }

    #[inline]
    fn escape(&mut self, at: usize) -> Result<usize> {
        let byte = match self.byte(at + 1) {
            same @ (b'"' | b'\\' | b'/') => same,
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'b' => 0x08,
            b'f' => 0x0C,
            b'u' => return self.unicode_escape(at),
            _ => return Err(invalid(at, "unknown escape")),
        };
        self.scratch.push(byte);
        Ok(at + 2)
    }

    fn unicode_escape(&mut self, at: usize) -> Result<usize> {
        let unit = |at| match self.rest(at).first_chunk::<6>()? {
            [b'\\', b'u', digits @ ..] => {
                digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
            }
            _ => None,
        };
        let first = unit(at).ok_or_else(|| invalid(at, "expected four hex digits after \\u"))?;
        let second = if (0xD800..0xDC00).contains(&first) { unit(at + 6) } else { None };
        let (code, end) = match second {
            Some(low @ 0xDC00..0xE000) => (0x10000 + ((first - 0xD800) << 10) + (low - 0xDC00), at + 12),
            _ => (first, at + 6),
        };
        let character = char::from_u32(code).ok_or_else(|| invalid(at, "a lone surrogate escape is no character"))?;
        self.scratch.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        Ok(end)
    }

    /// Adds one or more digits to `sum`, which wraps after 19 of them.
    #[inline(always)]
    fn digits(&self, start: usize, sum: &mut u64) -> Result<usize> {
        let mut at = start;
        while let digit @ b'0'..=b'9' = self.byte(at) {
            *sum = sum.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            at += 1;
        }
        if at == start { Err(invalid(at, "expected a digit")) } else { Ok(at) }
    }

    fn number(&mut self, start: usize) -> Result<usize> {
        let is_negative = self.byte(start) == b'-';
        let first_digit = start + usize::from(is_negative);
        let mut sum = 0;
        let point = self.digits(first_digit, &mut sum)?;
        if self.byte(first_digit) == b'0' && point > first_digit + 1 {
            return Err(invalid(first_digit, "a number cannot have a leading zero"));
        }
        let (end, scale) = match self.byte(point) {
            b'.' => self.digits(point + 1, &mut sum).map(|end| (end, end - point - 1))?,
            _ => (point, 0),
        };
        if matches!(self.byte(end), b'e' | b'E') {
            let exponent = end + 1 + usize::from(matches!(self.byte(end + 1), b'+' | b'-'));
            return self.double(start, end, self.digits(exponent, &mut sum)?);
        }
        let magnitude = match point - first_digit + scale {
            ..=19 => Some(u128::from(sum)),
            _ => long_magnitude(&self.text[first_digit..end]).filter(|_| scale <= wire::MAX_DIGITS.into()),
        };
        let Some(magnitude) = magnitude else { return self.double(start, end, end) };
        let unscaled = if is_negative { -(magnitude as i128) } else { magnitude as i128 };
        match i64::try_from(unscaled) {
            Ok(integer) if scale == 0 => self.builder.integer(integer),
            _ => self.builder.decimal(unscaled, scale as u8),
        }
        Ok(end)
    }

    /// A number that is not its double's shortest form is a decimal instead, where one holds it.
    fn double(&mut self, start: usize, mantissa_end: usize, end: usize) -> Result<usize> {
        let text = str::from_utf8(&self.text[start..end]).unwrap_or_default();
        let value =
            double_in_range(text).ok_or_else(|| invalid(start, "the number is beyond the range of a double"))?;
        let mantissa = &text[..mantissa_end - start];
        // Most programs print the shortest form, and differ only in how they spell its exponent.
        let is_shortest = || ryu::Buffer::new().format_finite(value).split('e').next() == Some(mantissa);
        if mantissa.len() > KEPT_DIGITS && !is_shortest() {
            let exact = Number::parse_with_rest(text).filter(|(_, rest)| rest.is_eq()).map(|(number, _)| number);
            match exact {
                Some(number) if number.compare(Number::of_float(value)).is_eq() => {}
                Some(number) if let Some((unscaled, scale)) = number.shortest_decimal() => {
                    self.builder.decimal(unscaled, scale);
                    return Ok(end);
                }
                _ if text.contains(['.', 'e', 'E']) && is_written_double(value, mantissa) => {}
                _ => return self.long_number(start, end),
            }
        }
        self.builder.primitive(type_id::DOUBLE, value.to_le_bytes());
        Ok(end)
    }

    #[cold]
    fn long_number(&mut self, start: usize, end: usize) -> Result<usize> {
        match self.long_numbers {
            LongNumbers::AsStrings => self.builder.string(&self.text[start..end]),
            LongNumbers::Refused => {
                return Err(Error::invalid(format!(
                    "the JSON number at byte {start} would lose digits in a VARIANT. Put it in quotes"
                )));
            }
        }
        Ok(end)
    }
}

/// Whether a program could have written `mantissa` for `value`. Some write 17 digits that are not the nearest.
fn is_written_double(value: f64, mantissa: &str) -> bool {
    let digits = mantissa.replace(['-', '.'], "");
    let digits = digits.trim_matches('0');
    digits.len() <= DOUBLE_DIGITS || (digits.len() <= EXACT_DOUBLE_DIGITS && has_digits(value, digits))
}

/// The digits of `text` as one integer, if there are at most 38 after the leading zeros.
fn long_magnitude(text: &[u8]) -> Option<u128> {
    let mut digits = text.iter().filter(|byte| byte.is_ascii_digit());
    let magnitude = digits.try_fold(0_u128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    magnitude.filter(|&magnitude| magnitude < wire::DECIMAL_BOUND)
}
