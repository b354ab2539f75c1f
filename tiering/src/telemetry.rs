//! The metrics of tiering. Each has the label `table`.

use std::time::Duration;

use lough_common::{Table, TableName};
use metrics::{Unit, counter, describe_counter, describe_histogram, histogram};

use crate::paimon::{CommitKind, DataFile, Source};

const COMMITS: &str = "lough_tiering_commits_total";
const DURATION: &str = "lough_tiering_duration_seconds";
const FAILURES: &str = "lough_tiering_failures_total";
const WRITTEN_BYTES: &str = "lough_tiering_written_bytes_total";
const WRITTEN_ROWS: &str = "lough_tiering_written_rows_total";

pub(crate) fn describe() {
    describe_counter!(COMMITS, "Snapshots committed, by kind.");
    describe_histogram!(
        DURATION,
        Unit::Seconds,
        "Time from the start of a snapshot's work to its commit, by kind."
    );
    describe_counter!(FAILURES, "Failed attempts of the background service, by task.");
    describe_counter!(WRITTEN_BYTES, Unit::Bytes, "Size of the data files written, by kind.");
    describe_counter!(WRITTEN_ROWS, "Rows in the data files written, by kind.");
}

pub(crate) fn committed(table: &Table, kind: CommitKind, took: Duration) {
    let labels = labels(table, kind != CommitKind::Compact);
    counter!(COMMITS, &labels).increment(1);
    histogram!(DURATION, &labels).record(took);
}

pub(crate) fn failed(table: &TableName, task: &'static str) {
    counter!(FAILURES, "table" => table.to_string(), "task" => task).increment(1);
}

pub(crate) fn file_written(table: &Table, source: Source, file: &DataFile) {
    let labels = labels(table, source != Source::Compaction);
    counter!(WRITTEN_BYTES, &labels).increment(file.size_bytes as u64);
    counter!(WRITTEN_ROWS, &labels).increment(file.row_count as u64);
}

fn labels(table: &Table, appends: bool) -> [(&'static str, String); 2] {
    [("table", table.name.to_string()), ("kind", if appends { "append" } else { "compact" }.into())]
}
