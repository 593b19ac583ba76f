//! Paimon's aggregate functions, which fold one column of a key's versions.

mod arithmetic;
mod bitmaps;
mod collections;
mod hll;
mod nested;
mod theta;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::{Field, Type};

use self::arithmetic::Arithmetic;
use self::nested::NestedTable;
use super::merged_row::{Cell, MergedRow, Place};
use super::value::Value;
use crate::spec::options::Options;
use crate::spec::types::is_text;

pub struct Aggregator {
    column: String,
    name: String,
    function: Function,
    ignores_retractions: bool,
}

/// What becomes of a retraction that is merged before the key's older versions are known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retraction {
    Ignored,
    /// It can be merged now, and still has its effect on the older versions.
    Merges,
    /// It is lost, which matters unless a later value follows.
    Clears,
    NeedsOlder,
}

enum Function {
    /// `primary-key`: the value of the newest version, even if that is a retraction.
    Newest,
    LastValue,
    LastNonNullValue,
    FirstValue,
    FirstNonNullValue,
    /// Also `bool_and`.
    Min,
    /// Also `bool_or`.
    Max,
    Sum(Arithmetic),
    Product(Arithmetic),
    ListAgg {
        delimiter: String,
        is_distinct: bool,
    },
    Collect {
        is_distinct: bool,
    },
    MergeMap,
    /// With the position of the time among the fields of the map's values.
    MergeMapWithKeyTime(usize),
    NestedUpdate(NestedTable),
    NestedPartialUpdate(NestedTable),
    /// Of two serialized bitmaps or sketches. It gives `None` if one is malformed.
    Union(fn(&[u8], &[u8]) -> Option<Vec<u8>>),
}

impl Function {
    fn new(name: &str, field: &Field, options: &Options) -> Result<Self> {
        let key = |option: &str| format!("fields.{}.{option}", field.name);
        let data_type = &field.data_type;
        let overflow = key(&format!("{name}.fail-on-overflow"));
        let arithmetic = || Arithmetic::new(data_type, options.get(&overflow).map(|_| options.is_on(&overflow)));
        let is_distinct = options.is_on(&key("distinct"));
        let is_ordered = data_type.children().is_empty() && *data_type != Type::Variant;
        let union = |union| (*data_type == Type::Binary).then_some(Self::Union(union));
        let function = match name {
            "last_value" => Some(Self::LastValue),
            "last_non_null_value" => Some(Self::LastNonNullValue),
            "first_value" => Some(Self::FirstValue),
            "first_non_null_value" | "first_not_null_value" => Some(Self::FirstNonNullValue),
            "min" => is_ordered.then_some(Self::Min),
            "max" => is_ordered.then_some(Self::Max),
            "bool_and" => (*data_type == Type::Boolean).then_some(Self::Min),
            "bool_or" => (*data_type == Type::Boolean).then_some(Self::Max),
            "sum" => arithmetic().map(Self::Sum),
            "product" => arithmetic().map(Self::Product),
            "listagg" => is_text(data_type).then(|| {
                let delimiter = options.get(&key("list-agg-delimiter")).unwrap_or(",").into();
                Self::ListAgg { delimiter, is_distinct }
            }),
            "collect" => matches!(data_type, Type::Array(_)).then_some(Self::Collect { is_distinct }),
            "merge_map" => matches!(data_type, Type::Map { .. }).then_some(Self::MergeMap),
            "merge_map_with_keytime" => {
                collections::time_position(data_type, options, &key("ts-field"))?.map(Self::MergeMapWithKeyTime)
            }
            "nested_update" => NestedTable::new(field, options, false)?.map(Self::NestedUpdate),
            "nested_partial_update" => NestedTable::new(field, options, true)?.map(Self::NestedPartialUpdate),
            "rbm32" => union(bitmaps::union_32),
            "rbm64" => union(bitmaps::union_64),
            "hll_sketch" => union(hll::union),
            "theta_sketch" => union(theta::union),
            "primary-key" => Some(Self::Newest),
            _ => return Err(Error::unsupported(format!("Boathouse does not have the aggregate function '{name}'"))),
        };
        function.ok_or_else(|| {
            Error::invalid(format!("the aggregate function '{name}' does not take the type {data_type}"))
        })
    }
}

