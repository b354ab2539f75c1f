//! Flight SQL's calls.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::{FlightDataDecoder, FlightRecordBatchStream};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    self, ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, Any, Command, CommandPreparedStatementQuery,
    CommandPreparedStatementUpdate, CommandStatementIngest, CommandStatementQuery, CommandStatementUpdate,
    DoPutPreparedStatementResult, ProstMessageExt, SqlInfo, TicketStatementQuery,
};
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse,
    IpcMessage, SchemaAsIpc, Ticket,
};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lough_client::Client;
use lough_common::Error;
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::statement::Statement;
use crate::{access, ingest, metadata, status};

type Answer<T> = Result<Response<T>, Status>;
type Data = BoxStream<'static, Result<FlightData, Status>>;
type Upload = Request<PeekableFlightDataStream>;

pub(crate) struct FlightSql {
    pub client: Client,
}

impl FlightSql {
    /// A query gets a ticket, and runs when that is redeemed. Any other statement runs now.
    async fn begin(&self, statement: Statement, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let info = FlightInfo::new().with_descriptor(request.into_inner());
        let [columns, _] = statement.describe(&self.client).await.map_err(status)?;
        if columns.fields().is_empty() {
            statement.update(&self.client).await.map_err(status)?;
            return Ok(Response::new(info.try_with_schema(&columns).map_err(status)?));
        }
        Ok(Response::new(with_ticket(
            info,
            TicketStatementQuery { statement_handle: statement.handle().map_err(status)? }.as_any(),
        )))
    }

    async fn announce(&self, command: Command, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let info = FlightInfo::new().with_descriptor(request.into_inner());
        let schema = metadata::answer(&self.client, command.clone()).await.map_err(status)?.schema();
        Ok(Response::new(with_ticket(info, command.into_any()).try_with_schema(&schema).map_err(status)?))
    }

    async fn deliver(&self, command: Command) -> Answer<Data> {
        let rows = metadata::answer(&self.client, command).await.map_err(status)?;
        send(stream::iter([Ok(rows)]).boxed()).await
    }
}

/// Adds the two calls of each command for metadata.
macro_rules! with_metadata {
    ($($command:ident $announce:ident $deliver:ident;)* { $($calls:tt)* }) => {
        #[tonic::async_trait]
        impl FlightSqlService for FlightSql {
            $($calls)*
            $(
                async fn $announce(&self, command: sql::$command, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
                    self.announce(Command::$command(command), request).await
                }

                async fn $deliver(&self, command: sql::$command, _: Request<Ticket>) -> Answer<Data> {
                    self.deliver(Command::$command(command)).await
                }
            )*
        }
    };
}

