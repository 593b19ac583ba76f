//! The two passes over all the files: settling the ingest's schema, and reading its rows.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::UTC;
use boathouse_variant as variant;
use datafusion_expr::binary::type_union_coercion;
use indicatif::ProgressBar;

use crate::Hints;
use crate::columnar::{self, Columnar};
use crate::columns::{is_same_name, target_column};
use crate::export::Format;
use crate::hive::{self, Partition};
use crate::input::{Content, Input};
use crate::records::{self, JsonLines, Record, Records};
use crate::rejects::Rejects;
use crate::values::{self, ColumnBuilder, Shape, TextColumn};

/// A batch is sent when it reaches either size.
pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 2 << 20;

pub struct Plan {
    pub schema: SchemaRef,
    /// What was decided that the user might not expect.
    pub notes: Vec<String>,
    files: Vec<FilePlan>,
    table: Option<Schema>,
}

struct FilePlan {
    input: Input,
    hints: Hints,
    /// Empty for Parquet and Arrow.
    text_columns: Vec<TextColumn>,
    partition: Partition,
    /// For each of the file's columns and then the partition's, its name and type on leaving the reader, and its place in the schema.
    fields: Vec<Field>,
    positions: Vec<usize>,
}

impl Plan {
    /// `table` is the schema of the table, if it exists.
    pub fn new(inputs: Vec<Input>, table: Option<Schema>, hints: Hints, progress: &ProgressBar) -> Result<Self> {
        let mut plan = Self { schema: Arc::new(Schema::empty()), notes: Vec::new(), files: Vec::new(), table };
        for input in inputs {
            let mut file = {
                let (text_columns, partition, fields, positions) = Default::default();
                FilePlan { input, hints: hints.clone(), text_columns, partition, fields, positions }
            };
            let notes = plan.survey(&mut file, progress).map_err(|error| file.input.blame(error))?;
            plan.add_partition(&mut file).map_err(|error| file.input.blame(error))?;
            plan.notes.extend(notes.iter().map(|note| file.input.label(note)));
            plan.files.push(file);
        }
        plan.notes.extend(plan.partition_note());
        plan.infer_text_fields();
        plan.notes.extend(BTreeSet::from_iter(plan.files.iter().flat_map(|file| file.partition.notes())));
        let mut fields = Vec::new();
        for file in &mut plan.files {
            file.positions = add_fields(&mut fields, &file.fields).map_err(|error| file.input.blame(error))?;
        }
        plan.schema = Arc::new(Schema::new(fields));
        Ok(plan)
    }

    /// Finds a file's columns, and returns the notes on it.
    fn survey(&self, file: &mut FilePlan, progress: &ProgressBar) -> Result<Vec<String>> {
        match (file.hints.format, file.input.content) {
            (Some(Format::Parquet), Content::Parquet)
            | (Some(Format::Csv | Format::Json), Content::Text)
            | (None, _) => {}
            (Some(format), _) => return Err(Error::invalid(format!("this is no {format} file"))),
        }
        if file.input.content != Content::Text {
            for field in Columnar::open(&file.input, &ProgressBar::hidden())?.schema.fields() {
                let name =
                    target_column(self.table.as_ref(), field.name(), file.hints.adds_columns)?.unwrap_or(field).name();
                file.fields.push(columnar::field_to_send(field).with_name(name).with_nullable(true));
            }
            progress.inc(file.input.size_bytes);
            return Ok(Vec::new());
        }
        file.hints = records::complete_hints(&file.input, &file.hints)?;
        let mut records = self.open_text(file, JsonLines::Parsed, progress)?;
        let mut survey = values::survey(records.as_mut(), self.table.as_ref(), &file.hints, &[])?;
        let has_new_columns = self.table.is_some() && survey.columns.iter().any(|column| column.target.is_none());
        if has_new_columns && file.hints.skips_bad_rows {
            // Only now can the rows be told that will be set aside, and they must have no say in the new columns.
            records = self.open_text(file, JsonLines::Parsed, &ProgressBar::hidden())?;
            let (known, _): (Vec<_>, Vec<_>) = survey.columns.into_iter().partition(|column| column.target.is_some());
            survey = values::survey(records.as_mut(), self.table.as_ref(), &file.hints, &known)?;
        }
        file.text_columns = survey.columns;
        Ok([records.notes(), survey.notes].concat())
    }

