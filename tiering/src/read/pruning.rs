//! Narrows a read to the partitions, buckets and files that can have wanted rows.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use lough_common::binary_row::BinaryRows;
use lough_common::{Error, Result, Table, cast_exactly};

use super::TableRead;
use crate::data_file::{count, may_match};
use crate::paimon::{DataFile, HashClass, retain_partitions};
use crate::{PartitionFilter, Predicate, ScanCounts, lsm};

impl TableRead {
    /// The same read, with counts of its own that start now.
    pub fn counted(self) -> (Self, Arc<ScanCounts>) {
        let counts = Arc::<ScanCounts>::default();
        count(&counts.files, self.file_count());
        (Self { counts: counts.clone(), ..self }, counts)
    }

    /// Only the partitions that `keep` wants. It gets the partition columns, in the order of the
    /// partition key. No file of another partition is opened.
    pub fn retain_partitions(mut self, keep: PartitionFilter) -> Result<Self> {
        if self.origin.table.partition_key.is_empty() {
            return Ok(self);
        }
        let before = self.file_count();
        retain_partitions(&self.origin.table, Arc::make_mut(&mut self.files), &keep)?;
        count(&self.counts.files_skipped_by_partition, before - self.file_count());
        self.log.iter_mut().for_each(|log| log.retain(keep.clone()));
        Ok(self)
    }

    /// Skips the buckets that cannot hold these bucket keys, whose columns are in the key's order.
    /// Rows of other keys may remain.
    pub fn retain_bucket_keys(mut self, keys: &RecordBatch) -> Result<Self> {
        let table = self.origin.table.clone();
        if keys.num_columns() != table.bucket_key.len() {
            let count = table.bucket_key.len();
            return Err(Error::invalid(format!("the bucket key of {} has {count} columns", table.name)));
        }
        if table.bucket_key.is_empty() {
            return Ok(self);
        }
        let types = table.bucket_key.iter().map(|&column| table.schema.fields()[column].data_type.to_arrow());
        let columns = keys.columns().iter().zip(types).map(|(column, to)| cast_exactly(column, &to));
        let mut rows = BinaryRows::new(&columns.collect::<Result<Vec<_>>>()?)?;
        let hashes: Vec<u32> = (0..keys.num_rows()).map(|row| rows.hash(row).unsigned_abs()).collect();
        let mut residues = BTreeMap::<u32, BTreeSet<u32>>::new();
        let mut has_a_key = |HashClass { modulus, residue }| {
            let of_keys = || hashes.iter().map(|hash| hash % modulus).collect();
            residues.entry(modulus).or_insert_with(of_keys).contains(&residue)
        };
        let before = self.file_count();
        Arc::make_mut(&mut self.files).retain(|bucket, _| has_a_key(self.origin.class(bucket)));
        count(&self.counts.files_skipped_by_bucket, before - self.file_count());
        // A keyed table's log has to stay wherever it can replace a row that stays.
        let shared = table.is_keyed().then(|| self.shared_modulus());
        self.stretches.retain(|stretch| {
            let modulus = shared.unwrap_or(stretch.bucket_count);
            has_a_key(HashClass { modulus, residue: stretch.bucket.0 % modulus })
        });
        Ok(self)
    }

    /// Skips files, row groups and pages in which no row can meet the predicate, as far as that uncovers no
    /// older version of a row. Rows that do not meet it may remain.
    pub fn retain_rows(mut self, predicate: Predicate) -> Result<Self> {
        if predicate.is_any() {
            return Ok(self);
        }
        self.predicate = Predicate::all([self.predicate, predicate]);
        let (table, before) = (self.origin.table.clone(), self.file_count());
        for files in Arc::make_mut(&mut self.files).values_mut() {
            let kept: HashSet<_> = sift(&table, files, &self.predicate)?
                .into_iter()
                .map(|(file, _)| file.name.clone())
                .collect();
            files.retain(|file| kept.contains(&file.name));
        }
        Arc::make_mut(&mut self.files).retain(|_, files| !files.is_empty());
        count(&self.counts.files_skipped_by_statistics, before - self.file_count());
        Ok(self)
    }

    fn file_count(&self) -> usize {
        self.files.values().map(Vec::len).sum()
    }
}

/// Those of a bucket's files that have to be read, each with what its rows may be tested for.
///
/// All versions of a row have its key. Its other columns may be tested only where no older version can lie beneath.
pub(super) fn sift(
    table: &Table,
    files: &[Arc<DataFile>],
    predicate: &Predicate,
) -> Result<Vec<(Arc<DataFile>, Predicate)>> {
    let stacks = match table.is_keyed() && !table.options.deletion_vectors && !predicate.is_any() {
        true => lsm::sections(lsm::spans(table, files)?).into_iter().map(lsm::runs).collect(),
        false => vec![vec![files.to_vec()]],
    };
    let (of_keys, mut kept) = (predicate.on(&table.lake_key()), Vec::new());
    for runs in stacks {
        let beneath = kept.len();
        for run in runs.into_iter().rev() {
            let predicate = if kept.len() == beneath { predicate } else { &of_keys };
            for file in run {
                if predicate.is_any() || may_match(&file, &table.schema, predicate)? {
                    kept.push((file, predicate.clone()));
                }
            }
        }
    }
    Ok(kept)
}
