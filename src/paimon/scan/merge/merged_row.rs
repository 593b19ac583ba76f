//! A row that is put together from several versions of a key. It refers to their values, and copies none until the end.

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use boathouse_base::error::{Error, Result};

use super::value::{Value, to_array};

/// A batch, and a row in it.
pub type Place = (usize, usize);

#[derive(Clone, Debug, Default)]
pub enum Cell {
    #[default]
    Null,
    Stored(Place),
    Computed(Value),
}

/// One column of all the batches that are being merged.
pub struct Column<'a>(pub Vec<&'a dyn Array>);

impl Column<'_> {
    pub fn is_null(&self, cell: &Cell) -> bool {
        match cell {
            Cell::Null => true,
            Cell::Stored((batch, row)) => self.0[*batch].is_null(*row),
            Cell::Computed(value) => value.is_null(),
        }
    }

    pub fn value(&self, cell: Cell) -> Result<Value> {
        match cell {
            Cell::Null => Ok(Value::Null),
            Cell::Stored((batch, row)) => Value::of(self.0[batch], row),
            Cell::Computed(value) => Ok(value),
        }
    }

    pub fn gather(&self, cells: &[Cell]) -> Result<ArrayRef> {
        let mut computed = Vec::new();
        let places = cells.iter().map(|cell| {
            computed.push(match cell {
                Cell::Stored(place) => return *place,
                Cell::Null => &Value::Null,
                Cell::Computed(value) => value,
            });
            (self.0.len(), computed.len() - 1)
        });
        let places: Vec<_> = places.collect();
        let stored = self.0.first().ok_or_else(|| Error::internal("a merged row comes from no batch"))?;
        let computed = to_array(&computed, stored.data_type())?;
        Ok(interleave(&[&self.0[..], &[computed.as_ref()]].concat(), &places)?)
    }
}

pub struct MergedRow<'a> {
    pub columns: &'a [Column<'a>],
    pub cells: Vec<Cell>,
    /// For each column, whether `first_value` has made its choice.
    pub has_first: Vec<bool>,
}

impl<'a> MergedRow<'a> {
    pub fn new(columns: &'a [Column<'a>]) -> Self {
        Self { columns, cells: vec![Cell::Null; columns.len()], has_first: vec![false; columns.len()] }
    }

    /// Starts a key. The columns that no engine works out, such as the key, stay those of this version.
    pub fn start(&mut self, newest: Place) {
        self.cells.fill(Cell::Stored(newest));
        self.has_first.fill(false);
    }

    /// After a removal, the columns start from what the delete carries. A NULL is no first value.
    pub fn restart(&mut self, positions: impl IntoIterator<Item = usize>, delete: Place) {
        for position in positions {
            self.cells[position] = Cell::Stored(delete);
            self.has_first[position] &= !self.columns[position].is_null(&self.cells[position]);
        }
    }

    pub fn set(&mut self, positions: impl IntoIterator<Item = usize>, cell: &Cell) {
        positions.into_iter().for_each(|position| self.cells[position] = cell.clone());
    }
}
