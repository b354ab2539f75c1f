//! Which rows of a data file a read can skip, by what its manifest entry and its footer say.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, BooleanBufferBuilder, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema as ArrowSchema;
use lough_common::{Error, Result, Schema, SchemaId};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;

use crate::paimon::{DataFile, decode_value};
use crate::predicate::{Bounds, Predicate, Test};

/// What narrows the read of one file.
#[derive(Clone, Default)]
pub(crate) struct Sieve {
    pub predicate: Predicate,
    /// Which of how many readers this is, where several share the file's row groups.
    pub share: Option<(usize, usize)>,
    pub counts: Arc<ScanCounts>,
}

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a read has taken and skipped so far.
        #[derive(Debug, Default)]
        pub struct ScanCounts {
            $($(#[$doc])* pub $name: AtomicU64,)*
        }

        impl ScanCounts {
            /// Each count under its name.
            pub fn named(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name.load(Ordering::Relaxed))),*]
            }
        }
    };
}

counts! {
    /// Data files in the snapshot.
    files,
    /// Those of partitions that are not wanted.
    files_skipped_by_partition,
    /// Of the rest, those of buckets that cannot have a wanted key.
    files_skipped_by_bucket,
    /// Of the rest, those whose bounds rule them out.
    files_skipped_by_statistics,
    /// Of the rest, those that a Bloom filter or a bitmap rules out.
    files_skipped_by_index,
    /// Row groups of the files that were opened, of which no row was read.
    row_groups_skipped,
    /// Rows of those files that their pages' bounds rule out.
    rows_skipped_by_pages,
    /// Further rows that bitmaps rule out.
    rows_skipped_by_index,
    /// Further rows that deletion vectors mark.
    rows_deleted,
    /// Rows decoded from data files.
    lake_rows,
    /// Bytes fetched from data files.
    lake_bytes,
    /// Rows taken from the log.
    log_rows,
    /// Those of them that were dropped before any merge.
    log_rows_skipped,
}

pub(crate) fn count(counter: &AtomicU64, by: usize) {
    counter.fetch_add(by as u64, Ordering::Relaxed);
}

/// Whether the bounds in a file's manifest entry leave room for a row that meets the predicate.
pub(crate) fn may_match(file: &DataFile, schema: &Schema, predicate: &Predicate) -> Result<bool> {
    let Ok(written) = schema.version(SchemaId(file.schema_id as u32)) else { return Ok(true) };
    let passing = &mut |column, test: &Test| {
        file_bounds(file, &written, schema, column).map_or(Ok(None), |it| test.passing(&it))
    };
    Ok(predicate.select(1, passing)?.value(0))
}

fn file_bounds(file: &DataFile, written: &Schema, schema: &Schema, column: usize) -> Option<Bounds> {
    let (field, statistics) = (&schema.fields()[column], &file.value_statistics);
    let unknown = || new_null_array(&field.data_type.to_arrow(), 1);
    let (min, max, nulls) = match written.position_of(field.id) {
        None => (unknown(), unknown(), file.row_count),
        Some(position) => {
            let bound = |row| decode_value(&written.fields()[position].data_type, position, row);
            (
                bound(&statistics.min)?,
                bound(&statistics.max)?,
                (*statistics.null_counts.as_ref()?.get(position)?)?,
            )
        }
    };
    Some(Bounds {
        min,
        max,
        may_have_null: vec![nulls > 0].into(),
        may_have_value: vec![nulls < file.row_count].into(),
    })
}

/// The rows in pages whose bounds leave room for one that meets the predicate.
pub(super) fn by_pages(
    file: &DataFile,
    footer: &ParquetMetaData,
    stored: &ArrowSchema,
    schema: &Schema,
    predicate: &Predicate,
) -> Result<BooleanBuffer> {
    let (rows, leaves) = (file.row_count as usize, footer.file_metadata().schema_descr());
    let (Some(pages), Ok(written)) = (footer.page_index(), schema.version(SchemaId(file.schema_id as u32)))
    else {
        return Ok(BooleanBuffer::new_set(rows));
    };
    let groups: Vec<usize> = (0..footer.num_row_groups()).collect();
    predicate.select(rows, &mut |column, test| {
        // A file has no bounds on a column whose pages' bounds mislead, as they do beside a NaN.
        let is_bounded = file_bounds(file, &written, schema, column).is_some_and(|it| it.min.is_valid(0));
        let Some(position) = written.position_of(schema.fields()[column].id).filter(|_| is_bounded) else {
            return Ok(None);
        };
        let of_pages = || -> parquet::errors::Result<_> {
            let converter = StatisticsConverter::try_new(&written.fields()[position].name, stored, leaves)?;
            let Some(sizes) = converter.data_page_row_counts(&**pages, footer.row_groups(), &groups)? else {
                return Ok(None);
            };
            let (min, max) =
                (converter.data_page_mins(&**pages, &groups)?, converter.data_page_maxes(&**pages, &groups)?);
            Ok(Some((sizes, min, max, converter.data_page_null_counts(&**pages, &groups)?)))
        };
        let Some((sizes, min, max, nulls)) = of_pages().map_err(Error::damaged)? else { return Ok(None) };
        let (sizes, count) = (sizes.values(), sizes.len());
        let total = sizes.iter().fold(0, |total: u64, size| total.saturating_add(*size));
        if [min.len(), max.len(), nulls.len()] != [count; 3] || total != rows as u64 {
            return Ok(None);
        }
        let unless_nulls_are = |all: bool| {
            BooleanBuffer::collect_bool(count, |page| {
                nulls.is_null(page) || nulls.value(page) != if all { sizes[page] } else { 0 }
            })
        };
        let bounds = Bounds {
            min,
            max,
            may_have_null: unless_nulls_are(false),
            may_have_value: unless_nulls_are(true),
        };
        Ok(test.passing(&bounds)?.map(|passing| {
            let mut selected = BooleanBufferBuilder::new(rows);
            passing.iter().zip(sizes).for_each(|(passes, &size)| selected.append_n(size as usize, passes));
            selected.finish()
        }))
    })
}