    fn add_partition(&self, file: &mut FilePlan) -> Result<()> {
        let names = file.fields.iter().map(Field::name).chain(file.text_columns.iter().map(|column| &column.name));
        let names: Vec<_> = names.map(String::as_str).collect();
        if let Some(path) = file.input.path().filter(|_| !file.hints.no_hive_partitions && !names.is_empty()) {
            file.partition = Partition::of(path, &names, self.table.as_ref(), &file.hints)?;
        }
        Ok(())
    }

    fn partition_note(&self) -> Option<String> {
        let columns = self.files.iter().flat_map(|file| &file.partition.columns);
        let names: BTreeSet<_> = columns.map(|column| format!("'{}'", column.name)).collect();
        let names = Vec::from_iter(names).join(", ");
        (!names.is_empty()).then(|| format!("the values of {names} come from the folders' names. {}", hive::OPT_OUT))
    }

    fn open_text(&self, file: &FilePlan, lines: JsonLines, progress: &ProgressBar) -> Result<Box<dyn Records>> {
        records::open(&file.input, self.table.as_ref(), &file.hints, lines, progress)
    }

    /// The type of a column that no table has must hold its values in all the text files and folders.
    fn infer_text_fields(&mut self) {
        let codes = Partition::code_columns(self.files.iter().map(|file| &file.partition));
        let mut shapes: HashMap<_, _> = codes.into_iter().map(|name| (name, Shape::TEXT)).collect();
        for column in self.files.iter().flat_map(|file| file.text_columns.iter().chain(&file.partition.columns)) {
            shapes.entry(column.name.to_lowercase()).or_default().widen(column.shape);
        }
        for file in &mut self.files {
            for column in file.text_columns.iter_mut().chain(&mut file.partition.columns) {
                let inferred =
                    || shapes.get(&column.name.to_lowercase()).copied().unwrap_or_default().to_field(&column.name);
                let field = column.target.as_ref().map_or_else(inferred, values::field_to_send);
                column.target.get_or_insert_with(|| field.clone());
                file.fields.push(field);
            }
        }
    }

    pub fn takes_whole_documents(&self) -> bool {
        records::whole_column(self.table.as_ref()).is_some()
    }

    /// With `rejects`, the hints must say that bad rows are skipped.
    pub fn read(
        &self,
        lines: JsonLines,
        progress: &ProgressBar,
        mut rejects: Option<&mut Rejects>,
        send: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for file in self.files.iter().filter(|file| !file.fields.is_empty()) {
            let partition = file.partition.to_arrays().map_err(|error| file.input.blame(error))?;
            // What goes wrong further on is no fault of the file's.
            let mut is_sending = false;
            let mut send = |columns: &[ArrayRef], rows| {
                let repeated = take_arrays(&partition, &UInt32Array::from_value(0, rows), None)?;
                let batch = columnar::conform(&[columns, &repeated].concat(), &file.positions, rows, &self.schema)?;
                let time_zone = file.hints.time_zone.as_deref().unwrap_or(UTC);
                send(file.partition.reconcile(batch, time_zone)?).inspect_err(|_| is_sending = true)
            };
            let outcome = match rejects.as_deref_mut() {
                Some(rejects) if file.input.content == Content::Text => self
                    .open_text(file, JsonLines::Parsed, progress)
                    .and_then(|records| rejects.read_text(&file.input, records, &file.text_columns, &mut send)),
                Some(rejects) => Columnar::open(&file.input, progress)
                    .and_then(|opened| rejects.read_batches(&file.input, opened.batches, &mut send)),
                None => self.read_file(file, lines, progress, &mut send),
            };
            outcome.map_err(|error| if is_sending { error } else { file.input.blame(error) })?;
        }
        rejects.map_or(Ok(()), Rejects::finish)
    }

    fn read_file(
        &self,
        file: &FilePlan,
        json_lines: JsonLines,
        progress: &ProgressBar,
        send: &mut dyn FnMut(&[ArrayRef], usize) -> Result<()>,
    ) -> Result<()> {
        if file.input.content != Content::Text {
            let mut batches = Columnar::open(&file.input, progress)?.batches;
            return batches.try_for_each(|batch| batch.and_then(|batch| send(batch.columns(), batch.num_rows())));
        }
        let mut records = self.open_text(file, json_lines, progress)?;
        let mut builders: Vec<_> = file.text_columns.iter().filter_map(ColumnBuilder::new).collect();
        let (mut record, mut lines, mut bytes) = (Record::default(), Vec::new(), 0);
        loop {
            let has_record = records.read(&mut record)?;
            if has_record {
                builders.iter_mut().try_for_each(|builder| builder.append(&record))?;
                lines.push(record.line);
                bytes += record.size_bytes() + 8 * builders.len();
            }
            if lines.len() >= BATCH_ROWS || bytes >= BATCH_BYTES || !has_record {
                let columns = builders.iter_mut().map(|builder| builder.finish(&lines)).collect::<Result<Vec<_>>>()?;
                send(&columns, lines.len())?;
                (lines, bytes) = (Vec::new(), 0);
            }
            if !has_record {
                return Ok(());
            }
        }
    }

