//! Puts the files of several writers together, with what each bucket then needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use lough_common::{Error, Result, Table};

use crate::data_file::Destination;
use crate::deletion_vectors::{self, Lifted};
use crate::paimon::{DataFile, Draft, Edit, Files, Indexes, Source, Spread};
use crate::scatter::Router;
use crate::slots::Slots;
use crate::{hash_index, lsm};

/// Makes one edit of several that only add files. `indexes` and `stored` are what the buckets had
/// before.
pub(crate) async fn settle(
    slots: &Slots,
    draft: &Draft,
    router: &Router,
    indexes: &Indexes,
    stored: &Files,
    parts: Vec<Edit>,
) -> Result<Edit> {
    let (mut edit, mut added) = (Edit::default(), Files::new());
    for part in parts {
        for (all, new) in [(&mut added, part.added), (&mut edit.changelog, part.changelog)] {
            new.into_iter().for_each(|(bucket, files)| all.entry(bucket).or_default().extend(files));
        }
    }
    added.retain(|_, files| !files.is_empty());
    // Stream readers take a bucket's files in the order of the manifest.
    for files in added.values_mut().chain(edit.changelog.values_mut()) {
        files.sort_by_key(|file| file.min_sequence);
    }
    for (bucket, changelog) in &mut edit.changelog {
        share_key_range(&draft.table, added.get(bucket).map_or(&[], Vec::as_slice), changelog)?;
    }
    let settled = slots.run(added.into_iter().collect(), |(bucket, mut files)| async move {
        if draft.table.is_keyed() {
            // Readers merge all of a snapshot's runs at once, so a long round must not leave hundreds.
            let destination = Destination { draft, bucket: bucket.clone(), level: 0, source: Source::Append };
            if lsm::runs(lsm::spans(&draft.table, &files)?).len() > lsm::MAX_MERGED_RUNS {
                files = lsm::narrow(&destination, by_age(&draft.table, &files)?).await?.concat();
            }
        }
        let (old, earlier) = (indexes.get(&bucket), stored.get(&bucket).map_or(&[][..], Vec::as_slice));
        let index = match router.spread(&bucket.partition) {
            Spread::Growing(_) => hash_index::update(draft, &bucket, old, earlier, &files).await?,
            _ => None,
        };
        let lifted = match draft.table.options.deletion_vectors {
            true => deletion_vectors::lift(draft, &bucket, earlier, files).await?,
            false => Lifted { removed: Vec::new(), added: files, vectors: None },
        };
        Ok((bucket, lifted, index.filter(|index| Some(index) != old)))
    });
    let mut last_buckets = BTreeSet::new();
    for (bucket, Lifted { removed, added, vectors }, index) in settled.await? {
        last_buckets.extend(router.spread(&bucket.partition).counted_by(&bucket.partition));
        edit.indexes.extend(index.map(|index| (bucket.clone(), Some(index))));
        edit.vectors.extend(vectors.map(|vectors| (bucket.clone(), vectors)));
        edit.removed.extend((!removed.is_empty()).then(|| (bucket.clone(), removed)));
        edit.added.insert(bucket, added);
    }
    hash_index::add_missing(draft, last_buckets, indexes, &mut edit).await?;
    Ok(edit)
}

/// Files, given by rising first sequence number, as runs from the newest to the oldest. Those whose numbers
/// overlap stay together, or a merge could give a file an old row and a number above that row's successor.
fn by_age(table: &Table, files: &[Arc<DataFile>]) -> Result<Vec<lsm::Run>> {
    let mut reach = i64::MIN;
    let together = files.chunk_by(move |earlier, later| {
        reach = reach.max(earlier.max_sequence);
        later.min_sequence <= reach
    });
    let runs = together.map(|files| Ok(lsm::runs(lsm::spans(table, files)?)));
    Ok(runs.collect::<Result<Vec<_>>>()?.into_iter().rev().flatten().collect())
}

/// Gives a bucket's changelog files the key range of its new data files, which have the same keys.
///
/// A changelog's first and last rows are no bounds, as it is not sorted. And pypaimon orders the files
/// by their ranges, so it keeps them in log order only if those are equal.
fn share_key_range(table: &Table, data: &[Arc<DataFile>], changelog: &mut [Arc<DataFile>]) -> Result<()> {
    let range = lsm::key_range(&lsm::spans(table, data)?);
    let range = range.ok_or_else(|| Error::internal("a bucket has changes and no rows"))?;
    for file in changelog.iter_mut().map(Arc::make_mut) {
        (file.min_key, file.max_key) = range.clone();
    }
    Ok(())
}
