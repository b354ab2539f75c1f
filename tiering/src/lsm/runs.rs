//! Groups a bucket's files by their key ranges.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use lough_common::{Error, Result, Table};

use super::order::comparable;
use crate::paimon::{DataFile, decode_row};

/// Files whose key ranges do not overlap, in key order.
pub(crate) type Run = Vec<Arc<DataFile>>;

/// A file with its first and last key, in a form that compares.
pub(crate) struct Span {
    pub file: Arc<DataFile>,
    first: Vec<u8>,
    last: Vec<u8>,
}

pub(crate) fn spans(table: &Table, files: &[Arc<DataFile>]) -> Result<Vec<Span>> {
    let columns = table.lake_key();
    let span = |file: &Arc<DataFile>| {
        let key = |stored: &[u8]| {
            let damaged = || Error::damaged(format!("the manifest entry of {} has a damaged key", file.name));
            Ok::<_, Error>(
                comparable(&decode_row(&table.schema, &columns, stored).ok_or_else(damaged)?)?
                    .row(0)
                    .data()
                    .to_vec(),
            )
        };
        Ok(Span { file: file.clone(), first: key(&file.min_key)?, last: key(&file.max_key)? })
    };
    files.iter().map(span).collect()
}

/// The lowest and the highest key of all the files, as manifests store them.
pub(crate) fn key_range(spans: &[Span]) -> Option<(Bytes, Bytes)> {
    let lowest = spans.iter().min_by_key(|span| &span.first)?;
    let highest = spans.iter().max_by_key(|span| &span.last)?;
    Some((lowest.file.min_key.clone(), highest.file.max_key.clone()))
}

/// The files as few runs, newest first. Files next to each other in age share a run if they can.
pub(crate) fn runs(mut spans: Vec<Span>) -> Vec<Run> {
    spans.sort_by_key(|span| (span.file.level, Reverse(span.file.max_sequence)));
    let mut runs: Vec<BTreeMap<&[u8], &Span>> = Vec::new();
    for span in &spans {
        let fits = |run: &BTreeMap<&[u8], &Span>| {
            run.range(..=&span.last[..]).next_back().is_none_or(|(_, before)| before.last < span.first)
        };
        match runs.last_mut() {
            Some(run) if fits(run) => _ = run.insert(&span.first, span),
            _ => runs.push(BTreeMap::from([(&span.first[..], span)])),
        }
    }
    runs.iter().map(|run| run.values().map(|span| span.file.clone()).collect()).collect()
}

/// The files in groups that share no key with each other, in key order.
pub(crate) fn sections(mut spans: Vec<Span>) -> Vec<Vec<Span>> {
    spans.sort_by(|left, right| left.first.cmp(&right.first));
    let (mut sections, mut reach) = (Vec::<Vec<Span>>::new(), Vec::new());
    for span in spans {
        let overlaps = span.first <= reach;
        reach = reach.max(span.last.clone());
        match sections.last_mut() {
            Some(section) if overlaps => section.push(span),
            _ => sections.push(vec![span]),
        }
    }
    sections
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file is its name, level, last sequence number, and first and last key.
    fn bucket() -> Vec<Span> {
        let files = [
            ("a", 5, 1, 0, 4),
            ("b", 5, 2, 5, 9),
            ("c", 0, 3, 4, 5),
            ("d", 0, 4, 20, 30),
            ("e", 0, 5, 30, 31),
        ];
        let span = |(name, level, max_sequence, first, last): (&str, _, _, _, _)| Span {
            file: Arc::new(DataFile { name: name.into(), level, max_sequence, ..DataFile::default() }),
            first: vec![first],
            last: vec![last],
        };
        files.into_iter().map(span).collect()
    }

    #[test]
    fn files_share_a_run_only_if_they_share_no_key() {
        let names = |run: &Run| run.iter().map(|file| file.name.as_str()).collect::<String>();
        assert_eq!(runs(bucket()).iter().map(names).collect::<Vec<_>>(), ["e", "cd", "ab"]);
    }

    #[test]
    fn a_section_reaches_as_far_as_overlaps_chain() {
        let names =
            |section: &Vec<Span>| section.iter().map(|span| span.file.name.as_str()).collect::<String>();
        assert_eq!(sections(bucket()).iter().map(names).collect::<Vec<_>>(), ["acb", "de"]);
    }
}
