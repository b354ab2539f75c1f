"""One Redis server on loopback, with nothing on disk, driven by its own redis-benchmark."""

import csv
import resource
import shutil
import socket
import subprocess
from pathlib import Path

from .process import free_port, listens, metered, wait_until
from .workload import Figures, Lookups


def require_redis() -> None:
    if missing := [name for name in ("redis-server", "redis-benchmark") if not shutil.which(name)]:
        raise SystemExit(f"the lookup row needs {' and '.join(missing)} on PATH; install Redis, or choose with --row")


class Redis:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.port = free_port()
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--logfile", "redis.log"]
        self.server = subprocess.Popen(["redis-server", *options], cwd=folder, text=True)
        try:
            wait_until("Redis listens", lambda: listens(self.port))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.server.kill()
        self.server.wait()

    def load(self, lines: list[bytes]) -> None:
        """Stores each line of CSV under its first field, spelled as redis-benchmark spells a random number."""
        for start in range(0, len(lines), 10_000):
            values = lines[start : start + 10_000]
            keys = [b"%012d" % int(line.partition(b",")[0]) for line in values]
            self._ask(b"MSET", *(part for pair in zip(keys, values, strict=True) for part in pair))
            if self._ask(b"GET", keys[-1]) != values[-1]:
                raise AssertionError("Redis did not give back what it was given")

    def lookup(self, lookups: Lookups) -> Figures:
        self._ask(b"CONFIG", b"RESETSTAT")
        figures = metered(self.server, lambda: self._benchmark(lookups))
        stats = dict(line.split(":", 1) for line in self._ask(b"INFO", b"stats").decode().splitlines() if ":" in line)
        hits, misses = int(stats["keyspace_hits"]), int(stats["keyspace_misses"])
        if misses or hits < lookups.requests * lookups.batch:
            raise AssertionError(f"Redis had {hits} hits and {misses} misses for {lookups}")
        return figures

    def _benchmark(self, lookups: Lookups) -> Figures:
        options = {"-p": self.port, "-c": lookups.concurrency, "-n": lookups.requests, "-r": lookups.keys}
        command = ["redis-benchmark", "-h", "127.0.0.1", "--csv", *(str(it) for pair in options.items() for it in pair)]
        command += ["GET" if lookups.batch == 1 else "MGET", *["__rand_int__"] * lookups.batch]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        [result] = csv.DictReader(subprocess.check_output(command, text=True).splitlines())
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return {
            "records_per_second": float(result["rps"]) * lookups.batch,
            "p99_ms": float(result["p99_latency_ms"]),
            "client_cpu_seconds": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        }

    def _ask(self, *words: bytes) -> bytes:
        """Runs a command whose answer is a status or one string."""
        with socket.create_connection(("127.0.0.1", self.port)) as connection, connection.makefile("rb") as replies:
            connection.sendall(b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(it), it) for it in words))
            head = replies.readline()
            if head.startswith(b"+"):
                return head
            if not head.startswith(b"$") or head.startswith(b"$-"):
                raise RuntimeError(f"Redis answered {words[0].decode()} with {head!r}")
            return replies.read(int(head[1:]))
