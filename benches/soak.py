"""A trickle of commits beside a query that does not finish. Run it as `python3 -m benches.soak`."""

import argparse
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from .compare.build import TARGET, build
from .compare.lough import Lough

ROWS = 200_000
PERIODS = 10
OPTIONS = "'table.datalake.freshness' = '1d', 'snapshot.num-retained.max' = '20'"
TABLES = {
    "keyed": f"(k BIGINT PRIMARY KEY NOT ENFORCED, v STRING) WITH ({OPTIONS}, 'changelog-producer' = 'input')",
    "marked": f"(k BIGINT PRIMARY KEY NOT ENFORCED, v STRING) WITH ({OPTIONS}, 'deletion-vectors.enabled' = 'true')",
    "log": f"(k BIGINT, v STRING) WITH ({OPTIONS})",
}


def commit(lough: Lough, table: str, number: int) -> float:
    lough.sql(f"INSERT INTO soak.{table} SELECT (value * 7919 + {number} * 104729) % {ROWS}, 'later' FROM range(20)")
    started = time.perf_counter()
    lough.sql(f"CALL sys.tier('soak.{table}')")
    return time.perf_counter() - started


def soak(lough: Lough, table: str, commits: int) -> None:
    first = f"INSERT INTO soak.{table} SELECT value, repeat('first', 200) FROM range({ROWS})"
    lough.sql(f"CREATE TABLE soak.{table} {TABLES[table]}; {first}; CALL sys.tier('soak.{table}')")
    # It reads its table twice over, and blocks on its output until the end.
    query = f"SELECT v FROM soak.{table} UNION ALL SELECT v FROM soak.{table}"
    command = [str(lough.binary), "sql", query, "--format=csv", f"--profile={lough.folder}/client.toml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as slow:
        assert slow.stdout and slow.stdout.readline()
        for period in range(1, PERIODS + 1):
            numbers = range((period - 1) * commits // PERIODS, period * commits // PERIODS)
            times = [commit(lough, table, number) for number in numbers]
            lough.sql(f"CALL sys.expire_snapshots('soak.{table}')")
            if period == PERIODS // 2:
                lough.sql(f"CALL sys.compact('soak.{table}')")
            files = sum(path.is_file() for path in (lough.folder / "warehouse" / "soak.db" / table).rglob("*"))
            status = Path(f"/proc/{lough.server.pid}/status").read_text()
            memory_mb = int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6
            print(f"| {table} | {numbers.stop} | {files} | {median(times) * 1000:.0f} | {memory_mb:.0f} |", flush=True)
        if sum(line.startswith("first") for line in slow.stdout) != 2 * ROWS or slow.wait() != 0:
            raise AssertionError("the slow query did not get the rows of its snapshot")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benches.soak", description=__doc__)
    parser.add_argument("--commits", type=int, default=2000, help="rounds on each table (default: 2000)")
    parser.add_argument("--binary", type=Path, help="the lough executable to measure (default: a release build)")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve() if arguments.binary else build("--bin", "lough")
    print("| Table | Commits | Files | Commit, ms | Memory, MB |\n|---|---|---|---|---|")
    for table in TABLES:
        with (
            tempfile.TemporaryDirectory(prefix="soak-", dir=TARGET) as folder,
            closing(Lough(binary, Path(folder) / "lough")) as lough,
        ):
            lough.sql("CREATE DATABASE soak")
            soak(lough, table, arguments.commits)


if __name__ == "__main__":
    main()