    /// The server counts rows through the whole ingest. This finds the file and line of the one that its error names.
    pub fn place_in_files(&self, error: Error) -> Error {
        let placed = || {
            let (number, cause) = refused_row(&error)?;
            Some(Error::new(error.kind(), format!("{}: {cause}", self.find_row(number).ok()??)))
        };
        placed().unwrap_or(error)
    }

    /// `number` counts from 1.
    fn find_row(&self, number: usize) -> Result<Option<String>> {
        let mut seen = 0;
        for file @ FilePlan { input, .. } in self.files.iter().filter(|file| !file.fields.is_empty()) {
            if input.content == Content::Text {
                let (mut records, mut record) =
                    (self.open_text(file, JsonLines::Parsed, &ProgressBar::hidden())?, Record::default());
                while records.read(&mut record)? {
                    seen += 1;
                    if seen == number {
                        return Ok(Some(format!("{}, line {}", input.name, record.line)));
                    }
                }
                continue;
            }
            let before = seen;
            for batch in Columnar::open(input, &ProgressBar::hidden())?.batches {
                seen += batch?.num_rows();
                if seen >= number {
                    return Ok(Some(format!("{}, row {}", input.name, number - before)));
                }
            }
        }
        Ok(None)
    }
}

/// Merges a file's fields into those of the files before it, and returns their positions.
fn add_fields(all: &mut Vec<Field>, fields: &[Field]) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for field in fields {
        let position = all.iter().position(|known| is_same_name(known.name(), field.name())).unwrap_or(all.len());
        if positions.contains(&position) {
            return Err(Error::invalid(format!("two of its columns mean '{}'. Rename one.", field.name())));
        }
        positions.push(position);
        match all.get_mut(position) {
            Some(known) => *known = common_field(known, field)?,
            None => all.push(field.clone()),
        }
    }
    Ok(positions)
}

fn common_field(known: &Field, field: &Field) -> Result<Field> {
    let (one, other) = (known.data_type(), field.data_type());
    match (one, other) {
        (DataType::Null, _) => return Ok(field.clone().with_name(known.name())),
        (_, DataType::Null) => return Ok(known.clone()),
        _ => {}
    }
    let is_one_kind = are_alike(one, other) && variant::has_extension(known) == variant::has_extension(field);
    let common = if one == other { Some(one.clone()) } else { type_union_coercion(one, other) };
    common.filter(|_| is_one_kind).map(|common| known.clone().with_data_type(common)).ok_or_else(|| {
        let name = field.name();
        Error::invalid(format!("column '{name}' is {other} here, but {one} in an earlier file. Load the two apart."))
    })
}

/// Whether the types mean the same at every depth. Arrow would pair the fields of two structs by their position.
fn are_alike(one: &DataType, other: &DataType) -> bool {
    use DataType as D;
    let kind = |it: &D| (it.is_numeric(), it.is_temporal(), it.is_nested(), matches!(it, D::Timestamp(_, Some(_))));
    match (one, other) {
        (D::Null, _) | (_, D::Null) => true,
        (D::Struct(one), D::Struct(other)) => {
            let has_match = |field: &FieldRef| {
                other.find(field.name()).is_some_and(|(_, same)| are_alike(field.data_type(), same.data_type()))
            };
            one.len() == other.len() && one.iter().all(has_match)
        }
        (D::Map(one, _), D::Map(other, _)) => match (one.data_type(), other.data_type()) {
            (D::Struct(one), D::Struct(other)) => {
                one.iter().zip(other).all(|(a, b)| are_alike(a.data_type(), b.data_type()))
            }
            _ => false,
        },
        _ => match variant::element_of(one).zip(variant::element_of(other)) {
            Some((one, other)) => are_alike(one.data_type(), other.data_type()),
            None => kind(one) == kind(other),
        },
    }
}

/// The number from 1 of the row that the server's error names, and the error without it.
pub fn refused_row(error: &Error) -> Option<(usize, String)> {
    let message = error.to_string();
    let (column, rest) = message.strip_prefix("column ")?.split_once(", row ")?;
    let (row, cause) = rest.split_once(": ")?;
    Some((row.parse().ok()?, format!("column {column}: {cause}")))
}
