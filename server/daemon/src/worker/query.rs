//! A query in its worker. What it writes is Flight's messages, each after its length.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, SchemaAsIpc};
use bytes::{Buf, Bytes, BytesMut};
use futures::{Stream, StreamExt};
use porthole_query::{Answer, Engine, Error};
use porthole_store::{Snapshot, Store};
use prost::Message;
use tonic::Status;

use super::{Job, OUT_OF_MEMORY, Piece, Task};

const FAILED: u8 = 1;
const MISTAKEN: u8 = 2;

/// A ticket and a prepared statement's handle are each one of these, so the server keeps nothing between calls.
#[derive(Clone, Message)]
pub struct Statement {
    #[prost(string, tag = "1")]
    pub sql: String,
    /// An Arrow stream with one row, or nothing.
    #[prost(bytes = "bytes", tag = "2")]
    pub parameters: Bytes,
}

type Failure = Box<dyn std::error::Error>;

/// Gives the exit code.
pub fn answer(store: &Store, job: &Job, statement: &Statement) -> u8 {
    let Err(error) = write(store, job, statement) else { return 0 };
    let (error, message) = (error.downcast_ref::<Error>(), error.to_string());
    let _ = write!(std::io::stderr(), "{message}");
    match error {
        _ if message.contains("Resources exhausted") => OUT_OF_MEMORY,
        Some(Error::Mistake(_) | Error::Failed(_)) => MISTAKEN,
        _ => FAILED,
    }
}

fn send(message: FlightData) -> std::io::Result<()> {
    let (bytes, mut out) = (message.encode_to_vec(), std::io::stdout().lock());
    out.write_all(&(bytes.len() as u64).to_be_bytes())?;
    out.write_all(&bytes).and_then(|()| out.flush())
}

fn write(
    store: &Store,
    job: &Job,
    Statement { sql, parameters }: &Statement,
) -> Result<(), Failure> {
    let mut values: Vec<ArrayRef> = Vec::new();
    if !parameters.is_empty() {
        let batches = StreamReader::try_new(&parameters[..], None)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>);
        match &batches.map_err(|why| Error::Failed(why.to_string()))?[..] {
            [row] if row.num_rows() == 1 => values = row.columns().into(),
            _ => Err(Error::Failed("its parameters must be one row".into()))?,
        }
    }
    if job.task == Task::Describe {
        let engine = Engine::of(Snapshot::default())?;
        let wanted = engine.parameters(sql)?;
        send(SchemaAsIpc::new(&wanted, &Default::default()).into())?;
        if wanted.fields().is_empty() || !values.is_empty() {
            send(
                SchemaAsIpc::new(
                    &portable(&engine.query_with(sql, &values)?.schema),
                    &Default::default(),
                )
                .into(),
            )?;
        }
        return Ok(());
    }
    let shown = (1..).zip(&values).map(|(number, it)| {
        Ok(format!("\n-- ${number} = {}", arrow::util::display::array_value_to_string(it, 0)?))
    });
    job.token.log(
        store,
        "query",
        &(sql.clone() + &shown.collect::<Result<String, ArrowError>>()?),
    )?;
    let engine = Engine::open_for(&store.clone().through(job.token.terms.view.clone()), &[sql])?
        .within_memory(job.memory as usize)?;
    let Answer { schema, batches } = engine.query_with(sql, &values)?;
    let schema = portable(&schema);
    send(SchemaAsIpc::new(&schema, &Default::default()).into())?;
    for batch in batches {
        let batch = futures::stream::iter([converted(&batch?, &schema).map_err(FlightError::from)]);
        // Without the schema that each begins with.
        let messages =
            FlightDataEncoderBuilder::new().with_max_flight_data_size(1 << 20).build(batch).skip(1);
        futures::executor::block_on_stream(messages)
            .try_for_each(|it| Ok::<_, Failure>(send(it?)?))?;
    }
    Ok(())
}

/// Many clients know neither views nor dictionaries.
fn portable(schema: &Schema) -> SchemaRef {
    fn plain(data_type: &DataType) -> DataType {
        let of_field = |field: &Arc<Field>| {
            Arc::new(Field::new(field.name(), plain(field.data_type()), field.is_nullable()))
        };
        match data_type {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::Dictionary(_, values) => plain(values),
            DataType::List(item) => DataType::List(of_field(item)),
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(of_field).collect()),
            DataType::Map(entries, is_sorted) => DataType::Map(of_field(entries), *is_sorted),
            other => other.clone(),
        }
    }
    Schema::new(Vec::from_iter(
        schema.fields().iter().map(|it| Field::new(it.name(), plain(it.data_type()), true)),
    ))
    .into()
}

fn converted(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| arrow::compute::cast(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
}

/// What a worker writes, back as messages.
pub fn frames(
    pieces: impl Stream<Item = Result<Piece, Status>>,
) -> impl Stream<Item = Result<FlightData, Status>> {
    const LENGTH: usize = size_of::<u64>();
    const MESSAGE_KEPT: usize = 4096;
    let (mut bytes, mut said) = (BytesMut::new(), Vec::new());
    pieces.flat_map(move |piece| {
        let mut messages = Vec::new();
        match piece {
            Ok(Piece::Stdout(more)) => bytes.extend_from_slice(&more),
            Ok(Piece::Stderr(more)) => {
                said.extend(more.iter().take(MESSAGE_KEPT.saturating_sub(said.len())))
            }
            Ok(Piece::Exit(0)) => {}
            Ok(Piece::Exit(MISTAKEN)) => {
                messages.push(Err(Status::invalid_argument(String::from_utf8_lossy(&said))))
            }
            Ok(Piece::Exit(_)) => {
                messages.push(Err(Status::internal(String::from_utf8_lossy(&said))))
            }
            Err(status) => messages.push(Err(status)),
        }
        while let Some(length) = bytes
            .first_chunk()
            .map(|it| u64::from_be_bytes(*it) as usize)
            .filter(|it| bytes.len() - LENGTH >= *it)
        {
            bytes.advance(LENGTH);
            messages.push(
                FlightData::decode(bytes.split_to(length).freeze())
                    .map_err(|why| Status::internal(why.to_string())),
            );
        }
        futures::stream::iter(messages)
    })
}