/// Refuses a function that we do not have, also where no merge engine would call it.
pub fn check_function_name(field: &Field, options: &Options) -> Result<()> {
    match options.aggregate_function(field).map(|name| Aggregator::new(name, field, options)) {
        Some(Err(error)) if error.kind() == ErrorKind::Unsupported => Err(error),
        _ => Ok(()),
    }
}

impl Aggregator {
    pub fn new(name: &str, field: &Field, options: &Options) -> Result<Self> {
        let in_column = |error: Error| error.context(format!("column '{}'", field.name));
        Ok(Self {
            column: field.name.clone(),
            name: name.into(),
            function: Function::new(name, field, options).map_err(in_column)?,
            ignores_retractions: options.is_on(&format!("fields.{}.ignore-retract", field.name)),
        })
    }

    pub fn check_writes(&mut self) {
        if let Function::Sum(numbers) | Function::Product(numbers) = &mut self.function {
            numbers.checks_write = true;
        }
    }

    /// Adds the value at `place` to the row's. One that `is_late` comes before all that the row has so far.
    pub fn add(&self, row: &mut MergedRow<'_>, position: usize, place: Place, is_late: bool) -> Result<()> {
        let (so_far, input) = (std::mem::take(&mut row.cells[position]), Cell::Stored(place));
        // Java's `collect` appends a late value too, unless it is wrapped to ignore retractions.
        let appends = matches!(self.function, Function::Collect { .. }) && !self.ignores_retractions;
        let (older, newer) = if is_late && !appends { (input, so_far) } else { (so_far, input) };
        row.cells[position] = self.combine(row, position, older, newer).map_err(|error| self.named(error))?;
        Ok(())
    }

    fn combine(&self, row: &mut MergedRow<'_>, position: usize, older: Cell, newer: Cell) -> Result<Cell> {
        let (column, has_first) = (&row.columns[position], &mut row.has_first[position]);
        let computed = match &self.function {
            Function::LastValue | Function::Newest => return Ok(newer),
            Function::FirstNonNullValue => return Ok(if column.is_null(&older) { newer } else { older }),
            Function::FirstValue => {
                return Ok(if std::mem::replace(has_first, true) { older } else { newer });
            }
            Function::Collect { is_distinct: true } if !(column.is_null(&older) && column.is_null(&newer)) => {
                collections::collect(column.value(older)?, column.value(newer)?, true)
            }
            _ if column.is_null(&newer) => return Ok(older),
            // These functions normalize even a first value.
            Function::ListAgg { delimiter, is_distinct } => {
                collections::list_agg(column.value(older)?, column.value(newer)?, delimiter, *is_distinct)
            }
            Function::NestedUpdate(table) => table.update(column.value(older)?, column.value(newer)?)?,
            Function::NestedPartialUpdate(table) => table.update_partly(column.value(older)?, column.value(newer)?)?,
            Function::LastNonNullValue => return Ok(newer),
            _ if column.is_null(&older) => return Ok(newer),
            Function::Min | Function::Max => {
                let grows = column.value(older.clone())? < column.value(newer.clone())?;
                return Ok(if grows == matches!(self.function, Function::Max) { newer } else { older });
            }
            Function::Sum(numbers) => numbers.add(&column.value(older)?, &column.value(newer)?)?,
            Function::Product(numbers) => numbers.multiply(&column.value(older)?, &column.value(newer)?)?,
            Function::Collect { .. } => collections::collect(column.value(older)?, column.value(newer)?, false),
            Function::MergeMap => collections::merge_maps(column.value(older)?, column.value(newer)?, None),
            Function::MergeMapWithKeyTime(time) => {
                collections::merge_maps(column.value(older)?, column.value(newer)?, Some(*time))
            }
            Function::Union(union) => {
                let (older, newer) = (column.value(older)?, column.value(newer)?);
                let bytes = older.bytes().zip(newer.bytes()).and_then(|(older, newer)| union(older, newer));
                Value::Bytes(bytes.ok_or_else(|| Error::invalid("a value is not in the function's binary format"))?)
            }
        };
        Ok(Cell::Computed(computed))
    }

