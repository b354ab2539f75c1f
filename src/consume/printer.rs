//! Turns records into the rows that are shown, also when their columns change.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType as Arrow, Field, Schema, SchemaRef};
use lough_client::{Records, Table};
use lough_files::resolve_columns;
use lough_sql::RowFilter;

use crate::output::Output;

/// What `--columns` and `--where` ask for.
pub struct Selection {
    /// The columns to read, unless they are all of them.
    pub columns: Option<Vec<String>>,
    /// Those of them that only the condition needs.
    hidden: Vec<String>,
    condition: Option<String>,
}

impl Selection {
    pub fn new(table: &Table, names: &[String], condition: Option<String>) -> Result<Self> {
        let read = |condition| RowFilter::columns(condition, &with_positions(table.schema.all().arrow()));
        let mut hidden = condition.as_deref().map(read).transpose()?.unwrap_or_default();
        if names.is_empty() {
            return Ok(Self { columns: None, hidden: Vec::new(), condition });
        }
        // The columns of the position are always there, whether or not they are asked for.
        let asked: Vec<String> =
            names.iter().filter(|name| !POSITION_COLUMNS.contains(&name.as_str())).cloned().collect();
        let shown = resolve_columns(table.schema.fields(), &asked)?;
        hidden.retain(|name| table.schema.position(name).is_ok() && !shown.contains(name));
        Ok(Self { columns: Some([shown, hidden.clone()].concat()), hidden, condition })
    }

    fn shape(&self, columns: &SchemaRef) -> Result<Shape> {
        let schema = with_positions(columns);
        let filter =
            self.condition.as_ref().map(|condition| RowFilter::new(condition, &schema)).transpose()?;
        let is_shown = |&column: &usize| !self.hidden.contains(schema.field(column).name());
        let shown = (0..schema.fields().len()).filter(is_shown).collect();
        Ok(Shape { columns: columns.clone(), schema, filter, shown })
    }
}

/// A selection, for records with these columns.
struct Shape {
    columns: SchemaRef,
    /// With the columns of the position in front.
    schema: SchemaRef,
    filter: Option<RowFilter>,
    shown: Vec<usize>,
}

pub struct Printer {
    output: Output,
    selection: Selection,
    shape: Shape,
}

impl Printer {
    /// Begins with the header, if the format has one.
    pub fn new(mut output: Output, selection: Selection, columns: &SchemaRef) -> Result<Self> {
        let shape = selection.shape(columns)?;
        output.write(&RecordBatch::new_empty(shape.schema.clone()).project(&shape.shown)?)?;
        Ok(Self { output, selection, shape })
    }

    /// Records with other columns than the last get a header of their own.
    pub fn print(&mut self, records: &Records) -> Result<()> {
        let columns = records.changes.rows().schema_ref();
        if *columns != self.shape.columns {
            let altered = "the table has been altered, and --where no longer fits it";
            self.shape = self.selection.shape(columns).context(altered)?;
            self.output.end_result()?;
        }
        let mut rows = positioned(records, &self.shape.schema)?;
        if let Some(filter) = &self.shape.filter {
            rows = filter_record_batch(&rows, &filter.matches(&rows)?)?;
        }
        Ok(self.output.write(&rows.project(&self.shape.shown)?)?)
    }

    /// Hands all rows so far to standard output.
    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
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
