//! The node's metrics, each named and described once.

use metrics::Unit;

macro_rules! declare {
    ($($constant:ident: $describe:ident $name:literal, $unit:ident, $help:literal;)*) => {
        $(pub(crate) const $constant: &str = $name;)*

        /// Gives the installed recorder the units and help of the node's metrics.
        pub fn describe_metrics() {
            $(metrics::$describe!($name, Unit::$unit, $help);)*
        }
    };
}

declare! {
    WRITTEN_ROWS: describe_counter "lough_written_rows_total", Count, "Rows acknowledged to writers, by table.";
    WRITTEN_BYTES: describe_counter "lough_written_bytes_total", Bytes, "Bytes of batches acknowledged to writers, by table.";
    READ_BYTES: describe_counter "lough_read_bytes_total", Bytes, "Bytes of batches sent to readers of the log, by table.";
    LOOKUP_KEYS: describe_counter "lough_lookup_keys_total", Count, "Keys looked up, by table.";
    APPEND_SECONDS: describe_histogram "lough_append_seconds", Seconds, "Time from receiving a write to acknowledging it.";
    JOURNAL_BYTES: describe_counter "lough_journal_written_bytes_total", Bytes, "Bytes written to the journal.";
    JOURNAL_SYNC_SECONDS: describe_histogram "lough_journal_sync_seconds", Seconds, "Time to write and sync one group of entries.";
    CHECKPOINT_SECONDS: describe_histogram "lough_checkpoint_seconds", Seconds, "Time that a checkpoint takes.";
    LOG_BYTES: describe_gauge "lough_log_bytes", Bytes, "Size of the retained log, by table.";
    BACKLOG_BYTES: describe_gauge "lough_backlog_bytes", Bytes, "Log that is not yet tiered, by table.";
    KEY_CACHE_BYTES: describe_gauge "lough_key_cache_bytes", Bytes, "Memory that the key cache uses.";
    CONNECTIONS: describe_gauge "lough_quic_connections", Count, "Authenticated QUIC connections.";
}
