"""The very records that `lough bench` writes, in a file for a Kafka client to cycle through."""

import base64
import json
import struct
import subprocess
from pathlib import Path

from .workload import Workload


def records(binary: Path, workload: Workload, keys: int | None = None) -> list[bytes]:
    """Events as JSON, or random bytes. With `keys`, one event for each key."""
    options = [f"--payload={workload.payload}", f"--record-size={workload.record_bytes}", "--format=jsonl"]
    options += [f"--records={keys}", f"--keys={keys}"] if keys else []
    lines = subprocess.check_output([binary, "bench", "records", *options]).splitlines()
    return [base64.b64decode(json.loads(line)["payload"]) for line in lines] if workload.payload == "random" else lines


def pool(binary: Path, folder: Path, workload: Workload, keys: int | None = None) -> Path:
    """A file of the number of records, and then each one after its length. Numbers are four bytes, big-endian."""
    path = folder / f"{workload.payload}-{workload.record_bytes}-{keys or 'unkeyed'}.pool"
    if not path.exists():
        values = records(binary, workload, keys)
        path.write_bytes(struct.pack(">i", len(values)) + b"".join(struct.pack(">i", len(it)) + it for it in values))
    return path
