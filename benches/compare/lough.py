"""A Lough node with its default settings unless others are given, driven by `lough bench`."""

import json
import subprocess
import time
import tomllib
import urllib.request
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from .process import evict, metered, wait_until
from .workload import TABLE, Figures, Lookups, Upserts, Workload


class Lough:
    def __init__(self, binary: Path, folder: Path, settings: str = "", flags: Sequence[str] = ()) -> None:
        self.binary = binary
        self.flags = flags
        self.folder = folder
        self.config = folder.with_suffix(".toml")
        self.config.write_text(settings)
        self.server = self._start()

    def close(self) -> None:
        self.server.terminate()
        self.server.wait()

    def address(self, listener: str) -> str:
        return str(tomllib.loads((self.folder / "client.toml").read_text())[listener])

    def sql(self, statement: str) -> list[Figures]:
        return [json.loads(row) for row in self._run("sql", statement, "--format=jsonl").splitlines()]

    def produce(self, workload: Workload, *, tail: bool = False) -> Figures:
        flags = [flag for flag, wanted in (("--tail", tail), ("--arrow", workload.arrow)) if wanted]
        return self._bench(workload, "produce", *self._load(workload), f"--records={workload.records}", *flags)

    def consume(self, workload: Workload, columns: list[str]) -> Figures:
        figures = self._bench(workload, "consume", TABLE, *(f"--columns={column}" for column in columns))
        if figures["records"] != workload.records:
            raise AssertionError(f"{workload.records} records were written and {figures['records']} read")
        return figures

    def latency(self, workload: Workload, rate: int, seconds: int) -> Figures:
        return self._bench(workload, "latency", *self._load(workload), f"--rate={rate}", f"--seconds={seconds}")

    def upsert(self, upserts: Upserts, *options: str) -> Figures:
        table = [f"--keep={TABLE}", f"--buckets={upserts.buckets}", *(f"--option={it}" for it in options)]
        table += ["--option=changelog-producer=lookup"] * upserts.changelog_files
        return self._metered("produce", *table, *upserts.flags(), "--arrow", "--tier")

    def lookup(self, lookups: Lookups) -> Figures:
        """Looks up the keys that `upsert` wrote."""
        return self._metered("lookup", TABLE, *(f"--{name}={value}" for name, value in asdict(lookups).items()))

    def load(self, table: str, *arguments: str | Path) -> None:
        self._run("produce", table, *map(str, arguments))

    def scan(self, *, by_sql: bool) -> Figures:
        return self._metered("scan", TABLE, *["--sql"] * by_sql)

    def freshness(self, rate: int, *flags: str) -> Figures:
        return self._metered("freshness", f"--rate={rate}", "--option=table.datalake.freshness=1s", *flags)

    def peak(self, *flags: str) -> float:
        """Records a second, with tiering as `freshness` has it."""
        return self._metered("produce", "--arrow", "--option=table.datalake.freshness=1s", *flags)["records_per_second"]

    def key_cache_bytes(self) -> float:
        # The node sets the gauge once a second.
        time.sleep(2)
        address = self.address("http")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics") as page:
            return next(float(line.split()[1]) for line in page if line.startswith(b"lough_key_cache_bytes "))

    def make_cold(self) -> None:
        # A restart, since the node's maps keep their pages in memory.
        self.close()
        evict(self.folder)
        self.server = self._start()

    def clear(self) -> None:
        self.sql(f"DROP TABLE {TABLE} PURGE")
        wait_until("Lough has removed its table", lambda: not any((self.folder / "log").iterdir()))

    def _start(self) -> subprocess.Popen[str]:
        with self.folder.with_suffix(".log").open("a") as log:
            command = [str(self.binary), "serve", f"--data-dir={self.folder}", f"--config={self.config}", "--any-port"]
            server = subprocess.Popen([*command, *self.flags], stdout=subprocess.PIPE, stderr=log, text=True)
        if not (server.stdout and server.stdout.readline().startswith("ready")):
            raise RuntimeError(f"Lough did not start: {self.folder.with_suffix('.log').read_text()}")
        return server

    def _load(self, workload: Workload) -> list[str]:
        return [
            f"--keep={TABLE}",
            f"--payload={workload.payload}",
            f"--record-size={workload.record_bytes}",
            f"--buckets={workload.buckets}",
            f"--compression={workload.compression}",
            *["--option=bucket-key=id"] * workload.by_key,
            # At the default of 30 s, a short run would be over before tiering began.
            "--option=table.datalake.freshness=1s" if workload.tiering else "--no-tiering",
        ]

    def _bench(self, workload: Workload, *arguments: str) -> Figures:
        return self._metered(*arguments, f"--mtu={workload.mtu}")

    def _metered(self, *arguments: str) -> Figures:
        return metered(self.server, lambda: json.loads(self._run("bench", *arguments, "--format=jsonl")))

    def _run(self, *arguments: str) -> str:
        done = subprocess.run(
            [self.binary, *arguments, f"--profile={self.folder}/client.toml"],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"lough {' '.join(arguments)}: {done.stderr}")
        return done.stdout
