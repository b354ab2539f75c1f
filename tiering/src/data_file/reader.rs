//! Streams data files, holding one row group's bytes at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, FieldRef, Schema};
use bytes::Bytes;
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::{Error, Result, Table, cast_exactly};
use object_store::path::Path;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder, RowGroupSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::Type as Physical;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use roaring::RoaringBitmap;

use super::sieve::{Sieve, by_pages, count, may_match};
use super::{BATCH_ROWS, Shape, batch_rows};
use crate::offload::compute;
use crate::paimon::{DataFile, Folder, LakeBucket, beside};
use crate::predicate::Predicate;
use crate::{Batches, Warehouse, deletion_vectors, file_index};

/// The rows of some files of one bucket, one file after the other, less those that deletion vectors mark.
pub(crate) fn read_files(
    folder: &Folder,
    table: &Arc<Table>,
    bucket: &LakeBucket,
    files: Vec<Arc<DataFile>>,
    shape: &Arc<Shape>,
) -> Batches {
    BucketReader::new(folder, table, bucket)
        .read(files.into_iter().map(|file| (file, Sieve::default())).collect(), shape)
}

/// Reads the data files of one bucket.
#[derive(Clone)]
pub(crate) struct BucketReader {
    folder: Folder,
    table: Arc<Table>,
    bucket: LakeBucket,
}

impl BucketReader {
    pub fn new(folder: &Folder, table: &Arc<Table>, bucket: &LakeBucket) -> Self {
        Self { folder: folder.clone(), table: table.clone(), bucket: bucket.clone() }
    }

    pub fn read(&self, files: Vec<(Arc<DataFile>, Sieve)>, shape: &Arc<Shape>) -> Batches {
        let (reader, shape) = (self.clone(), shape.clone());
        Box::pin(async_stream::try_stream! {
            for (file, sieve) in files {
                let rows = match sieve.share {
                    _ if !shape.ids.is_empty() => reader.open(file, shape.clone(), sieve).await?.map(|(_, rows)| rows),
                    None | Some((0, _)) => Some(without_columns(&file, shape.clone())),
                    Some(_) => None,
                };
                let Some(mut rows) = rows else { continue };
                while let Some(rows) = rows.try_next().await? {
                    yield rows;
                }
            }
        })
    }

    /// Which of a file's rows the sieve lets through, and those rows. `None` if it need not be opened.
    pub async fn open(
        &self,
        file: Arc<DataFile>,
        shape: Arc<Shape>,
        sieve: Sieve,
    ) -> Result<Option<(BooleanBuffer, Batches)>> {
        let (warehouse, path) =
            (self.folder.warehouse.clone(), self.folder.data_file(&self.table, &self.bucket, &file)?);
        let (predicate, counts) = (&sieve.predicate, sieve.counts.clone());
        if !predicate.is_any() && !may_match(&file, &self.table.schema, predicate)? {
            return Ok(None);
        }
        let indexed = self.by_indexes(&path, &file, predicate).await?;
        if indexed.as_ref().is_some_and(|rows| rows.count_set_bits() == 0) {
            count(&counts.files_skipped_by_index, matches!(sieve.share, None | Some((0, _))).into());
            return Ok(None);
        }
        let deleted =
            OptionFuture::from(file.deletions.as_ref().map(|it| deletion_vectors::read(&self.folder, it)));
        let (is_partial, size_bytes) = (!predicate.is_any(), file.size_bytes as u64);
        let (footer, deleted) = futures::join!(read_footer(&warehouse, &path, &file, is_partial), deleted);
        let (footer, deleted, table, wanted) =
            (footer?, deleted.transpose()?, self.table.clone(), shape.clone());
        let planned = compute(move || {
            let stored = parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None)
                .map_err(Error::damaged)?;
            let paged = by_pages(&file, &footer, &stored, &table.schema, &sieve.predicate)?;
            let (selected, groups) = select(&footer, &sieve, paged, indexed, deleted)?;
            Ok((selected, decoder(footer, stored, groups, &wanted).map_err(Error::damaged)?))
        });
        let (selected, (mut decoder, sources)) =
            planned.await.map_err(|error| warehouse.damaged(&path, error))?;
        let rows = async_stream::try_stream! {
            loop {
                let step = compute(move || Ok((decoder.try_decode().map_err(Error::damaged)?, decoder)));
                let decoded;
                (decoded, decoder) = step.await.map_err(|error| warehouse.damaged(&path, error))?;
                match decoded {
                    DecodeResult::NeedsData(ranges) => {
                        if ranges.iter().any(|range| range.end > size_bytes) {
                            Err(warehouse.damaged(&path, "its footer points past its end"))?;
                        }
                        let parts = warehouse.read_ranges(&path, &ranges).await?;
                        count(&counts.lake_bytes, parts.iter().map(Bytes::len).sum());
                        decoder.push_ranges(ranges, parts).map_err(|error| warehouse.damaged(&path, error))?;
                    }
                    DecodeResult::Data(rows) => {
                        count(&counts.lake_rows, rows.num_rows());
                        yield adapt(&rows, &sources, &shape).map_err(|error| error.context(warehouse.locate(&path)))?;
                    }
                    DecodeResult::Finished => break,
                }
            }
        };
        Ok(Some((selected, rows.boxed())))
    }

    /// The bytes of a file's indexes, if it has any.
    pub async fn indexes(&self, path: &Path, file: &DataFile) -> Result<Option<Bytes>> {
        match file.extra_files.first() {
            Some(name) => self.folder.warehouse.read(&beside(path, name)).await.map(Some),
            None => Ok(file.embedded_index.clone()),
        }
    }

    async fn by_indexes(
        &self,
        path: &Path,
        file: &Arc<DataFile>,
        predicate: &Predicate,
    ) -> Result<Option<BooleanBuffer>> {
        let (options, schema) = (&self.table.options, &self.table.schema);
        let indexed = options
            .bloom_columns
            .iter()
            .chain(&options.bitmap_columns)
            .filter_map(|name| schema.position(name).ok());
        let predicate = predicate.on(&indexed.collect::<Vec<_>>());
        if predicate.is_any() {
            return Ok(None);
        }
        let Some(content) = self.indexes(path, file).await? else { return Ok(None) };
        let (file, table) = (file.clone(), self.table.clone());
        compute(move || file_index::select(&content, &file, &table.schema, &predicate).map(Some)).await
    }
}

