"""pypaimon-rust, which writes a Paimon table straight from Arrow batches, with no server and no log."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from .process import metered
from .workload import TABLE, Figures

LOAD = Path(__file__).parent.parent / "paimon" / "load.py"
REQUIREMENTS = Path(__file__).parent.parent.parent / "tests" / "interop" / "requirements.txt"


Ask = Callable[[str, Path, Mapping[str, object]], Figures]


@dataclass(frozen=True)
class Tuning:
    # A power of two.
    writers: int
    batch_rows: int
    buffer: str
    dictionary: bool


def tunings() -> list[Tuning]:
    """The settings worth trying. The larger buffer holds a whole run, so that each key is written out once."""
    most_writers = 1 << (len(os.sched_getaffinity(0)).bit_length() - 1)
    choices = product(sorted({1, most_writers}), (8192, 65_536), ("32mb", "4gb"), (True, False))
    return [Tuning(*choice) for choice in choices]


def install(folder: Path) -> Path:
    """Gives a virtual environment the interop tests' packages, and returns its Python."""
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"]
    subprocess.run([python, *pip, REQUIREMENTS], check=True)
    return python


@dataclass
class Paimon:
    python: Path
    # The rows to write, as an Arrow stream.
    rows: Path
    warehouse: Path

    def upsert(self, buckets: int, tuning: Tuning | None) -> Figures:
        """Writes the rows to a new table, which stays until the next call. Untuned, one writer has the defaults."""
        shutil.rmtree(self.warehouse, ignore_errors=True)
        options = {"bucket": str(buckets)}
        request = {"options": options, "writers": 1, "batch_rows": 65_536}
        if tuning:
            options["write.parquet-buffer-size"] = tuning.buffer
            options["parquet.enable.dictionary"] = str(tuning.dictionary).lower()
            request.update(writers=tuning.writers, batch_rows=tuning.batch_rows)
        with self._process() as (process, ask):
            return metered(process, lambda: ask("write", self.warehouse, request))

    def check(self, warehouse: Path, *, changelog: bool = False) -> None:
        """Fails unless the table there has the last row of each key, and with `changelog` each change too."""
        with self._process() as (_, ask):
            ask("check", warehouse, {"changelog": changelog})

    def scan(self, warehouse: Path) -> Figures:
        """Reads the table there, after one read that warms it up."""
        with self._process() as (process, ask):
            ask("scan", warehouse, {})
            return metered(process, lambda: ask("scan", warehouse, {}))

    @contextmanager
    def _process(self) -> Iterator[tuple[subprocess.Popen[str], Ask]]:
        """A new process, so that its memory is that of one run."""
        command = [self.python, LOAD, self.rows]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def answer() -> str:
                if not (process.stdout and (line := process.stdout.readline())):
                    raise RuntimeError("pypaimon-rust failed; its error is above")
                return line

            def ask(action: str, warehouse: Path, arguments: Mapping[str, object]) -> Figures:
                request = {action: {"warehouse": str(warehouse), "table": TABLE, **arguments}}
                print(json.dumps(request), file=process.stdin, flush=True)
                return dict(json.loads(answer()))

            answer()
            yield process, ask
