//! Hands results to the caller, in pieces that fit a frame.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use lough_common::service::SqlOutput;
use lough_common::{Changes, Error, limits};
use tokio::sync::mpsc;

use crate::failure::{Failure, Result};

const PIECE_BYTES: usize = 2 << 20;
/// Leaves room in a frame for the schema and the padding.
const ROW_BYTES: usize = limits::FRAME_BYTES - (4 << 20);

/// A cast that fails where Arrow's default would give null.
pub const STRICT: CastOptions<'static> =
    CastOptions { safe: false, format_options: arrow::util::display::FormatOptions::new() };

/// Where a call's results go. A statement waits here while its caller is not reading.
pub struct Output(mpsc::Sender<SqlOutput>);

impl Output {
    pub fn channel() -> (Self, mpsc::Receiver<SqlOutput>) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), receiver)
    }

    /// Sends a query's whole result, and its columns even if it has no rows.
    pub async fn stream(&self, mut result: SendableRecordBatchStream) -> Result<()> {
        let mut empty = true;
        while let Some(rows) = result.try_next().await? {
            if rows.num_rows() > 0 {
                empty = false;
                self.rows(rows).await?;
            }
        }
        if empty { self.rows(RecordBatch::new_empty(result.schema())).await } else { Ok(()) }
    }

    pub async fn rows(&self, rows: RecordBatch) -> Result<()> {
        for piece in pieces(&rows)? {
            self.send(SqlOutput::Rows(piece)).await?;
        }
        Ok(())
    }

    /// Sends just these columns, which may be none.
    pub async fn columns(&self, fields: &Fields) -> Result<()> {
        let fields: Fields = fields.iter().map(plain_field).collect();
        self.send(SqlOutput::Rows(RecordBatch::new_empty(Arc::new(Schema::new(fields))))).await
    }

    /// Reports the rows that a statement has written, and says so in words.
    pub async fn changed(&self, count: usize, verb: &str) -> Result<String> {
        self.send(SqlOutput::Changed(count as u64)).await?;
        Ok(format!("{} {verb}", crate::statements::counted(count, "row")))
    }

    pub async fn end(&self, summary: Option<String>) -> Result<()> {
        self.send(SqlOutput::End(summary)).await
    }

    async fn send(&self, piece: SqlOutput) -> Result<()> {
        self.0.send(piece).await.map_err(|_| Error::unavailable("the caller has gone").into())
    }
}

fn pieces(rows: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let fields: Fields = rows.schema_ref().fields().iter().map(plain_field).collect();
    let columns = rows.columns().iter().zip(&fields);
    let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &STRICT));
    let columns = columns.collect::<Result<_, _>>()?;
    let pieces =
        Changes::inserts(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?).split(PIECE_BYTES);
    if pieces.iter().any(|piece| piece.size_bytes() > ROW_BYTES) {
        let mebibytes = ROW_BYTES >> 20;
        return Err(Failure::invalid(format!(
            "a row of the result is over {mebibytes} MiB; select less in each"
        )));
    }
    Ok(pieces.iter().map(|piece| piece.rows().clone()).collect())
}

/// The layout whose slices hold only their own bytes. A slice of views or of a dictionary would carry
/// every buffer that the whole array has.
pub fn plain_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Utf8View | LargeUtf8 => Utf8,
        BinaryView | LargeBinary | FixedSizeBinary(_) => Binary,
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        List(element)
        | LargeList(element)
        | ListView(element)
        | LargeListView(element)
        | FixedSizeList(element, _) => List(plain_field(element)),
        Map(entry, sorted) => Map(plain_field(entry), *sorted),
        Struct(fields) => Struct(fields.iter().map(plain_field).collect()),
        other => other.clone(),
    }
}

fn plain_field(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(plain_type(field.data_type())))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, DictionaryArray, Int32Array, ListArray, StringViewArray};
    use arrow::buffer::OffsetBuffer;
    use arrow::datatypes::Field;
    use lough_common::wire::encode_ipc;

    use super::*;

    #[test]
    fn pieces_stay_small_whatever_buffers_their_rows_share() {
        let views =
            Arc::new(StringViewArray::from_iter_values((0..64).map(|row| format!("{row:>60000}").repeat(2))));
        let element = Arc::new(Field::new_list_field(DataType::Utf8View, true));
        let lists = ListArray::new(element, OffsetBuffer::from_lengths([1; 64]), views.clone(), None);
        let dictionary = DictionaryArray::new(Int32Array::from_iter_values(0..64), views.clone());
        let columns: [(&str, ArrayRef); 3] =
            [("a", views), ("b", Arc::new(lists)), ("c", Arc::new(dictionary))];

        let pieces = pieces(&RecordBatch::try_from_iter(columns).unwrap()).unwrap();
        assert_eq!(pieces.iter().map(RecordBatch::num_rows).sum::<usize>(), 64);
        assert!(pieces.iter().all(|piece| encode_ipc(piece).unwrap().len() < PIECE_BYTES + 4096));
    }
}
