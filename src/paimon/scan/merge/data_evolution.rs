//! Data evolution: several files hold columns of the same rows, and each column comes from the newest file that has it.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::Footprint;
use boathouse_base::schema::{Field, Type, arrow_schema};
use boathouse_datafile::read::BatchStream;
use boathouse_table::DataFile;
use datafusion_execution::memory_pool::MemoryReservation;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::file::{FileReader, stored_fields};
use crate::scan::splits::{Member, members};

/// A file among those that are read, and a column among those that are read from it.
type Place = (usize, usize);

enum Source {
    Missing,
    Whole(Place),
    /// A struct whose fields were written separately. It is NULL where all its `parts` are.
    Parts {
        parts: Vec<Place>,
        fields: Vec<Option<Place>>,
    },
}

pub fn read(reader: &FileReader, files: &[Arc<DataFile>], fields: &[Field]) -> Result<BatchStream> {
    let mut files = members(files)?;
    // The files of a BLOB or VECTOR column stay after the column is dropped.
    files.retain(|(_, file)| !file.entry.file.name.ends_with(".blob") && !file.entry.file.name.contains(".vector."));
    files.sort_by_key(|&(_, file)| Reverse((file.entry.file.max_sequence, &file.entry.file.name)));
    // The oldest file has the deletion vector of them all.
    let Some(oldest) = files.last().map(|(file, _)| Arc::clone(file)) else { return Ok(stream::empty().boxed()) };
    check_same_rows(&files)?;

    let stored = files.iter().map(|(_, file)| stored_fields(file)).collect::<Result<Vec<_>>>()?;
    let mut plan = Plan { stored: &stored, reads: Vec::new() };
    let sources = fields.iter().map(|field| plan.source(field)).collect::<Result<_>>()?;
    if plan.reads.is_empty() {
        plan.reads.push((files.len() - 1, Vec::new()));
    }
    let shared = reader.shared_among(plan.reads.len());
    let open = |(file, fields): (usize, Vec<Field>)| shared.clone().rows(files[file].0.clone(), fields.into());
    let (opening, reader, output) =
        (try_join_all(plan.reads.into_iter().map(open)), reader.clone(), arrow_schema(fields));
    let rows = async move {
        let inputs = opening.await?.into_iter().map(|rest| Input { rest, rows: None }).collect();
        let zip = Zip { inputs, sources, output, reservation: reader.reservation() };
        reader.without_deleted(&oldest, stream::try_unfold(zip, Zip::next).boxed()).await
    };
    Ok(stream::once(rows).try_flatten().boxed())
}

fn check_same_rows(files: &[Member<'_>]) -> Result<()> {
    let rows = |(file, stored): &Member<'_>| stored.entry.file.first_row_id.map(|first| (first, file.row_count));
    match files.windows(2).find(|pair| rows(&pair[0]).is_none() || rows(&pair[0]) != rows(&pair[1])) {
        Some([(left, _), (right, _)]) => Err(Error::unsupported(format!(
            "data evolution: the files {} and {} share only some of their row ids. Compact the table with Java Paimon.",
            left.location, right.location
        ))),
        _ => Ok(()),
    }
}

struct Plan<'a> {
    /// The columns of each file, from the newest to the oldest.
    stored: &'a [Vec<Field>],
    /// The files that are needed, and what is read from each.
    reads: Vec<(usize, Vec<Field>)>,
}

impl Plan<'_> {
    fn read(&mut self, file: usize, field: &Field) -> Place {
        let input = self.reads.iter().position(|(other, _)| *other == file).unwrap_or_else(|| {
            self.reads.push((file, Vec::new()));
            self.reads.len() - 1
        });
        let fields = &mut self.reads[input].1;
        fields.push(field.clone());
        (input, fields.len() - 1)
    }

    fn source(&mut self, field: &Field) -> Result<Source> {
        let files = self.stored.iter().enumerate();
        let mut holders =
            files.filter_map(|(file, columns)| Some((file, columns.iter().find(|old| old.id == field.id)?)));
        let Type::Struct(wanted) = &field.data_type else {
            return Ok(holders.next().map_or(Source::Missing, |(file, _)| Source::Whole(self.read(file, field))));
        };
        let (mut parts, mut fields) = (Vec::new(), vec![None; wanted.len()]);
        for (file, stored) in holders {
            let children = stored.data_type.children();
            let gives =
                |child: &usize| fields[*child].is_none() && children.iter().any(|old| old.id == wanted[*child].id);
            let given: Vec<_> = (0..wanted.len()).filter(gives).collect();
            if parts.is_empty() || !given.is_empty() {
                let place = self.read(file, field);
                given.into_iter().for_each(|child| fields[child] = Some(place));
                parts.push(place);
            }
        }
        Ok(match parts[..] {
            [] => Source::Missing,
            [place] => Source::Whole(place),
            _ => Source::Parts { parts, fields },
        })
    }
}

