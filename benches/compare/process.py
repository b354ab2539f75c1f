"""Runs, and what a server process uses in them, as Linux reports it."""

import os
import socket
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

from .workload import Figures

Measured = TypeVar("Measured")


def alternate(repeats: int, *runs: Callable[[], Measured]) -> list[list[Measured]]:
    """Each run's figures. They take turns, and none starts while the disk is still busy with the one before."""
    results: list[list[Measured]] = [[] for _ in runs]
    for _ in range(repeats):
        for figures, run in zip(results, runs, strict=True):
            os.sync()
            figures.append(run())
    return results


def metered(server: subprocess.Popen[str], run: Callable[[], Figures]) -> Figures:
    """The figures of a run, with the server's CPU time, disk writes and anonymous memory added."""
    folder = Path(f"/proc/{server.pid}")

    def field(file: str, name: str) -> int:
        return next(int(line.split()[1]) for line in (folder / file).read_text().splitlines() if line.startswith(name))

    def cpu_seconds() -> float:
        user, system = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    cpu_before, written_before, peak_kib = cpu_seconds(), field("io", "write_bytes"), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        while not wait([running], timeout=0.1).done:
            peak_kib = max(peak_kib, field("status", "RssAnon"))
    return running.result() | {
        "server_cpu_seconds": cpu_seconds() - cpu_before,
        "disk_bytes": field("io", "write_bytes") - written_before,
        "memory_bytes": 1024 * max(peak_kib, field("status", "RssAnon")),
    }


def evict(folder: Path) -> None:
    """Drops a folder's files from the page cache. Pages that a process has mapped stay."""
    os.sync()
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.05)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
