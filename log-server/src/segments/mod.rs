//! A bucket's log: batches back to back in files, written with `pwrite` and read through maps.
//!
//! Segments are synced only at checkpoints. A checkpoint records how long each was, and a restart
//! cuts them back to that and replays the rest from the journal.

mod archive;
mod compaction;
mod cursor;
mod files;
mod log;
mod rewrite;
mod segment;

pub(crate) use archive::NodeArchive;
pub(crate) use compaction::Compaction;
pub(crate) use cursor::Cursor;
pub(crate) use files::SegmentFiles;
pub(crate) use log::{Log, LogImage};
