//! What a manifest says of a file's rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{SortOptions, max, min, sort_limit};
use arrow::datatypes::{DataType as Arrow, Float32Type, Float64Type, Int64Type};
use lough_common::{DataType, Error, Result, Table};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;

use super::Shape;
use crate::paimon::{DataFile, Statistics, encode_row};

/// Follows the rows of one file as they are written.
pub(super) struct Summary {
    file: DataFile,
    columns: Vec<ColumnSummary>,
}

#[derive(Clone, Default)]
struct ColumnSummary {
    null_count: i64,
    has_nan: bool,
}

impl Summary {
    pub fn new(table: &Table, file: DataFile) -> Self {
        let file = DataFile { min_sequence: i64::MAX, max_sequence: i64::MIN, ..file };
        Self { file, columns: vec![ColumnSummary::default(); table.schema.fields().len()] }
    }

    /// Takes in rows of [`Shape::whole`], at least one. Those of a log table count up from `sequence`.
    pub fn add(&mut self, shape: &Shape, rows: &RecordBatch, sequence: i64) -> Result<()> {
        let (file, key, last) = (&mut self.file, shape.key(rows), rows.num_rows() - 1);
        if file.row_count == 0 {
            file.min_key = encode_row(&key, 0)?;
        }
        file.max_key = encode_row(&key, last)?;
        file.row_count += rows.num_rows() as i64;
        let deletes = shape.live(rows).map_or(0, |live| live.false_count());
        *file.delete_count.get_or_insert(0) += deletes as i64;

        let sequences = shape.sequences(rows).map(AsArray::as_primitive::<Int64Type>);
        file.min_sequence = file.min_sequence.min(sequences.and_then(min).unwrap_or(sequence));
        file.max_sequence = file.max_sequence.max(sequences.and_then(max).unwrap_or(sequence + last as i64));

        for (summary, column) in self.columns.iter_mut().zip(shape.values(rows)) {
            summary.null_count += column.null_count() as i64;
            summary.has_nan |= has_nan(column);
        }
        Ok(())
    }

    /// Adds each column's bounds, which Parquet has already worked out for each row group.
    pub fn finish(&self, table: &Table, shape: &Shape, footer: &ParquetMetaData) -> Result<DataFile> {
        let mut bounds = Vec::new();
        for (field, summary) in table.schema.fields().iter().zip(&self.columns) {
            // Paimon keeps no bounds on bytes, and orders NaN above the bounds that Parquet keeps.
            if field.data_type.is_nested() || field.data_type == DataType::Bytes || summary.has_nan {
                let unknown: ArrayRef = Arc::new(BooleanArray::new_null(1));
                bounds.push([unknown.clone(), unknown]);
            } else {
                let leaves = footer.file_metadata().schema_descr();
                let converter = StatisticsConverter::try_new(&field.name, &shape.file_schema, leaves);
                bounds.push(
                    converter.and_then(|converter| extremes(&converter, footer)).map_err(Error::internal)?,
                );
            }
        }
        let statistics = |columns: &[usize]| {
            let row = |side: usize| {
                encode_row(&columns.iter().map(|&column| bounds[column][side].clone()).collect::<Vec<_>>(), 0)
            };
            let null_counts = columns.iter().map(|&column| Some(self.columns[column].null_count)).collect();
            Ok::<_, Error>(Statistics { min: row(0)?, max: row(1)?, null_counts: Some(null_counts) })
        };
        Ok(DataFile {
            key_statistics: statistics(&table.lake_key())?,
            value_statistics: statistics(&Vec::from_iter(0..bounds.len()))?,
            ..self.file.clone()
        })
    }
}

/// The lowest and the highest bound over all row groups, each as an array of one.
fn extremes(
    converter: &StatisticsConverter,
    footer: &ParquetMetaData,
) -> parquet::errors::Result<[ArrayRef; 2]> {
    let first = |bounds: ArrayRef, descending| {
        sort_limit(&bounds, Some(SortOptions { descending, nulls_first: false }), Some(1))
    };
    let groups = footer.row_groups();
    Ok([first(converter.row_group_mins(groups)?, false)?, first(converter.row_group_maxes(groups)?, true)?])
}

fn has_nan(column: &ArrayRef) -> bool {
    match column.data_type() {
        Arrow::Float32 => column.as_primitive::<Float32Type>().values().iter().any(|value| value.is_nan()),
        Arrow::Float64 => column.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan()),
        _ => false,
    }
}