struct Input {
    rest: BatchStream,
    /// What is left of its current batch.
    rows: Option<RecordBatch>,
}

impl Input {
    async fn refill(&mut self) -> Result<()> {
        while self.rows.as_ref().is_none_or(|rows| rows.num_rows() == 0) {
            self.rows = self.rest.try_next().await?;
            if self.rows.is_none() {
                break;
            }
        }
        Ok(())
    }
}

/// Reads files side by side. It only slices their batches.
struct Zip {
    inputs: Vec<Input>,
    sources: Vec<Source>,
    output: SchemaRef,
    reservation: MemoryReservation,
}

impl Zip {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        try_join_all(self.inputs.iter_mut().map(Input::refill)).await?;
        // The streams end together, since each file's row count is checked.
        let held: Option<Vec<_>> = self.inputs.iter_mut().map(|input| input.rows.as_mut()).collect();
        let Some(mut held) = held else { return Ok(None) };
        self.reservation.resize(held.iter().map(|rows| Footprint::of(rows)).sum());
        let length = held.iter().map(|rows| rows.num_rows()).min().unwrap_or(0);
        let column = |(input, position): Place| held[input].column(position).slice(0, length);
        let columns = self.sources.iter().zip(self.output.fields()).map(|(source, field)| -> Result<ArrayRef> {
            Ok(match (source, field.data_type()) {
                (Source::Whole(place), _) => column(*place),
                (Source::Parts { parts, fields }, DataType::Struct(children)) => {
                    let values =
                        fields.iter().zip(children).enumerate().map(|(position, (place, child))| match place {
                            Some(place) => column(*place).as_struct().column(position).clone(),
                            None => new_null_array(child.data_type(), length),
                        });
                    let parts: Vec<_> = parts.iter().copied().map(column).collect();
                    let nulls: NullBuffer =
                        (0..length).map(|row| parts.iter().any(|part| part.is_valid(row))).collect();
                    Arc::new(StructArray::try_new(children.clone(), values.collect(), Some(nulls))?)
                }
                (_, data_type) => new_null_array(data_type, length),
            })
        });
        let options = RecordBatchOptions::new().with_row_count(Some(length));
        let batch = RecordBatch::try_new_with_options(self.output.clone(), columns.collect::<Result<_>>()?, &options)?;
        held.iter_mut().for_each(|rows| **rows = rows.slice(length, rows.num_rows() - length));
        Ok(Some((batch, self)))
    }
}

#[cfg(test)]
mod tests {
    use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};

    use super::super::value::{Value, to_array};
    use super::*;

    /// PyPaimon writes only whole columns, so the interop tests cannot cover this.
    #[tokio::test]
    async fn a_struct_is_put_together_from_the_files_of_its_fields() {
        let column = |ids: &[i32]| {
            let fields = ids.iter().map(|id| Field::new(format!("f{id}"), Type::Int).with_id(*id));
            Field::new("s", Type::Struct(fields.collect())).with_id(0)
        };
        let row = |values: [Option<i64>; 3]| Value::List(values.map(|n| n.map_or(Value::Null, Value::Integer)).into());
        let (wanted, stored) = (column(&[1, 2, 3]), [&[2][..], &[2], &[1, 2]].map(|ids| vec![column(ids)]));
        let mut plan = Plan { stored: &stored, reads: Vec::new() };
        let sources = vec![plan.source(&wanted).unwrap()];
        assert_eq!(plan.reads.iter().map(|(file, _)| *file).collect::<Vec<_>>(), [0, 2]);

        let output = arrow_schema(std::slice::from_ref(&wanted));
        let input = |rows: [Value; 3]| {
            let array = to_array(&rows.each_ref(), output.field(0).data_type()).unwrap();
            Input {
                rest: stream::empty().boxed(),
                rows: Some(RecordBatch::try_new(output.clone(), vec![array]).unwrap()),
            }
        };
        let (new, old) = (row([None, Some(9), None]), row([Some(1), Some(2), None]));
        let inputs = vec![input([new, Value::Null, Value::Null]), input([old.clone(), old, Value::Null])];
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let zip = Zip { inputs, sources, output, reservation: MemoryConsumer::new("zip").register(&pool) };
        let (rows, _) = zip.next().await.unwrap().unwrap();
        let expected = [row([Some(1), Some(9), None]), row([Some(1), None, None]), Value::Null];
        assert_eq!([0, 1, 2].map(|at| Value::of(rows.column(0), at).unwrap()), expected);
    }
}
