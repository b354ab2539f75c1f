"""Checks and times the queries. Run it as `target/python/bin/python -m benches.tpch`."""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from decimal import Decimal
from functools import partial
from pathlib import Path
from statistics import median

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from adbc_driver_flightsql import dbapi

from ..compare.build import TARGET, build
from ..compare.lough import Lough
from ..compare.process import alternate
from .queries import queries

KEYS = {
    "lineitem": "l_orderkey,l_linenumber",
    "orders": "o_orderkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey,ps_suppkey",
    "supplier": "s_suppkey",
    "nation": "n_nationkey",
    "region": "r_regionkey",
}
DATABASES = ["logs", "keyed"]
# One row in so many stays in the log.
UNTIERED_SHARE = 10

Query = Callable[[str], pa.Table]


def load(lough: Lough, data: Path) -> None:
    for table, key in KEYS.items():
        rows = pq.read_table(data / f"{table}.parquet")
        tiered = rows.num_rows - rows.num_rows // UNTIERED_SHARE
        pq.write_table(rows.slice(0, tiered), data / "early.parquet")
        pq.write_table(rows.slice(tiered), data / "late.parquet")
        for database in DATABASES:
            name, keyed = f"{database}.{table}", [f"--primary-key={key}", "--option=bucket=4"] * (database == "keyed")
            lough.load(name, data / "early.parquet", "--create", "--option=table.datalake.freshness=1d", *keyed)
            lough.sql(f"CALL sys.tier('{name}'); CALL sys.compact('{name}')")
            lough.load(name, data / "late.parquet")
            if lough.sql(f"SELECT count(*) AS n FROM {database}.`{table}$lake`") != [{"n": tiered}]:
                raise AssertionError(f"the last rows of {name} did not stay in the log")


def same(ours: object, theirs: object) -> bool:
    """DuckDB averages and divides decimals as floats, and Lough gives those a few more digits than their inputs."""
    if isinstance(ours, Decimal) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-12, abs_tol=10.0 ** int(ours.as_tuple().exponent))
    return math.isclose(ours, theirs) if isinstance(ours, float) and isinstance(theirs, float) else ours == theirs


def check(number: int, ours: pa.Table, theirs: pa.Table) -> None:
    if ours.shape != theirs.shape:
        raise AssertionError(f"query {number} gives {ours.shape} rows and columns, and DuckDB {theirs.shape}")
    for name, left, right in zip(ours.column_names, ours.columns, theirs.columns, strict=True):
        if not all(map(same, left.to_pylist(), right.to_pylist())):
            raise AssertionError(f"query {number} differs from DuckDB in {name}: {left}, {right}")


def flight(lough: Lough, database: str) -> dbapi.Connection:
    headers = {"authorization_header": f"Bearer {lough.address('token')}", "rpc.call_header.database": database}
    options = {f"adbc.flight.sql.{name}": value for name, value in headers.items()}
    return dbapi.connect(f"grpc://{lough.address('flight')}", db_kwargs=options, autocommit=True)


def through(connection: dbapi.Connection, text: str) -> pa.Table:
    with connection.cursor() as cursor:
        cursor.execute(text)
        return cursor.fetch_arrow_table()


def seconds(run: Query, text: str) -> float:
    started = time.perf_counter()
    run(text)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.tpch", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's scale factor (default: 1)")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each query (default: 3)")
    parser.add_argument("--binary", type=Path, help="the lough executable to measure (default: a release build)")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve() if arguments.binary else build("--bin", "lough")
    with (
        tempfile.TemporaryDirectory(prefix="tpch-", dir=TARGET) as folder,
        closing(Lough(binary, Path(folder) / "lough")) as lough,
    ):
        data, generator = Path(folder) / "data", Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "parquet", "-s", str(arguments.scale), "--output-dir", data], check=True)
        load(lough, data)
        duck = duckdb.connect()
        for table in KEYS:
            duck.read_parquet(str(data / f"{table}.parquet")).create_view(table)
        with flight(lough, DATABASES[0]) as logs, flight(lough, DATABASES[1]) as keyed:
            systems: list[Query] = [
                partial(through, logs),
                partial(through, keyed),
                lambda text: duck.sql(text).to_arrow_table(),
            ]
            print("| Query | Log tables, s | Keyed tables, s | DuckDB, s |\n|---|---|---|---|")
            totals = [0.0] * len(systems)
            for number, text in queries().items():
                *ours, theirs = (run(text) for run in systems)
                for answer in ours:
                    check(number, answer, theirs)
                times = [
                    median(it) for it in alternate(arguments.repeats, *(partial(seconds, run, text) for run in systems))
                ]
                totals = [total + time for total, time in zip(totals, times, strict=True)]
                print(f"| {number} |", *(f"{it:.2f} |" for it in times), flush=True)
            print("| All |", *(f"{it:.2f} |" for it in totals))


if __name__ == "__main__":
    main()
