//! Query results can have any Arrow type, so they travel as Arrow IPC and not as batches.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;

use crate::{Error, Result};

/// An IPC stream of a schema and one record batch.
pub fn encode_ipc(rows: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(rows)?;
    Ok(writer.into_inner()?.into())
}

/// The record batch in a stream from [`encode_ipc`].
pub fn decode_ipc(stream: &[u8]) -> Result<RecordBatch> {
    let first = StreamReader::try_new(stream, None)?.next();
    Ok(first.ok_or_else(|| Error::damaged("a result holds no record batch"))??)
}
