"""Prints the comparison as a Markdown table. Run it as `python3 -m benches.compare`."""

import argparse
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from .broker import fetch_jars
from .build import TARGET, build
from .kafka import Kafka
from .keyed_rows import KeyedRows
from .lough import Lough
from .redis import require_redis
from .report import HEADER
from .rows import Rows
from .wire_row import kafka_wire

LOG_ROWS = ["produce", "produce-limit", "durable", "consume", "latency", "prune"]
KEYED_ROWS = ["upsert", "upsert-large", "lookup", "scan", "freshness"]
ROWS = [*LOG_ROWS, "kafka-wire", *KEYED_ROWS]


def show(rows: Rows | KeyedRows, names: list[str]) -> None:
    for name in names:
        for comparison in getattr(rows, name.replace("-", "_"))():
            print(comparison, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m benches.compare",
        description="Measures Lough beside Apache Kafka, pypaimon-rust and Redis.",
        epilog="Rows up to kafka-wire need Java 17 and Maven, and kafka-wire Go as well. "
        "lookup needs redis-server and redis-benchmark on PATH.",
    )
    parser.add_argument("--row", action="append", choices=ROWS, help="a row to run (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each system for each line (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of records (default: 1)")
    parser.add_argument("--binary", type=Path, help="the lough executable to measure (default: a release build)")
    arguments = parser.parse_args()
    names, repeats, scale = arguments.row or ROWS, arguments.repeats, arguments.scale

    if "lookup" in names:
        require_redis()
    binary = arguments.binary.resolve() if arguments.binary else build("--bin", "lough")
    # Under `target`, since the temporary folder is often in memory and syncs nothing.
    TARGET.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="compare-", dir=TARGET) as folder:
        print(HEADER, flush=True)
        if log_rows := [name for name in LOG_ROWS if name in names]:
            with (
                closing(Lough(binary, Path(folder) / "lough")) as lough,
                closing(Kafka(fetch_jars(), binary, Path(folder) / "kafka")) as kafka,
            ):
                rows = Rows(lough, kafka, partial(build, "--bench", "quic_stream"), repeats, scale)
                rows.warm_up()
                show(rows, log_rows)
        if "kafka-wire" in names:
            for comparison in kafka_wire(binary, Path(folder) / "wire", repeats, scale):
                print(comparison, flush=True)
        keyed_rows = KeyedRows(binary, Path(folder), TARGET / "python", repeats, scale)
        show(keyed_rows, [name for name in KEYED_ROWS if name in names])


if __name__ == "__main__":
    main()
