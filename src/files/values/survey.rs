//! The first pass over a text file: settles how each column is read, or refuses to guess.

use arrow::datatypes::{DataType, Field, Schema};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::UTC;

use super::builder::ColumnBuilder;
use super::empty_strings::Writer;
use super::moment::DateOrder;
use super::number::DecimalMark;
use super::odd_rows;
use super::profile::{Profile, Readings, Sample};
use super::shape::Shape;
use crate::columns::target_column;
use crate::hints::{BinaryForm, Hints};
use crate::records::{Record, Records, Syntax};

/// The first row is compared with those up to this one, to tell whether it holds units.
const SAMPLE_ROWS: u64 = 100;

pub struct TextColumn {
    /// Its place in the file's records.
    pub index: usize,
    pub name: String,
    /// The table's column. For a new table it is known once every file has given its `shape`.
    pub target: Option<Field>,
    pub shape: Shape,
    pub decimal: DecimalMark,
    pub date_order: DateOrder,
    /// Whether `""` is an empty string, or else NULL.
    pub keeps_empty_strings: bool,
    pub binary: Option<BinaryForm>,
    pub time_zone: String,
}

impl TextColumn {
    pub fn new(index: usize, name: String, target: Option<Field>, hints: &Hints) -> Self {
        let (shape, decimal, date_order, keeps_empty_strings) = Default::default();
        let (binary, time_zone) = (hints.binary, hints.time_zone.as_deref().unwrap_or(UTC).into());
        Self { index, name, target, shape, decimal, date_order, keeps_empty_strings, binary, time_zone }
    }
}

pub struct Survey {
    pub columns: Vec<TextColumn>,
    pub notes: Vec<String>,
}

/// A row that does not fit the `known` columns is passed over.
pub fn survey(
    records: &mut dyn Records,
    table: Option<&Schema>,
    hints: &Hints,
    known: &[TextColumn],
) -> Result<Survey> {
    let syntax = records.syntax();
    let (mut profiles, has_bad_rows) =
        if syntax == Syntax::JsonDocuments { Default::default() } else { profile(records, hints, known)? };
    profiles.resize_with(records.names().len(), Profile::default);
    let conventions = FileConventions {
        hints,
        syntax,
        files_decimal: agreed(profiles.iter().map(|profile| &profile.numbers)),
        files_date_order: agreed(profiles.iter().map(|profile| &profile.moments)),
    };
    let writer = Writer::of(&profiles, records.names(), records.has_bare_name(), hints);
    let mut survey = Survey { columns: Vec::new(), notes: Vec::new() };
    for (index, (name, profile)) in records.names().iter().zip(&profiles).enumerate() {
        let has_values =
            profile.texts > 0 || profile.first_missing_word.is_some() || profile.json_shape != Shape::default();
        if name.is_empty() && !has_values {
            continue;
        }
        let name = if name.is_empty() { format!("column_{}", index + 1) } else { name.clone() };
        let target = target_column(table, &name, hints.adds_columns)?.map(|field| field.as_ref().clone());
        let is_key_of_bad_rows = has_bad_rows && !has_values && target.is_none() && syntax == Syntax::JsonObjects;
        if is_key_of_bad_rows {
            continue;
        }
        let mut column = TextColumn::new(index, name, target, hints);
        conventions.settle(&mut column, profile)?;
        column.keeps_empty_strings = writer.keeps_empty_strings(&column, &profile.quoting, hints, &mut survey.notes)?;
        survey.notes.extend(conventions.note(&column, profile));
        survey.columns.push(column);
    }
    if survey.columns.is_empty() {
        survey.notes.push("it is empty.".into());
    }
    Ok(survey)
}

/// Also tells whether any row was passed over.
fn profile(records: &mut dyn Records, hints: &Hints, known: &[TextColumn]) -> Result<(Vec<Profile>, bool)> {
    let checks_rows = matches!(records.syntax(), Syntax::Csv { .. }) && !hints.keep_all_rows;
    let mut profiles = Vec::new();
    let observe = |profiles: &mut Vec<Profile>, record: &Record| {
        if record.width() > profiles.len() {
            profiles.resize_with(record.width(), Profile::default);
        }
        for (column, cell) in record.cells() {
            profiles[column].observe(cell, record.line);
        }
        for (column, &is_quoted) in record.quoted().iter().enumerate() {
            profiles[column].quoting.observe(record, column, is_quoted);
        }
    };
    let fits = |record: &Record| {
        let mut builders = known.iter().filter_map(ColumnBuilder::new);
        builders.all(|mut builder| builder.append(record).and_then(|()| builder.finish(&[record.line])).is_ok())
    };
    let (mut first, mut last, mut record, mut others) = (None, Record::default(), Record::default(), Vec::new());
    let (mut count, mut has_bad_rows) = (0, false);
    loop {
        match records.read(&mut record) {
            Err(_) if record.is_bad && hints.skips_bad_rows => {
                (record.is_bad, has_bad_rows) = (false, true);
                continue;
            }
            Ok(true) if !fits(&record) => {
                has_bad_rows = true;
                continue;
            }
            Ok(true) => boathouse_base::interrupt::checkpoint()?,
            end => break end.map(drop)?,
        }
        observe(&mut profiles, &record);
        count += 1;
        if checks_rows {
            odd_rows::refuse_repeated_header(&record, records.names())?;
            match count {
                1 => first = Some(record.clone()),
                ..=SAMPLE_ROWS => observe(&mut others, &record),
                _ => {}
            }
            std::mem::swap(&mut last, &mut record);
        }
    }
    if let Some(first) = first.filter(|_| count > 1) {
        odd_rows::refuse_units(&first, &others)?;
        odd_rows::refuse_totals(&last)?;
    }
    Ok((profiles, has_bad_rows))
}

