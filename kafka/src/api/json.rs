//! A typed table's topic, whose records are its rows in JSON.

use kafka_protocol::ResponseError as Code;
use lough_common::batch::Batch;
use lough_common::kafka::{BatchBuilder, Head, KafkaBatch, Record, Unpacked};
use lough_common::{Changes, Error, Offset, Result, RowKind, Table};
use lough_files::{JsonRows, MessageReader};

use super::records::Rejection;

/// No record takes more than this beside its key and its value.
const RECORD_OVERHEAD_BYTES: usize = 32;

/// The rows that a producer's records stand for, checked against the table.
pub(super) fn rows(
    records: &Unpacked,
    count: u32,
    table: &Table,
    max_bytes: usize,
) -> Result<Changes, Rejection> {
    let least_row_bytes: usize =
        table.schema.fields().iter().map(|field| field.data_type.least_bytes()).sum();
    if count as usize * least_row_bytes > max_bytes {
        return Err(Rejection::of_batch(Error::out_of_range(
            "a batch has too many records for the table's columns",
        )));
    }
    let (mut reader, mut failed) = (MessageReader::new(table), None);
    let read =
        records.each(|it| reader.push(it.key, it.value).inspect_err(|_| failed = Some(it.offset_delta)));
    let blamed = |index, error| Rejection::of_records(Code::InvalidRecord, vec![(index, error)]);
    let rows = read.and_then(|()| reader.finish()).map_err(|error| match failed {
        Some(index) => blamed(index, error),
        None => Rejection::of_batch(error),
    })?;
    let check = |rows: &Changes| rows.check(table).and_then(|()| rows.check_sizes(table));
    let Err(error) = check(&rows) else { return Ok(rows) };
    let alone = |index: u32| Some(blamed(index, check(&rows.slice(index as usize, 1)).err()?));
    Err((0..count).find_map(alone).unwrap_or_else(|| Rejection::of_batch(error)))
}

/// A batch's changes from an offset on, as upserts and tombstones. It stops short of `max_bytes`, but has at least
/// one record if there is any.
pub(super) fn records(batch: &Batch, from: Offset, table: &Table, max_bytes: usize) -> Result<KafkaBatch> {
    let changes = batch.decode(&table.schema.all())?;
    let (skipped, time_ms) = ((from.0 - batch.header.base_offset.0) as usize, batch.header.timestamp_ms);
    let key_columns = changes.rows().project(table.schema.primary_key())?;
    let printers = JsonRows::new(&key_columns).and_then(|keys| Ok((keys, JsonRows::new(changes.rows())?)));
    let ((keys, values), mut key, mut value) =
        (printers.map_err(Error::internal)?, String::new(), String::new());
    let head = Head { has_append_time: true, ..Head::plain((changes.len() - skipped) as u32, time_ms) };
    let mut builder = BatchBuilder::new(head);
    for (delta, row) in
        (0..).zip(skipped..changes.len()).filter(|(_, row)| changes.kind(*row) != RowKind::UpdateBefore)
    {
        keys.print(row, &mut key).and_then(|()| values.print(row, &mut value)).map_err(Error::internal)?;
        if builder.head.record_count > 0
            && builder.size_bytes() + key.len() + value.len() + RECORD_OVERHEAD_BYTES > max_bytes
        {
            builder.head.offset_count = delta;
            break;
        }
        let key = table.is_keyed().then_some(key.as_bytes());
        builder.push(&Record::new(
            delta,
            time_ms,
            key,
            (changes.kind(row) != RowKind::Delete).then_some(value.as_bytes()),
        ));
    }
    builder.finish()
}
