"""One franz-go client, which drives either server through Kafka's protocol."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .build import TARGET
from .process import metered
from .workload import Figures, Workload

MODULE = Path(__file__).parent.parent / "wire"
CLIENT = TARGET / "wire"
# The client gives up sooner, except while it waits for room in its buffer.
TIMEOUT_SECONDS = 360


def build_client() -> None:
    subprocess.run(["go", "build", "-o", CLIENT, "."], cwd=MODULE, check=True)


@dataclass(frozen=True)
class Wire:
    server: subprocess.Popen[str]
    address: str

    def create(self, topic: str, partitions: int) -> None:
        self._run("create", topic, f"-partitions={partitions}")

    def delete(self, topic: str) -> None:
        self._run("delete", topic)

    def load(self, action: str, topic: str, workload: Workload, pool: Path) -> Figures:
        """Produces, or consumes and checks. A GB is one of values before compression."""
        flags = [f"-pool={pool}", f"-records={workload.records}", f"-compression={workload.compression}"]
        figures = metered(self.server, lambda: json.loads(self._run(action, topic, *flags)))
        return figures | {"server_cpu_seconds_per_gb": figures["server_cpu_seconds"] / figures["value_bytes"] * 1e9}

    def _run(self, action: str, topic: str, *flags: str) -> str:
        command = [str(CLIENT), f"-address={self.address}", f"-topic={topic}", *flags, action]
        return subprocess.check_output(command, text=True, timeout=TIMEOUT_SECONDS)
