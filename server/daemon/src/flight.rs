//! Flight SQL.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{self as protocol, ProstMessageExt, SqlInfo};
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, SchemaAsIpc, Ticket,
};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use porthole_query::Engine;
use porthole_schema::tables;
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::gate::{caller, secret_in};
use crate::server::Server;
use crate::worker::{Statement, Task, Workers, frames};

/// Each query is kept whole in the access log.
const STATEMENT_BYTES: usize = 256 << 10;
const CATALOG: &str = "datafusion";
const SCHEMA: &str = "public";

type Streamed<T> = Result<Response<Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>>, Status>;
type Info = Result<Response<FlightInfo>, Status>;

static ABOUT: LazyLock<SqlInfoData> = LazyLock::new(|| {
    let mut about = SqlInfoDataBuilder::new();
    about.append(SqlInfo::FlightSqlServerName, "Porthole");
    about.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    about.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    about.append(SqlInfo::FlightSqlServerReadOnly, true);
    about.append(SqlInfo::FlightSqlServerSql, true);
    about.append(SqlInfo::FlightSqlServerTransaction, 0);
    about.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    about.build().expect("each has a type that the protocol knows")
});

/// Each table and view, with its columns.
static TABLES: LazyLock<Vec<(&str, SchemaRef)>> = LazyLock::new(|| {
    let engine = Engine::of(Default::default()).expect("it has no rows to read");
    let columns =
        |name| engine.query(&format!("select * from {name}")).expect("a test plans each").schema;
    porthole_query::names().map(|name| (name, columns(name))).collect()
});

pub struct FlightRoutes(pub Arc<Server>);

pub fn ticket(statement: &Statement) -> Ticket {
    Ticket::new(
        protocol::TicketStatementQuery { statement_handle: statement.encode_to_vec().into() }
            .as_any()
            .encode_to_vec(),
    )
}

fn statement(handle: Bytes) -> Result<Statement, Status> {
    Statement::decode(handle)
        .map_err(|_| Status::invalid_argument("the handle is not one that this server gave"))
}

fn internal(why: impl ToString) -> Status {
    Status::internal(why.to_string())
}

fn read_only<T>() -> Result<T, Status> {
    Err(Status::invalid_argument("a query can only read the record"))
}

fn info(schema: &Schema, ticket: Ticket, request: Request<FlightDescriptor>) -> Info {
    let info = FlightInfo::new()
        .try_with_schema(schema)
        .map_err(internal)?
        .with_descriptor(request.into_inner());
    Ok(Response::new(
        info.with_endpoint(FlightEndpoint::new().with_ticket(ticket)).with_ordered(true),
    ))
}

/// For a command that is its own ticket.
fn info_of(schema: &Schema, request: Request<FlightDescriptor>) -> Info {
    info(schema, Ticket::new(request.get_ref().cmd.clone()), request)
}

fn listing(batch: Result<RecordBatch, FlightError>) -> Streamed<FlightData> {
    let batch = batch?;
    let encoder = FlightDataEncoderBuilder::new().with_schema(batch.schema());
    Ok(Response::new(
        encoder.build(futures::stream::iter([Ok(batch)])).map_err(Status::from).boxed(),
    ))
}

impl FlightRoutes {
    fn work<T>(
        &self,
        request: &Request<T>,
        task: Task,
        statement: &Statement,
    ) -> Result<impl Stream<Item = Result<FlightData, Status>> + use<T>, Status> {
        if statement.encoded_len() > STATEMENT_BYTES {
            return Err(Status::invalid_argument(format!(
                "a query and its parameters can have {} KiB",
                STATEMENT_BYTES >> 10
            )));
        }
        Ok(frames(Workers::start(self.0.clone(), caller(request), task, statement.encode_to_vec())))
    }

    /// Its parameters, and then its columns, unless those depend on parameters that it lacks.
    async fn describe<T>(
        &self,
        request: &Request<T>,
        statement: &Statement,
    ) -> Result<Vec<Schema>, Status> {
        let messages: Vec<_> = self.work(request, Task::Describe, statement)?.try_collect().await?;
        messages.iter().map(|it| Schema::try_from(it).map_err(internal)).collect()
    }

    async fn plan(&self, statement: &Statement, request: Request<FlightDescriptor>) -> Info {
        let schemas = self.describe(&request, statement).await?;
        let schema = schemas.get(1).ok_or_else(|| {
            Status::invalid_argument("the query has parameters, and none was given")
        })?;
        info(schema, ticket(statement), request)
    }
}

#[tonic::async_trait]
impl FlightSqlService for FlightRoutes {
    type FlightService = Self;

    /// A driver that has sent its token as a password gets it back, to send as a token.
    async fn do_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Streamed<HandshakeResponse> {
        let secret = request
            .metadata()
            .get("authorization")
            .and_then(|it| secret_in(it.to_str().ok()?))
            .unwrap_or_default();
        let mut response =
            Response::new(futures::stream::iter([Ok(HandshakeResponse::default())]).boxed());
        response
            .metadata_mut()
            .insert("authorization", format!("Bearer {secret}").parse().map_err(internal)?);
        Ok(response)
    }

