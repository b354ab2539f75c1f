//! Streams data files, holding one row group's bytes at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{Field, FieldRef, Schema};
use futures::{StreamExt, stream};
use lough_common::{Error, Result, Table, cast_exactly};
use object_store::path::Path;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::Type as Physical;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};

use super::{BATCH_ROWS, Shape, batch_rows};
use crate::offload::compute;
use crate::paimon::{DataFile, Folder, LakeBucket};
use crate::{Batches, Warehouse};

/// The rows of some files of one bucket, one file after the other.
pub(crate) fn read_files(
    folder: &Folder,
    table: &Arc<Table>,
    bucket: &LakeBucket,
    files: Vec<Arc<DataFile>>,
    shape: &Arc<Shape>,
) -> Batches {
    let (folder, table, bucket, shape) = (folder.clone(), table.clone(), bucket.clone(), shape.clone());
    let read = move |file: Arc<DataFile>| match folder.data_file(&table, &bucket, &file) {
        Ok(_) if shape.ids.is_empty() => count(&file, shape.clone()),
        Ok(path) => read_file(folder.warehouse.clone(), path, file, shape.clone()),
        Err(error) => stream::iter([Err(error)]).boxed(),
    };
    stream::iter(files).flat_map(read).boxed()
}

/// Rows without columns, for which the manifest is enough.
fn count(file: &DataFile, shape: Arc<Shape>) -> Batches {
    let rows = file.row_count as usize;
    let batch = move |start: usize| shape.batch(Vec::new(), BATCH_ROWS.min(rows - start));
    stream::iter((0..rows).step_by(BATCH_ROWS).map(batch)).boxed()
}

fn read_file(warehouse: Warehouse, path: Path, file: Arc<DataFile>, shape: Arc<Shape>) -> Batches {
    Box::pin(async_stream::try_stream! {
        let footer = read_footer(&warehouse, &path, &file).await?;
        let (mut decoder, sources) = open(footer, &shape).map_err(|error| warehouse.damaged(&path, error))?;
        loop {
            let step = compute(move || Ok((decoder.try_decode().map_err(Error::damaged)?, decoder)));
            let decoded;
            (decoded, decoder) = step.await.map_err(|error| warehouse.damaged(&path, error))?;
            match decoded {
                DecodeResult::NeedsData(ranges) => {
                    if ranges.iter().any(|range| range.end > file.size_bytes as u64) {
                        Err(warehouse.damaged(&path, "its footer points past its end"))?;
                    }
                    let parts = warehouse.read_ranges(&path, &ranges).await?;
                    decoder.push_ranges(ranges, parts).map_err(|error| warehouse.damaged(&path, error))?;
                }
                DecodeResult::Data(rows) => {
                    yield adapt(&rows, &sources, &shape).map_err(|error| error.context(warehouse.locate(&path)))?;
                }
                DecodeResult::Finished => break,
            }
        }
    })
}

async fn read_footer(warehouse: &Warehouse, path: &Path, file: &DataFile) -> Result<ParquetMetaData> {
    let damaged = |error| warehouse.damaged(path, error);
    let decoder = ParquetMetaDataPushDecoder::try_new(file.size_bytes as u64).map_err(damaged)?;
    let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
    loop {
        let step = compute(move || Ok((decoder.try_decode().map_err(Error::damaged)?, decoder)));
        let decoded;
        (decoded, decoder) = step.await.map_err(|error| warehouse.damaged(path, error))?;
        match decoded {
            DecodeResult::NeedsData(ranges) => {
                let parts = warehouse.read_ranges(path, &ranges).await?;
                decoder.push_ranges(ranges, parts).map_err(damaged)?;
            }
            DecodeResult::Data(footer) if footer.file_metadata().num_rows() == file.row_count => {
                return Ok(footer);
            }
            _ => return Err(warehouse.damaged(path, "it does not have the rows that its manifest counts")),
        }
    }
}

/// A decoder of those of the shape's columns that the file has, and where each column of the shape is
/// in what it decodes. Columns are matched by field id, since names and places change.
fn open(
    footer: ParquetMetaData,
    shape: &Shape,
) -> parquet::errors::Result<(ParquetPushDecoder, Vec<Option<usize>>)> {
    let sizes =
        footer.row_groups().iter().map(|group| (group.num_rows() as usize, group.total_byte_size() as usize));
    let batch_size = sizes.map(|(rows, bytes)| batch_rows(rows, bytes)).min().unwrap_or(BATCH_ROWS);
    let leaves = footer.file_metadata().schema_descr();
    let wanted: HashMap<_, _> = shape.ids.iter().zip(0..).map(|(id, column)| (id.0 as i32, column)).collect();
    let mut stored = parquet_to_arrow_schema(leaves, None)?.fields().to_vec();
    let (mut roots, mut sources) = (Vec::new(), vec![None; shape.ids.len()]);
    for (root, (node, field)) in leaves.root_schema().get_fields().iter().zip(&mut stored).enumerate() {
        let info = node.get_basic_info();
        let Some(&column) = info.has_id().then(|| wanted.get(&info.id())).flatten() else { continue };
        // Parquet's types do not say all that Arrow's do of these two, and neither is ever widened.
        if node.is_group() || node.get_physical_type() == Physical::INT96 {
            let data_type = shape.arrow.field(column).data_type().clone();
            *field = Arc::new(Field::new(field.name(), data_type, field.is_nullable()));
        }
        sources[column] = Some(roots.len());
        roots.push(root);
    }
    let columns = ProjectionMask::roots(leaves, roots);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(stored)));
    let builder = ParquetPushDecoderBuilder::try_new_decoder_with_options(Arc::new(footer), options)?;
    Ok((builder.with_projection(columns).with_batch_size(batch_size).build()?, sources))
}

/// A file's rows in the shape. A column that the file lacks is null, and one of another type is cast.
fn adapt(rows: &RecordBatch, sources: &[Option<usize>], shape: &Shape) -> Result<RecordBatch> {
    let column = |(field, source): (&FieldRef, &Option<usize>)| {
        let Some(stored) = source.and_then(|source| rows.columns().get(source)) else {
            return Ok(new_null_array(field.data_type(), rows.num_rows()));
        };
        cast_exactly(stored, field.data_type())
            .map_err(|error| error.context(format_args!("column {:?}", field.name())))
    };
    shape.batch(shape.arrow.fields().iter().zip(sources).map(column).collect::<Result<_>>()?, rows.num_rows())
}
