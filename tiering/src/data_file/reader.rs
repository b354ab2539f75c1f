//! Streams data files, holding one row group's bytes at a time.

use std::sync::Arc;

use arrow::datatypes::Schema;
use futures::{StreamExt, stream};
use lough_common::{BucketId, Error, Result};
use object_store::path::Path;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};

use super::{BATCH_ROWS, Shape, batch_rows};
use crate::offload::compute;
use crate::paimon::{DataFile, Folder};
use crate::{Batches, Warehouse};

/// The rows of some files of one bucket, one file after the other.
pub(crate) fn read_files(
    folder: &Folder,
    bucket: BucketId,
    files: Vec<Arc<DataFile>>,
    shape: &Arc<Shape>,
) -> Batches {
    let (folder, shape) = (folder.clone(), shape.clone());
    let read = move |file: Arc<DataFile>| {
        if shape.file_columns.is_empty() {
            return count(&file, shape.clone());
        }
        read_file(folder.warehouse.clone(), folder.data_file(bucket, &file.name), file, shape.clone())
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
        let mut decoder = open(footer, &shape).map_err(|error| warehouse.damaged(&path, error))?;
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
                    let rows = shape.with_added_columns(&rows);
                    yield rows.map_err(|error| warehouse.damaged(&path, error))?;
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

fn open(footer: ParquetMetaData, shape: &Shape) -> parquet::errors::Result<ParquetPushDecoder> {
    let sizes =
        footer.row_groups().iter().map(|group| (group.num_rows() as usize, group.total_byte_size() as usize));
    let batch_size = sizes.map(|(rows, bytes)| batch_rows(rows, bytes)).min().unwrap_or(BATCH_ROWS);
    // A file from before a column was added has only the columns before it.
    let leaves = footer.file_metadata().schema_descr();
    let width = leaves.root_schema().get_fields().len();
    let columns =
        ProjectionMask::roots(leaves, shape.file_columns.iter().copied().filter(|&column| column < width));
    let stored: Vec<_> = shape.file_schema.fields().iter().take(width).cloned().collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(stored)));
    let builder = ParquetPushDecoderBuilder::try_new_decoder_with_options(Arc::new(footer), options)?;
    builder.with_projection(columns).with_batch_size(batch_size).build()
}
