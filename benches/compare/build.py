"""Builds this repository's executables."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
TARGET = ROOT / "target"


def build(*target: str) -> Path:
    """Builds one target with the release profile, and returns its executable."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *target]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(
        Path(it["executable"]) for it in messages if it.get("executable") and it["target"]["name"] == target[-1]
    )
