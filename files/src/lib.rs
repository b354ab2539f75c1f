//! Reads and writes CSV, JSON and Parquet files as rows of Lough tables.