    async fn get_flight_info_statement(
        &self,
        query: protocol::CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.plan(&Statement { sql: query.query, ..Statement::default() }, request).await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: protocol::CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Info {
        self.plan(&statement(query.prepared_statement_handle)?, request).await
    }

    async fn do_get_statement(
        &self,
        ticket: protocol::TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Streamed<FlightData> {
        Ok(Response::new(
            self.work(&request, Task::Query, &statement(ticket.statement_handle)?)?.boxed(),
        ))
    }

    async fn do_action_create_prepared_statement(
        &self,
        query: protocol::ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<protocol::ActionCreatePreparedStatementResult, Status> {
        let statement = Statement { sql: query.query, ..Statement::default() };
        let schemas = self.describe(&request, &statement).await?;
        let encoded = |index| {
            let message = schemas
                .get(index)
                .map(|it| IpcMessage::try_from(SchemaAsIpc::new(it, &Default::default())));
            message.map_or(Ok(Bytes::new()), |it| it.map(|it| it.0).map_err(internal))
        };
        Ok(protocol::ActionCreatePreparedStatementResult {
            prepared_statement_handle: statement.encode_to_vec().into(),
            parameter_schema: encoded(0)?,
            dataset_schema: encoded(1)?,
        })
    }

    async fn do_put_prepared_statement_query(
        &self,
        query: protocol::CommandPreparedStatementQuery,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<protocol::DoPutPreparedStatementResult, Status> {
        const MESSAGES: usize = 8;
        let messages = request.into_inner().take(MESSAGES).map_err(FlightError::from);
        let (mut statement, batches) = (
            statement(query.prepared_statement_handle)?,
            FlightRecordBatchStream::new_from_flight_data(messages),
        );
        let batches: Vec<_> = batches
            .try_collect()
            .await
            .map_err(|why| Status::invalid_argument(format!("the parameters: {why}")))?;
        if let Some(first) = batches.first() {
            let mut stream =
                StreamWriter::try_new(Vec::new(), first.schema_ref()).map_err(internal)?;
            batches.iter().try_for_each(|it| stream.write(it)).map_err(internal)?;
            statement.parameters = stream.into_inner().map_err(internal)?.into();
        }
        Ok(protocol::DoPutPreparedStatementResult {
            prepared_statement_handle: Some(statement.encode_to_vec().into()),
        })
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: protocol::ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    async fn do_put_statement_update(
        &self,
        _: protocol::CommandStatementUpdate,
        _: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        read_only()
    }

    async fn do_put_prepared_statement_update(
        &self,
        _: protocol::CommandPreparedStatementUpdate,
        _: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        read_only()
    }

    async fn do_put_statement_ingest(
        &self,
        _: protocol::CommandStatementIngest,
        _: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        read_only()
    }

    async fn get_flight_info_catalogs(
        &self,
        query: protocol::CommandGetCatalogs,
        request: Request<FlightDescriptor>,
    ) -> Info {
        info_of(&query.into_builder().schema(), request)
    }

    async fn do_get_catalogs(
        &self,
        query: protocol::CommandGetCatalogs,
        _: Request<Ticket>,
    ) -> Streamed<FlightData> {
        let mut rows = query.into_builder();
        rows.append(CATALOG);
        listing(rows.build())
    }

    async fn get_flight_info_schemas(
        &self,
        query: protocol::CommandGetDbSchemas,
        request: Request<FlightDescriptor>,
    ) -> Info {
        info_of(&query.into_builder().schema(), request)
    }

    async fn do_get_schemas(
        &self,
        query: protocol::CommandGetDbSchemas,
        _: Request<Ticket>,
    ) -> Streamed<FlightData> {
        let mut rows = query.into_builder();
        rows.append(CATALOG, SCHEMA);
        listing(rows.build())
    }

    async fn get_flight_info_tables(
        &self,
        query: protocol::CommandGetTables,
        request: Request<FlightDescriptor>,
    ) -> Info {
        info_of(&query.into_builder().schema(), request)
    }

    async fn do_get_tables(
        &self,
        query: protocol::CommandGetTables,
        _: Request<Ticket>,
    ) -> Streamed<FlightData> {
        crate::blocking(move || {
            let mut rows = query.into_builder();
            for (name, schema) in &*TABLES {
                rows.append(
                    CATALOG,
                    SCHEMA,
                    name,
                    tables::named(name).map_or("VIEW", |_| "TABLE"),
                    schema,
                )?;
            }
            listing(rows.build())
        })
        .await
    }

    async fn get_flight_info_table_types(
        &self,
        query: protocol::CommandGetTableTypes,
        request: Request<FlightDescriptor>,
    ) -> Info {
        info_of(&query.into_builder().schema(), request)
    }

    async fn do_get_table_types(
        &self,
        query: protocol::CommandGetTableTypes,
        _: Request<Ticket>,
    ) -> Streamed<FlightData> {
        let mut rows = query.into_builder();
        ["TABLE", "VIEW"].iter().for_each(|it| rows.append(it));
        listing(rows.build())
    }

    async fn get_flight_info_sql_info(
        &self,
        query: protocol::CommandGetSqlInfo,
        request: Request<FlightDescriptor>,
    ) -> Info {
        info_of(&query.into_builder(&ABOUT).schema(), request)
    }

    async fn do_get_sql_info(
        &self,
        query: protocol::CommandGetSqlInfo,
        _: Request<Ticket>,
    ) -> Streamed<FlightData> {
        listing(query.into_builder(&ABOUT).build())
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
