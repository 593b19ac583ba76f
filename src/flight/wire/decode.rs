//! From the messages of a DoPut to record batches that are known to be valid Arrow.
//!
//! arrow-flight's own decoder copies each message's body, and trusts the sizes that the client declares.

use arrow::array::{ArrayData, Decimal128Array, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow_flight::{FlightData, FlightDescriptor};
use boathouse_base::error::{Error, Result};
use boathouse_base::ipc::{Decoder, malformed};
use boathouse_base::memory::expanded_bytes;
use boathouse_datafile::read::BatchStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};

use super::encode::INLINE_BYTES;
use crate::server::limits::{MAX_PARAMETER_BYTES, MAX_UNPACKED_BYTES};

/// The Arrow messages of a DoPut.
pub struct Upload(BoxStream<'static, Result<FlightData>>);

impl Upload {
    pub async fn open(mut messages: BoxStream<'static, Result<FlightData>>) -> Result<(FlightDescriptor, Self)> {
        // Such a stream does not even tell a harmless append from a `replace`, so it cannot be acknowledged.
        let mut first = messages.try_next().await?.ok_or_else(|| {
            Error::invalid(
                "the stream is empty, so it names no table. ADBC sends nothing for a table or reader with no rows: \
                 skip the call, or pass one empty record batch.",
            )
        })?;
        let descriptor =
            first.flight_descriptor.take().ok_or_else(|| Error::invalid("a DoPut must start with a descriptor"))?;
        let all = stream::iter([Ok(first)]).chain(messages);
        let has_arrow = |message: &FlightData| !(message.data_header.is_empty() && message.data_body.is_empty());
        Ok((descriptor, Self(all.try_filter(move |message| future::ready(has_arrow(message))).boxed())))
    }

    /// `None` if the client ended its stream without a schema.
    pub async fn into_rows(mut self) -> Result<Option<(SchemaRef, BatchStream)>> {
        let Some(first) = self.0.try_next().await? else { return Ok(None) };
        let decoder = Decoder::for_stream(&first.data_header, MAX_UNPACKED_BYTES)?;
        let schema = decoder.schema();
        let batches = stream::try_unfold((self.0, decoder), async |(mut messages, mut decoder)| {
            while let Some(message) = messages.try_next().await? {
                let is_small = message.data_body.len() <= INLINE_BYTES;
                let job = move || decode(&mut decoder, message).map(|batch| (decoder, batch));
                let batch;
                (decoder, batch) = if is_small { job()? } else { boathouse_base::cpu::run(job).await? };
                if let Some(batch) = batch {
                    return Ok(Some((batch, (messages, decoder))));
                }
            }
            Ok(None)
        });
        Ok(Some((schema, batches.boxed())))
    }

    /// All the rows as one batch. `None` if there is no column, which is how JDBC says "run once".
    pub async fn into_parameters(self) -> Result<Option<RecordBatch>> {
        let Some((schema, mut rows)) = self.into_rows().await? else { return Ok(None) };
        let (mut batches, mut size_bytes) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            size_bytes += expanded_bytes(&batch) + size_of::<ArrayData>() * (batch.num_columns() + 1);
            if size_bytes > MAX_PARAMETER_BYTES {
                let limit = MAX_PARAMETER_BYTES >> 20;
                return Err(Error::exhausted(format!(
                    "the parameters are larger than {limit} MiB. Use a bulk ingest."
                )));
            }
            batches.push(batch);
        }
        if schema.fields().is_empty() {
            return Ok(None);
        }
        Ok(Some(arrow::compute::concat_batches(&schema, &batches)?))
    }
}

fn decode(decoder: &mut Decoder, message: FlightData) -> Result<Option<RecordBatch>> {
    let Some(batch) = decoder.decode(&message.data_header, &Buffer::from(message.data_body))? else { return Ok(None) };
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        check_decimals(&column.to_data()).map_err(|error| error.context(format!("column '{}'", field.name())))?;
    }
    Ok(Some(batch))
}

/// Parquet stores a decimal in as few bytes as its precision needs, so a longer one would be cut.
fn check_decimals(data: &ArrayData) -> Result<()> {
    if let DataType::Decimal128(precision, _) = data.data_type() {
        Decimal128Array::from(data.clone()).validate_decimal_precision(*precision).map_err(malformed)?;
    }
    data.child_data().iter().try_for_each(check_decimals)
}
