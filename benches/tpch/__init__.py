"""TPC-H's 22 queries on Lough and on DuckDB. This is no audited TPC result."""
