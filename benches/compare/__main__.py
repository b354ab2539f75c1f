"""Prints the comparison as a Markdown table. Run it as `python3 -m benches.compare`."""

import argparse
import json
import subprocess
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from .kafka import Kafka, fetch_jars
from .keyed_rows import KeyedRows
from .lough import Lough
from .redis import require_redis
from .report import HEADER
from .rows import Rows

ROOT = Path(__file__).parent.parent.parent
LOG_ROWS = ["produce", "produce-limit", "durable", "consume", "latency", "prune"]
KEYED_ROWS = ["upsert", "upsert-large", "lookup"]
ROWS = LOG_ROWS + KEYED_ROWS


def build(*target: str) -> Path:
    """Builds one target with the release profile, and returns its executable."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *target]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(
        Path(it["executable"]) for it in messages if it.get("executable") and it["target"]["name"] == target[-1]
    )


def show(rows: Rows | KeyedRows, names: list[str]) -> None:
    for name in names:
        for comparison in getattr(rows, name.replace("-", "_"))():
            print(comparison, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m benches.compare",
        description="Measures Lough beside Apache Kafka, pypaimon-rust and Redis.",
        epilog="Rows up to prune need Java 17 and Maven, and lookup needs redis-server and redis-benchmark on PATH.",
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
    target = ROOT / "target"
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="compare-", dir=target) as folder:
        print(HEADER, flush=True)
        if log_rows := [name for name in LOG_ROWS if name in names]:
            with (
                closing(Lough(binary, Path(folder) / "lough")) as lough,
                closing(Kafka(fetch_jars(target / "kafka"), binary, Path(folder) / "kafka")) as kafka,
            ):
                rows = Rows(lough, kafka, partial(build, "--bench", "quic_stream"), repeats, scale)
                rows.warm_up()
                show(rows, log_rows)
        keyed_rows = KeyedRows(binary, Path(folder), target / "python", repeats, scale)
        show(keyed_rows, [name for name in KEYED_ROWS if name in names])


if __name__ == "__main__":
    main()
