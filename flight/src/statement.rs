//! A statement on its way between a caller and the node.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow_flight::decode::FlightRecordBatchStream;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lough_client::Client;
use lough_common::service::SqlOutput;
use lough_common::wire::{SqlCall, encode_ipc};
use lough_common::{Error, Result};

const HANDLE_VERSION: u8 = 1;
const PARAMETER_BYTES: usize = 32 << 20;

pub(crate) struct Statement(SqlCall);

impl Statement {
    pub fn new(database: Option<String>, statements: String) -> Self {
        Self(SqlCall { database, statements, ..SqlCall::default() })
    }

    pub fn of_handle(handle: &[u8]) -> Result<Self> {
        match postcard::from_bytes(handle) {
            Ok((HANDLE_VERSION, call)) => Ok(Self(call)),
            _ => Err(Error::invalid("this node did not give out that handle; prepare the statement again")),
        }
    }

    pub fn handle(&self) -> Result<Bytes> {
        postcard::to_stdvec(&(HANDLE_VERSION, &self.0)).map(Bytes::from).map_err(Error::internal)
    }

    /// The same statement with these values for its parameters, if they have any columns.
    pub async fn bound(self, mut values: FlightRecordBatchStream) -> Result<Self> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while let Some(rows) = values.try_next().await.map_err(Error::invalid)? {
            bytes += encode_ipc(&rows)?.len();
            if bytes > PARAMETER_BYTES {
                let most = PARAMETER_BYTES >> 20;
                return Err(Error::invalid(format!(
                    "parameters may take at most {most} MiB; load rows by bulk ingest"
                )));
            }
            batches.push(rows);
        }
        let Some(schema) = values.schema().filter(|schema| !schema.fields().is_empty()) else {
            return Ok(self);
        };
        let parameters = Some(encode_ipc(&concat_batches(schema, &batches)?)?);
        Ok(Self(SqlCall { parameters, ..self.0 }))
    }

    /// The columns of its result, which are none unless it is a query, and its parameters.
    pub async fn describe(&self, client: &Client) -> Result<[SchemaRef; 2]> {
        let described =
            Self(SqlCall { only_describes: true, parameters: None, ..self.0.clone() }).rows(client);
        let schemas: Vec<_> = described.map_ok(|rows| rows.schema()).try_collect().await?;
        schemas.try_into().map_err(|_| Error::internal("a statement's description is not whole"))
    }

    /// Runs it as they are read. Dropping them cancels it.
    pub fn rows(self, client: &Client) -> BoxStream<'static, Result<RecordBatch>> {
        let rows = async |output| Ok(if let SqlOutput::Rows(rows) = output { Some(rows) } else { None });
        client.sql_call(self.0).try_filter_map(rows).boxed()
    }

    /// Runs it to its end, and gives the rows that it wrote.
    pub async fn update(self, client: &Client) -> Result<i64> {
        let add = async |total, output| {
            Ok(if let SqlOutput::Changed(count) = output { total + count as i64 } else { total })
        };
        client.sql_call(self.0).try_fold(0, add).await
    }
}
