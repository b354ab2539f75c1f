//! What a read covers: its partitions and its files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use lough_common::Result;

use super::TableRead;
use crate::paimon::{DataFile, Partition, partition_names};

impl TableRead {
    /// The partition columns, with a row for each partition that the lake or the log has.
    pub async fn partitions(&self) -> Result<RecordBatch> {
        Partition::to_rows(&self.origin.table, self.last_writes().await?.keys())
    }

    /// A row for each data file in the lake, under the names of Paimon's `$files`. The partition is
    /// as [`partition_names`] gives it.
    pub fn files(&self) -> Result<RecordBatch> {
        let (table, folder) = (&self.origin.table, &self.origin.folder);
        let files =
            self.files.iter().flat_map(|(bucket, files)| files.iter().map(move |file| (bucket, file)));
        let files: Vec<_> = files.collect();
        let partitions = Partition::to_rows(table, files.iter().map(|(bucket, _)| &bucket.partition))?;
        let paths = files.iter().map(|(bucket, file)| {
            folder.data_file(table, bucket, file).map(|path| Some(folder.warehouse.locate(&path)))
        });
        let buckets = files.iter().map(|(bucket, _)| bucket.number.0 as i32);
        let longs = |value: fn(&DataFile) -> i64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(files.iter().map(|(_, file)| value(file))))
        };
        let created: TimestampMillisecondArray = files.iter().map(|(_, file)| file.created_ms).collect();
        let columns: [(_, ArrayRef, _); 8] = [
            ("partition", Arc::new(partition_names(&partitions)?), false),
            ("bucket", Arc::new(Int32Array::from_iter_values(buckets)), false),
            ("file_path", Arc::new(paths.collect::<Result<StringArray>>()?), false),
            (
                "level",
                Arc::new(Int32Array::from_iter_values(files.iter().map(|(_, file)| file.level))),
                false,
            ),
            ("record_count", longs(|file| file.row_count), false),
            ("file_size_in_bytes", longs(|file| file.size_bytes), false),
            ("schema_id", longs(|file| file.schema_id), false),
            ("creation_time", Arc::new(created), true),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }

    /// Each partition, with a time that is not before its last write. As in Paimon, that of a lake
    /// file is when the file was made.
    pub(crate) async fn last_writes(&self) -> Result<BTreeMap<Partition, i64>> {
        if self.origin.table.partition_key.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut times = match &self.log {
            Some(log) => log.last_writes(&self.stretches).await?,
            None => BTreeMap::new(),
        };
        for (bucket, files) in &*self.files {
            let time = times.entry(bucket.partition.clone()).or_insert(i64::MIN);
            *time = files.iter().map(|file| file.created_ms.unwrap_or(i64::MAX)).fold(*time, i64::max);
        }
        Ok(times)
    }
}
