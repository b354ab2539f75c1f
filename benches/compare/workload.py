"""What is run, in terms that both systems understand, and what comes of it."""

from dataclasses import dataclass
from typing import Literal, Protocol

Figures = dict[str, float]

TABLE = "bench.load"


@dataclass(frozen=True)
class Workload:
    """Records to write, and the table or topic that they go to."""

    payload: Literal["events", "random"]
    record_bytes: int
    records: int
    compression: Literal["lz4", "none"]
    buckets: int = 16
    # Each record goes to the bucket of its number's hash, and not to whichever the producer is filling.
    by_key: bool = False
    # Lough always syncs and always encrypts, so these two change only Kafka.
    kafka_syncs: bool = False
    kafka_tls: bool = False
    # And these only Lough.
    arrow: bool = False
    tiering: bool = False
    mtu: int = 6500

    def __str__(self) -> str:
        size = "1 KiB" if self.record_bytes == 1024 else f"{self.record_bytes} B"
        codec = {"lz4": "lz4", "none": "uncompressed"}[self.compression]
        records = f"{size} random bytes" if self.payload == "random" else f"{size} events, {codec}"
        return records + ", by key" * self.by_key


@dataclass(frozen=True)
class Upserts:
    """Orders of ten columns, written to a primary-key table until its lake has them all."""

    records: int
    keys: int
    buckets: int = 4
    # Lough always has the changelog in its log. This puts it in the lake as well.
    changelog_files: bool = False

    def __str__(self) -> str:
        return f"{self.records / 1e6:.3g} M upserts on {self.keys / 1e6:.3g} M keys"

    def flags(self) -> list[str]:
        """How `lough bench` is told which records these are."""
        return ["--payload=orders", f"--records={self.records}", f"--keys={self.keys}"]


@dataclass(frozen=True)
class Lookups:
    """Requests for random keys, all of which have rows. Each caller waits for an answer before it asks again."""

    keys: int
    batch: int
    concurrency: int
    requests: int

    def __str__(self) -> str:
        keys = "single keys" if self.batch == 1 else f"batches of {self.batch} keys"
        return f"{keys}, {self.concurrency} at a time"


class System(Protocol):
    """A running server and its own client. It has at most one table or topic at a time."""

    def produce(self, workload: Workload, *, tail: bool = False) -> Figures:
        """Writes to a new table or topic, which stays until `clear`."""

    def consume(self, workload: Workload, columns: list[str]) -> Figures:
        """Reads back what `produce` wrote."""

    def latency(self, workload: Workload, rate: int, seconds: int) -> Figures:
        """Writes to a new table or topic at a steady rate, while reading it."""

    def make_cold(self) -> None:
        """Takes what was written out of the page cache."""

    def clear(self) -> None:
        """Removes the table or topic, and waits until its files are gone."""