    /// An error if the function cannot retract.
    pub fn retraction(&self) -> Result<Retraction> {
        Ok(match self.function {
            _ if self.ignores_retractions => Retraction::Ignored,
            Function::Newest | Function::LastValue | Function::Sum(_) => Retraction::Merges,
            Function::LastNonNullValue => Retraction::Clears,
            Function::Product(_) | Function::Collect { .. } | Function::MergeMap | Function::NestedUpdate(_) => {
                Retraction::NeedsOlder
            }
            _ => {
                return Err(self.named(Error::invalid(format!(
                    "it cannot apply a delete or an update's old row. Set 'fields.{}.ignore-retract' = 'true' to skip them.",
                    self.column
                ))));
            }
        })
    }

    /// Whether a value that is not NULL replaces all that came before.
    pub fn replaces(&self) -> bool {
        matches!(self.function, Function::Newest | Function::LastValue | Function::LastNonNullValue)
    }

    pub fn is_commutative(&self) -> bool {
        matches!(
            self.function,
            Function::Min | Function::Max | Function::Sum(_) | Function::Product(_) | Function::Union(_)
        )
    }

    pub fn minds_grouping(&self) -> bool {
        matches!(&self.function, Function::Sum(numbers) | Function::Product(numbers) if numbers.minds_grouping())
    }

    /// Whether some stored value could make it fail on a new one, or on a retraction.
    pub fn can_fail(&self, has_retractions: bool) -> bool {
        match &self.function {
            Function::Sum(numbers) => numbers.refuses_overflow(),
            Function::Product(numbers) => numbers.refuses_overflow() || has_retractions,
            function => matches!(function, Function::Union(_)),
        }
    }

    /// Takes the value at `place` out of the row's.
    pub fn retract(&self, row: &mut MergedRow<'_>, position: usize, place: Place) -> Result<()> {
        if self.retraction()? != Retraction::Ignored {
            let so_far = std::mem::take(&mut row.cells[position]);
            row.cells[position] =
                self.without(row, position, so_far, Cell::Stored(place)).map_err(|e| self.named(e))?;
        }
        Ok(())
    }

    fn without(&self, row: &MergedRow<'_>, position: usize, so_far: Cell, input: Cell) -> Result<Cell> {
        let column = &row.columns[position];
        let computed = match &self.function {
            Function::Newest => return Ok(input),
            Function::LastValue => Value::Null,
            _ if column.is_null(&input) => return Ok(so_far),
            Function::LastNonNullValue => Value::Null,
            Function::Sum(numbers) => numbers.subtract(&column.value(so_far)?, &column.value(input)?)?,
            _ if column.is_null(&so_far) => Value::Null,
            Function::Product(numbers) => numbers.divide(&column.value(so_far)?, &column.value(input)?)?,
            Function::Collect { .. } => collections::without_elements(column.value(so_far)?, &column.value(input)?),
            Function::MergeMap => collections::without_keys(column.value(so_far)?, &column.value(input)?),
            Function::NestedUpdate(table) => table.retract(column.value(so_far)?, column.value(input)?)?,
            _ => return Err(Error::internal("a function that cannot retract was asked to")),
        };
        Ok(Cell::Computed(computed))
    }

    fn named(&self, error: Error) -> Error {
        error.context(format!("column '{}', aggregate function '{}'", self.column, self.name))
    }
}
