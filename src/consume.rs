//! `lough consume`: prints a table's changes as they come.

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType as Arrow, Field, Schema, SchemaRef, TimestampMillisecondType};
use lough_client::{DataType, Records, Start, TableName};
use lough_common::clock::now_ms;
use lough_files::{parse_value, resolve_columns};
use lough_sql::RowFilter;

use crate::connect::ProfileArgs;
use crate::output::FormatArgs;

/// How long the stream has to be quiet before what is buffered is shown.
const QUIET: std::time::Duration = std::time::Duration::from_millis(2);

/// Stream a table's rows and changes
///
/// Each row has `_op` (+I, -U, +U or -D), `_bucket` and `_offset`. The rows of a snapshot are the
/// table's state and not a place in its log, so their `_bucket` and `_offset` are null.
#[derive(clap::Args)]
pub struct Args {
    /// The table
    #[arg(value_name = "DB.TABLE")]
    table: TableName,
    /// Where to start. `snapshot` is the table's rows and then its changes. TIME is a date and time
    /// (UTC unless it has an offset), milliseconds since 1970, or an age such as `15min`
    #[arg(long, value_name = "snapshot|earliest|latest|TIME", default_value = "snapshot")]
    from: From,
    /// Only these columns. The others never leave the node
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
    /// Only the rows for which this SQL condition holds
    #[arg(long = "where", value_name = "EXPR")]
    condition: Option<String>,
    /// Stop at where the log ends now, and do not wait for more
    #[arg(long)]
    until_end: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    profile: ProfileArgs,
}

#[derive(Clone)]
struct From(Start);

impl FromStr for From {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = || {
            let age = || {
                Some(now_ms().saturating_sub_unsigned(
                    humantime::parse_duration(text).ok()?.as_millis().try_into().ok()?,
                ))
            };
            let instant = || {
                parse_value(text, &DataType::TimestampLtz(3))
                    .ok()?
                    .as_primitive::<TimestampMillisecondType>()
                    .iter()
                    .next()?
            };
            // A short number is a year or a date, and not a moment in 1970.
            text.parse().ok().filter(|_| text.len() > 10 || text == "0").or_else(instant).or_else(age)
        };
        Ok(Self(match text.to_ascii_lowercase().as_str() {
            "snapshot" => Start::Snapshot,
            "earliest" => Start::Earliest,
            "latest" => Start::Latest,
            _ => Start::Time(time().ok_or_else(|| {
                anyhow!("expected snapshot, earliest, latest, or a time such as 2024-05-01T12:00:00Z")
            })?),
        }))
    }
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = self.profile.connect().await?;
        let table = client.table(&self.table).await?;
        let fields = table.schema.fields();
        // The columns of the position are always there, whether or not they are asked for.
        let asked: Vec<String> =
            self.columns.iter().filter(|name| !POSITION_COLUMNS.contains(&name.as_str())).cloned().collect();
        let mut columns = match self.columns.is_empty() {
            true => fields.iter().map(|field| field.name.clone()).collect(),
            false => resolve_columns(fields, &asked)?,
        };
        let shown: Vec<usize> = (0..POSITION_COLUMNS.len() + columns.len()).collect();
        // The condition may read columns that are not shown.
        if let Some(condition) = &self.condition {
            let read = RowFilter::columns(condition, &with_positions(table.schema.all().arrow()))?;
            let hidden = read
                .into_iter()
                .filter(|name| table.schema.position(name).is_ok() && !columns.contains(name));
            columns.extend(hidden.collect::<Vec<_>>());
        }
        let mut consumer = client
            .consumer(&table)
            .start(self.from.0)
            .columns(columns)
            .until_end(self.until_end)
            .open()
            .await?;
        let schema = with_positions(consumer.schema());
        let filter = self.condition.map(|condition| RowFilter::new(&condition, &schema)).transpose()?;

        let mut output = self.format.stdout();
        output.write(&RecordBatch::new_empty(schema.clone()).project(&shown)?)?;
        let mut flushed = std::time::Instant::now();
        let outcome = loop {
            let next = match tokio::time::timeout(QUIET, consumer.next()).await {
                Ok(next) if flushed.elapsed() < 100 * QUIET => next,
                ready => {
                    output.flush()?;
                    flushed = std::time::Instant::now();
                    if let Ok(next) = ready { next } else { consumer.next().await }
                }
            };
            let Ok(Some(records)) = next else { break next.map(drop) };
            let mut rows = positioned(&records, &schema)?;
            if let Some(filter) = &filter {
                rows = filter_record_batch(&rows, &filter.matches(&rows)?)?;
            }
            output.write(&rows.project(&shown)?)?;
        };
        output.end_result()?;
        Ok(outcome?)
    }
}

const POSITION_COLUMNS: [&str; 3] = ["_op", "_bucket", "_offset"];

fn with_positions(columns: &Schema) -> SchemaRef {
    let [op, bucket, offset] = POSITION_COLUMNS;
    let positions = [
        Field::new(op, Arrow::Utf8, false),
        Field::new(bucket, Arrow::Int32, true),
        Field::new(offset, Arrow::Int64, true),
    ];
    Arc::new(Schema::new(
        positions.into_iter().map(Arc::new).chain(columns.fields().iter().cloned()).collect::<Vec<_>>(),
    ))
}

fn positioned(Records { changes, position }: &Records, schema: &SchemaRef) -> Result<RecordBatch> {
    let len = changes.len();
    let (buckets, offsets) = match position {
        Some(at) => (
            Int32Array::from_value(at.bucket.0 as i32, len),
            Int64Array::from_iter_values((at.offset.0 as i64..).take(len)),
        ),
        None => (Int32Array::new_null(len), Int64Array::new_null(len)),
    };
    let positions: [ArrayRef; POSITION_COLUMNS.len()] =
        [Arc::new(changes.symbols()), Arc::new(buckets), Arc::new(offsets)];
    Ok(RecordBatch::try_new(schema.clone(), [&positions, changes.rows().columns()].concat())?)
}
