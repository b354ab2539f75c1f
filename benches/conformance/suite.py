"""What a suite gives the runner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..compare.build import TARGET

FOLDER = TARGET / "conformance"

Outcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Case:
    """One process: a test, or a part of a long one, which is then named `test/part`."""

    name: str
    command: Sequence[str | Path]
    environment: Mapping[str, str]
    # Tells a pass from a skip, by the output of a process that succeeded.
    passed: Callable[[str], bool]
    # It changes the server for every client, so nothing may run beside it.
    alone: bool = False


@dataclass(frozen=True)
class Suite:
    name: str
    # The cases, given a broker's address and a scratch folder, in which they will run.
    cases: Callable[[str, Path], list[Case]]
    # Cases that are never run and count as skipped, with the reason for each.
    left_out: Mapping[str, str] = field(default_factory=dict)