/// The row groups to read, each with its rows to read unless those are all.
type Groups = Vec<(usize, Option<BooleanBuffer>)>;

/// The rows that are left of the sieve's share of a file, as a whole and by row group.
fn select(
    footer: &ParquetMetaData,
    sieve: &Sieve,
    paged: BooleanBuffer,
    indexed: Option<BooleanBuffer>,
    deleted: Option<RoaringBitmap>,
) -> Result<(BooleanBuffer, Groups)> {
    let (rows, counts) = (paged.len(), &sieve.counts);
    let indexed = indexed.map_or_else(|| paged.clone(), |indexed| &paged & &indexed);
    let mut live = BooleanBufferBuilder::new(rows);
    live.append_buffer(&indexed);
    deleted
        .iter()
        .flatten()
        .take_while(|&row| (row as usize) < rows)
        .for_each(|row| live.set_bit(row as usize, false));
    let (live, mut groups, mut end) = (live.finish(), Vec::new(), 0_usize);
    for (number, group) in footer.row_groups().iter().enumerate() {
        let (start, len) = (end, group.num_rows() as usize);
        end = start
            .checked_add(len)
            .filter(|&end| end <= rows)
            .ok_or_else(|| Error::damaged("its row groups have too many rows"))?;
        if sieve.share.is_some_and(|(own, readers)| (start + len / 2) * readers / rows != own) {
            continue;
        }
        let [in_pages, in_indexes, left] =
            [&paged, &indexed, &live].map(|it| it.slice(start, len).count_set_bits());
        count(&counts.rows_skipped_by_pages, len - in_pages);
        count(&counts.rows_skipped_by_index, in_pages - in_indexes);
        count(&counts.rows_deleted, in_indexes - left);
        count(&counts.row_groups_skipped, (left == 0).into());
        groups.extend((left > 0).then(|| (number, (left < len).then(|| live.slice(start, len)))));
    }
    Ok((live, groups))
}

/// Rows without columns, for which the manifest is enough.
fn without_columns(file: &DataFile, shape: Arc<Shape>) -> Batches {
    let rows = file.live_rows() as usize;
    let batch = move |start: usize| shape.batch(Vec::new(), BATCH_ROWS.min(rows - start));
    stream::iter((0..rows).step_by(BATCH_ROWS).map(batch)).boxed()
}

async fn read_footer(
    warehouse: &Warehouse,
    path: &Path,
    file: &DataFile,
    with_pages: bool,
) -> Result<ParquetMetaData> {
    let damaged = |error| warehouse.damaged(path, error);
    let decoder = ParquetMetaDataPushDecoder::try_new(file.size_bytes as u64).map_err(damaged)?;
    let mut decoder = decoder.with_page_index_policy(if with_pages {
        PageIndexPolicy::Optional
    } else {
        PageIndexPolicy::Skip
    });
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
fn decoder(
    footer: ParquetMetaData,
    stored: Schema,
    groups: Groups,
    shape: &Shape,
) -> parquet::errors::Result<(ParquetPushDecoder, Vec<Option<usize>>)> {
    let sizes =
        footer.row_groups().iter().map(|group| (group.num_rows() as usize, group.total_byte_size() as usize));
    let batch_size = sizes.map(|(rows, bytes)| batch_rows(rows, bytes)).min().unwrap_or(BATCH_ROWS);
    let leaves = footer.file_metadata().schema_descr();
    let wanted: HashMap<_, _> = shape.ids.iter().zip(0..).map(|(id, column)| (id.0 as i32, column)).collect();
    let mut stored = stored.fields().to_vec();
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
    let groups = groups
        .into_iter()
        .map(|(number, rows)| RowGroupSelection::new(number, rows.map(RowSelection::from_boolean_buffer)));
    Ok((
        builder
            .with_row_group_selections(groups.collect())
            .with_projection(columns)
            .with_batch_size(batch_size)
            .build()?,
        sources,
    ))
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