with_metadata! {
    CommandGetCatalogs get_flight_info_catalogs do_get_catalogs;
    CommandGetDbSchemas get_flight_info_schemas do_get_schemas;
    CommandGetTables get_flight_info_tables do_get_tables;
    CommandGetTableTypes get_flight_info_table_types do_get_table_types;
    CommandGetSqlInfo get_flight_info_sql_info do_get_sql_info;
    CommandGetPrimaryKeys get_flight_info_primary_keys do_get_primary_keys;
    CommandGetExportedKeys get_flight_info_exported_keys do_get_exported_keys;
    CommandGetImportedKeys get_flight_info_imported_keys do_get_imported_keys;
    CommandGetCrossReference get_flight_info_cross_reference do_get_cross_reference;
    {
        type FlightService = Self;

        /// A caller that has come with a password goes on with it as its token.
        async fn do_handshake(
            &self,
            request: Request<Streaming<HandshakeRequest>>,
        ) -> Answer<BoxStream<'static, Result<HandshakeResponse, Status>>> {
            let bearer = format!("Bearer {}", access::token(&request).unwrap_or_default());
            let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
            response.metadata_mut().insert("authorization", bearer.parse().map_err(Error::invalid).map_err(status)?);
            Ok(response)
        }

        async fn get_flight_info_statement(
            &self,
            command: CommandStatementQuery,
            request: Request<FlightDescriptor>,
        ) -> Answer<FlightInfo> {
            self.begin(Statement::new(access::database(&request), command.query), request).await
        }

        async fn get_flight_info_prepared_statement(
            &self,
            command: CommandPreparedStatementQuery,
            request: Request<FlightDescriptor>,
        ) -> Answer<FlightInfo> {
            self.begin(Statement::of_handle(&command.prepared_statement_handle).map_err(status)?, request).await
        }

        async fn do_get_statement(&self, ticket: TicketStatementQuery, _: Request<Ticket>) -> Answer<Data> {
            send(Statement::of_handle(&ticket.statement_handle).map_err(status)?.rows(&self.client)).await
        }

        async fn do_put_statement_update(&self, command: CommandStatementUpdate, request: Upload) -> Result<i64, Status> {
            let statement = Statement::new(access::database(&request), command.query);
            // Refuses text that is not one statement.
            statement.describe(&self.client).await.map_err(status)?;
            statement.update(&self.client).await.map_err(status)
        }

        async fn do_put_statement_ingest(&self, command: CommandStatementIngest, request: Upload) -> Result<i64, Status> {
            let database = access::database(&request);
            ingest::ingest(&self.client, command, database, decoder(request)).await.map_err(status)
        }

        async fn do_put_prepared_statement_query(
            &self,
            command: CommandPreparedStatementQuery,
            request: Upload,
        ) -> Result<DoPutPreparedStatementResult, Status> {
            let handle = bind(&command.prepared_statement_handle, request).await?.handle().map_err(status)?;
            Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) })
        }

        async fn do_put_prepared_statement_update(
            &self,
            command: CommandPreparedStatementUpdate,
            request: Upload,
        ) -> Result<i64, Status> {
            bind(&command.prepared_statement_handle, request).await?.update(&self.client).await.map_err(status)
        }

        async fn do_action_create_prepared_statement(
            &self,
            action: ActionCreatePreparedStatementRequest,
            request: Request<Action>,
        ) -> Result<ActionCreatePreparedStatementResult, Status> {
            let statement = Statement::new(access::database(&request), action.query);
            let [columns, parameters] = statement.describe(&self.client).await.map_err(status)?;
            Ok(ActionCreatePreparedStatementResult {
                prepared_statement_handle: statement.handle().map_err(status)?,
                dataset_schema: encode(&columns)?,
                parameter_schema: encode(&parameters)?,
            })
        }

        /// Nothing is kept of a prepared statement.
        async fn do_action_close_prepared_statement(
            &self,
            _: ActionClosePreparedStatementRequest,
            _: Request<Action>,
        ) -> Result<(), Status> {
            Ok(())
        }

        async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
    }
}

fn with_ticket(info: FlightInfo, command: Any) -> FlightInfo {
    info.with_endpoint(FlightEndpoint::new().with_ticket(Ticket::new(command.encode_to_vec())))
}

/// There is always a first batch, and it has the columns even if it has no rows.
async fn send(mut rows: BoxStream<'static, lough_common::Result<RecordBatch>>) -> Answer<Data> {
    let first = rows.try_next().await.map_err(status)?;
    let schema = first.as_ref().map_or_else(|| Schema::empty().into(), RecordBatch::schema);
    let rows = stream::iter(first.map(Ok)).chain(rows).map_err(|error| FlightError::from(status(error)));
    Ok(Response::new(
        FlightDataEncoderBuilder::new().with_schema(schema).build(rows).map_err(Status::from).boxed(),
    ))
}

/// A first message may have only the command.
fn decoder(request: Upload) -> FlightDataDecoder {
    let data = request.into_inner().try_filter(|data| std::future::ready(!data.data_header.is_empty()));
    FlightDataDecoder::new(data.map_err(FlightError::from))
}

async fn bind(handle: &[u8], request: Upload) -> Result<Statement, Status> {
    let values = FlightRecordBatchStream::new(decoder(request));
    Statement::of_handle(handle).map_err(status)?.bound(values).await.map_err(status)
}

fn encode(schema: &Schema) -> Result<Bytes, Status> {
    IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))
        .map(|message| message.0)
        .map_err(status)
}
