"""Runs cases, each in a process of its own, and many at once since they mostly wait."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .results import Result
from .suite import Case, Outcome

# Tests that all start in one moment starve each other past their own time limits.
START_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    suite: str
    case: Case
    scratch: Path
    log: Path


class Running:
    def __init__(self, job: Job) -> None:
        self.job, self.start = job, time.monotonic()
        # The suites take addresses and credentials from the environment, so they inherit almost none of it.
        environment = {"PATH": os.environ["PATH"], **job.case.environment}
        with job.log.open("w") as log:
            self.process = subprocess.Popen(
                job.case.command,
                cwd=job.scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def seconds(self) -> float:
        return time.monotonic() - self.start

    def finish(self) -> Result:
        """Ends the process, and whatever it started."""
        status = self.process.poll()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        outcome: Outcome = "failed"
        if status is None:
            with self.job.log.open("a") as log:
                print(f"\nKilled after {self.seconds():.0f} s", file=log)
        elif status == 0:
            outcome = "passed" if self.job.case.passed(self.job.log.read_text(errors="replace")) else "skipped"
        return Result(outcome, round(self.seconds(), 1))


def run(jobs: list[Job], at_once: int, timeout_seconds: float) -> Generator[tuple[Job, Result], None, None]:
    """Closing it ends the cases that are still running."""
    yield from _run([job for job in jobs if job.case.alone], 1, timeout_seconds)
    yield from _run([job for job in jobs if not job.case.alone], at_once, timeout_seconds)


def _run(jobs: list[Job], at_once: int, timeout_seconds: float) -> Iterator[tuple[Job, Result]]:
    waiting = deque(jobs)
    running: list[Running] = []
    try:
        while waiting or running:
            # A case that is in two suites would match its twin's topics with its patterns.
            names = {it.job.case.name for it in running}
            if len(running) < at_once and (free := next((it for it in waiting if it.case.name not in names), None)):
                waiting.remove(free)
                running.append(Running(free))
            time.sleep(START_INTERVAL_SECONDS)
            for ended in [it for it in running if it.process.poll() is not None or it.seconds() > timeout_seconds]:
                running.remove(ended)
                job, result = ended.job, ended.finish()
                print(f"{result.outcome:7} {result.seconds:4.0f} s  {job.suite} {job.case.name}", file=sys.stderr)
                yield job, result
    finally:
        for unfinished in running:
            unfinished.finish()
