"""The last result of each case on each server, kept between runs beside its log."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .suite import FOLDER, Outcome


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    seconds: float


class Results:
    """Those of one suite on one server."""

    def __init__(self, server: str, suite: str) -> None:
        self.folder = FOLDER / server / suite
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file = self.folder / "results.json"
        stored = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.cases = {name: Result(**result) for name, result in stored.items()}

    def log(self, case: str) -> Path:
        return self.folder / f"{case.replace('/', '.')}.log"

    def record(self, case: str, result: Result) -> None:
        self.cases[case] = result
        self.file.write_text(json.dumps({name: asdict(it) for name, it in sorted(self.cases.items())}, indent=1))
