"""Runs the suites and prints the comparison. Run it as `python3 -m benches.conformance`."""

import argparse
import math
import shutil
import signal
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from ..compare.broker import fetch_jars
from ..compare.build import build
from ..compare.process import listens
from . import franz_go, librdkafka, servers
from .report import report
from .results import Results
from .runner import Job, run
from .suite import FOLDER, Suite

SERVERS = ["kafka", "lough"]
LIBRDKAFKA = [librdkafka.CLASSIC, librdkafka.KIP_848, librdkafka.SHARE]
SUITES = [*LIBRDKAFKA, "franz-go"]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m benches.conformance",
        description="Runs librdkafka's and franz-go's broker tests against Lough and Apache Kafka. "
        "Logs and results stay in target/conformance, and the report has the last result of every test.",
        epilog="Needs Java 17, Maven, Go, make, a C++ compiler, and the headers of zlib, zstd, OpenSSL and RapidJSON.",
    )
    parser.add_argument("--binary", type=Path, help="the lough executable to test (default: a release build)")
    parser.add_argument("--server", action="append", choices=SERVERS, help="a server to test (default: both)")
    parser.add_argument("--suite", action="append", choices=SUITES, help="a suite to run (default: all)")
    parser.add_argument("--only", nargs="+", action="extend", metavar="NAME", help="run tests whose names contain one")
    parser.add_argument("--jobs", type=int, default=24, help="tests that run at once (default: 24)")
    parser.add_argument("--timeout", type=float, default=480, help="seconds until a test is killed (default: 480)")
    return parser.parse_args()


def jobs(server: str, address: str, suites: list[Suite], only: list[str] | None) -> list[Job]:
    """The longest come first, going by Kafka's last run."""
    timed = []
    for suite in suites:
        results, last = Results(server, suite.name), Results("kafka", suite.name).cases
        scratch = FOLDER / server / "run" / suite.name
        scratch.mkdir()
        for case in suite.cases(address, scratch):
            if case.name not in suite.left_out and (not only or any(name in case.name for name in only)):
                seconds = last[case.name].seconds if case.name in last else math.inf
                timed.append((seconds, Job(suite.name, case, scratch, results.log(case.name))))
    if not timed:
        raise SystemExit("no test has such a name")
    return [job for _, job in sorted(timed, key=lambda it: -it[0])]


def main() -> None:
    arguments = parse()
    # So that the servers and the tests are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names, jars = arguments.suite or SUITES, fetch_jars()
    suites = librdkafka.suites(jars) if set(names) & set(LIBRDKAFKA) else []
    suites = [it for it in suites if it.name in names] + ([franz_go.suite()] if "franz-go" in names else [])

    for server in arguments.server or SERVERS:
        if server == "kafka":
            serve = partial(servers.kafka, jars)
        else:
            serve = partial(servers.lough, arguments.binary.resolve() if arguments.binary else build("--bin", "lough"))
        # The server's data and its own log stay here until the next run.
        folder = FOLDER / server / "run"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        start = time.monotonic()
        with (
            serve(folder / "server") as address,
            closing(run(jobs(server, address, suites, arguments.only), arguments.jobs, arguments.timeout)) as results,
        ):
            for job, result in results:
                Results(server, job.suite).record(job.case.name, result)
                if result.outcome == "failed" and not listens(int(address.rpartition(":")[2])):
                    raise SystemExit(f"{server} has stopped; its log is in {folder}")
        print(f"{server} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    print(*report(suites), sep="\n")


if __name__ == "__main__":
    main()
