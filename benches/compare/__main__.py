"""Prints the comparison as a Markdown table. Run it as `python3 -m benches.compare`."""

import argparse
import json
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from .kafka import Kafka, fetch_jars
from .lough import Lough
from .report import HEADER
from .rows import Rows

ROOT = Path(__file__).parent.parent.parent
ROWS = ["produce", "produce-limit", "durable", "consume", "latency", "prune"]


def build(*target: str) -> Path:
    """Builds one target with the release profile, and returns its executable."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *target]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(
        Path(it["executable"]) for it in messages if it.get("executable") and it["target"]["name"] == target[-1]
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m benches.compare", description="Measures Lough beside Apache Kafka."
    )
    parser.add_argument("--row", action="append", choices=ROWS, help="a row to run (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each system for each line (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of records (default: 1)")
    arguments = parser.parse_args()

    binary, quic_stream = build("--bin", "lough"), build("--bench", "quic_stream")
    class_path = fetch_jars(ROOT / "target" / "kafka")
    # Under `target`, since the temporary folder is often in memory and syncs nothing.
    with (
        tempfile.TemporaryDirectory(prefix="compare-", dir=ROOT / "target") as folder,
        closing(Lough(binary, Path(folder) / "lough")) as lough,
        closing(Kafka(class_path, binary, Path(folder) / "kafka")) as kafka,
    ):
        rows = Rows(lough, kafka, quic_stream, arguments.repeats, arguments.scale)
        rows.warm_up()
        print(HEADER)
        for name in arguments.row or ROWS:
            for comparison in getattr(rows, name.replace("-", "_"))():
                print(comparison, flush=True)


if __name__ == "__main__":
    main()
