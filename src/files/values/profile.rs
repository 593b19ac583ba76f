//! What the first pass learns about one column of one file.

use super::empty_strings::Quoting;
use super::moment::{DateOrder, Moment};
use super::number::{DecimalMark, Number, is_nan_or_infinity, is_number_with_symbol};
use super::shape::Shape;
use super::{is_boolean, is_missing_word, quote_value};
use crate::records::{Cell, CellKind};

/// A value to show in a message.
#[derive(Clone)]
pub struct Sample {
    pub line: u64,
    pub quoted: String,
}

/// How the values fare when they are read in one way.
#[derive(Clone, Default)]
pub struct Reading {
    pub fits: u64,
    pub shape: Shape,
    pub first_misfit: Option<Sample>,
}

/// The two readings of numbers, or of dates, in the order of their enum.
#[derive(Clone, Default)]
pub struct Readings {
    pub each: [Reading; 2],
    /// A value that both read, but differently.
    pub first_doubtful: Option<Sample>,
}

#[derive(Clone, Default)]
pub struct Profile {
    /// The CSV fields and JSON strings that are neither blank nor a word for NULL.
    pub texts: u64,
    pub booleans: u64,
    pub quoting: Quoting,
    pub has_point: bool,
    pub has_comma: bool,
    pub numbers: Readings,
    pub moments: Readings,
    /// JSON tells its types, so it needs no readings to get a shape.
    pub json_shape: Shape,
    pub first_missing_word: Option<Sample>,
    pub first_padded: Option<Sample>,
    pub first_in_brackets: Option<Sample>,
    pub first_with_symbol: Option<Sample>,
    /// Whether some value is no number, even without its symbols.
    pub has_non_number: bool,
}

impl Profile {
    pub fn observe(&mut self, cell: Cell<'_>, line: u64) {
        match cell.kind {
            CellKind::JsonText => return self.json_shape.widen(json_shape(cell.text)),
            CellKind::JsonString => {
                self.json_shape.widen(Moment::parse_iso(cell.text).map_or(Shape::TEXT, Shape::of_moment))
            }
            CellKind::Field => {}
        }
        let text = cell.text.trim();
        let sample = || Sample { line, quoted: quote_value(cell.text) };
        if text.len() < cell.text.len() && cell.kind == CellKind::Field {
            self.first_padded.get_or_insert_with(sample);
        }
        if text.is_empty() {
            return;
        }
        if is_missing_word(text) {
            self.first_missing_word.get_or_insert_with(sample);
            return;
        }
        self.texts += 1;
        self.booleans += u64::from(is_boolean(text));

        let number_shape = |mark| match Number::parse(text, mark) {
            Some(number) => Some(if number.is_code { Shape::TEXT } else { Shape::of_number(&number) }),
            None => is_nan_or_infinity(text).then_some(Shape::NOT_FINITE),
        };
        let (has_point, has_comma) = (text.contains('.'), text.contains(','));
        self.has_point |= has_point;
        self.has_comma |= has_comma;
        let has_mark = has_point || has_comma;
        let numbers =
            if has_mark { DecimalMark::BOTH.map(number_shape) } else { [number_shape(DecimalMark::Point); 2] };
        self.numbers.add(numbers, has_mark, sample);

        let is_number = numbers.iter().any(Option::is_some);
        if is_number && text.starts_with('(') {
            self.first_in_brackets.get_or_insert_with(sample);
        }
        if !is_number && !self.has_non_number {
            self.has_non_number = !is_number_with_symbol(text);
            self.first_with_symbol.get_or_insert_with(sample);
        }
        let moments = if is_number { [None; 2] } else { DateOrder::BOTH.map(|order| Moment::parse(text, order)) };
        self.moments.add(moments.map(|moment| moment.map(Shape::of_moment)), moments[0] != moments[1], sample);
    }

    /// Whether every value is a number, or every value a date, or every value a boolean.
    pub fn is_typed(&self) -> bool {
        let mut readings = self.numbers.each.iter().chain(&self.moments.each);
        self.texts > 0 && (self.booleans == self.texts || readings.any(|reading| reading.fits == self.texts))
    }
}

impl Readings {
    fn add(&mut self, shapes: [Option<Shape>; 2], differ: bool, sample: impl Fn() -> Sample) {
        for (reading, shape) in self.each.iter_mut().zip(shapes) {
            match shape {
                Some(shape) => {
                    reading.fits += 1;
                    reading.shape.widen(shape);
                }
                None => _ = reading.first_misfit.get_or_insert_with(&sample),
            }
        }
        if differ && shapes.iter().all(Option::is_some) {
            self.first_doubtful.get_or_insert_with(sample);
        }
    }

    /// The reading that more of the values fit.
    pub fn better(&self) -> Option<usize> {
        let [one, other] = &self.each;
        (one.fits != other.fits).then_some(usize::from(other.fits > one.fits))
    }

    /// The reading that all of the values fit, if only one does.
    pub fn proven(&self) -> Option<usize> {
        self.better().filter(|&index| self.each[index].first_misfit.is_none())
    }
}

fn json_shape(text: &str) -> Shape {
    let scalar = || Number::parse(text, DecimalMark::Point).map(|number| Shape::of_number(&number));
    if is_boolean(text) { Shape::BOOLEAN } else { scalar().unwrap_or(Shape::VARIANT) }.in_json()
}
