//! A keyed table's bucket as a log-structured merge tree.
//!
//! A *run* is rows in key order, one for each key. Runs are always listed newest first, and where
//! several have a key, the first wins. Sequence numbers are stored for Paimon's readers; since each
//! run holds a later stretch of the log than the next, merging here need not read them.

mod fold;
mod merge;
mod order;
mod rewrite;
mod runs;

pub(crate) use fold::Fold;
pub(crate) use merge::{merge, overlay};
pub(crate) use order::comparable;
pub(crate) use rewrite::{MAX_MERGED_RUNS, narrow, rewrite};
pub(crate) use runs::{Run, Span, key_range, runs, sections, spans};