/// The reading that some columns prove, if no other column proves the opposite.
fn agreed<'a>(columns: impl Iterator<Item = &'a Readings>) -> Option<usize> {
    let mut proofs = columns.filter_map(Readings::proven);
    proofs.next().filter(|first| proofs.all(|other| other == *first))
}

/// What holds for the whole file. Readings are indexes into `DecimalMark::BOTH` and `DateOrder::BOTH`.
struct FileConventions<'a> {
    hints: &'a Hints,
    syntax: Syntax,
    files_decimal: Option<usize>,
    files_date_order: Option<usize>,
}

impl FileConventions<'_> {
    fn settle(&self, column: &mut TextColumn, profile: &Profile) -> Result<()> {
        let infers = column.target.is_none() && matches!(self.syntax, Syntax::Csv { .. });
        let all_fit = |readings: &Readings| infers && readings.each.iter().any(|reading| reading.fits == profile.texts);
        let target_is =
            |test: fn(&DataType) -> bool| column.target.as_ref().is_some_and(|field| test(field.data_type()));
        let shape_under = |readings: &Readings, index: usize| match &readings.each[index] {
            reading if reading.fits == profile.texts => reading.shape,
            _ => Shape::TEXT,
        };
        column.shape = if target_is(DataType::is_numeric) || all_fit(&profile.numbers) {
            column.decimal = self.decimal_mark(column, profile)?;
            shape_under(&profile.numbers, column.decimal as usize)
        } else if target_is(DataType::is_temporal) || all_fit(&profile.moments) {
            column.date_order = self.date_order(column, &profile.moments)?;
            shape_under(&profile.moments, column.date_order as usize)
        } else if !infers {
            profile.json_shape
        } else if profile.booleans == profile.texts {
            Shape::BOOLEAN
        } else {
            Shape::TEXT
        };
        Ok(())
    }

    fn decimal_mark(&self, column: &TextColumn, profile: &Profile) -> Result<DecimalMark> {
        let numbers = &profile.numbers;
        let delimiter = if let Syntax::Csv { delimiter } = self.syntax { delimiter } else { b',' };
        if let Some(mark) = self.hints.decimal {
            return Ok(mark);
        }
        let proven = numbers.better().or(self.files_decimal).map(|index| DecimalMark::BOTH[index]);
        let Some(doubtful) = numbers.first_doubtful.as_ref().filter(|_| proven.is_none()) else {
            // Between commas, a quoted "1,5" may as well be a list, so only a table's column makes it a number.
            let may_be_list = delimiter == b',' && column.target.is_none() && numbers.better().is_some();
            return Ok(proven.filter(|_| !may_be_list).unwrap_or_default());
        };
        // Other delimiters than semicolons are chosen because the comma is not the decimal mark.
        match (delimiter, profile.has_comma, profile.has_point) {
            (other, false, true) if other != b';' => Ok(DecimalMark::Point),
            _ => Err(ambiguous(
                column,
                doubtful,
                "may have a decimal mark or a thousands separator. Add --decimal point or --decimal comma",
            )),
        }
    }

    fn date_order(&self, column: &TextColumn, moments: &Readings) -> Result<DateOrder> {
        let proven = moments.better().or(self.files_date_order).map(|index| DateOrder::BOTH[index]);
        match (self.hints.date_order.or(proven), &moments.first_doubtful) {
            (None, Some(doubtful)) => Err(ambiguous(
                column,
                doubtful,
                "may have the day or the month first. Add --date-order dmy or --date-order mdy",
            )),
            (order, _) => Ok(order.unwrap_or_default()),
        }
    }

    fn note(&self, column: &TextColumn, profile: &Profile) -> Option<String> {
        let is_typed = match &column.target {
            Some(field) => !field.data_type().is_string(),
            None => column.shape.is_typed(),
        };
        let say = |Sample { line, quoted }: &Sample, what: &str| {
            format!("line {line}: column '{}': {quoted} {what}", column.name)
        };
        if is_typed {
            let negative = profile.first_in_brackets.as_ref().map(|number| say(number, "is loaded as negative."));
            return negative.or(profile.first_missing_word.as_ref().map(|word| say(word, "is loaded as NULL.")));
        }
        let readings = profile.numbers.each.iter().chain(&profile.moments.each);
        let nearly_fit = readings.filter(|reading| 2 * reading.fits > profile.texts && reading.shape.is_typed());
        let misfit = nearly_fit.filter_map(|reading| reading.first_misfit.as_ref()).max_by_key(|misfit| misfit.line);
        let misfit = misfit.map(|misfit| say(misfit, "is unlike the other values, so the column is STRING."));
        let with_symbol = profile.first_with_symbol.as_ref().filter(|_| !profile.has_non_number);
        let misfit = with_symbol.map(|value| say(value, "is no plain number, so the column is STRING.")).or(misfit);
        let misfit = misfit.filter(|_| column.target.is_none() && matches!(self.syntax, Syntax::Csv { .. }));
        misfit.or_else(|| profile.first_padded.as_ref().map(|padded| say(padded, "keeps the spaces around it.")))
    }
}

fn ambiguous(column: &TextColumn, Sample { line, quoted }: &Sample, why: &str) -> Error {
    Error::invalid(format!("line {line}: column '{}': {quoted} {why}.", column.name))
}
