"""The row in which both servers meet the same Kafka client. They are new, so that their memory is this row's."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, cycle, islice
from math import ceil
from pathlib import Path

from .broker import THROUGHPUT, Broker, fetch_jars
from .lough import Lough
from .pool import pool, records
from .process import alternate
from .report import Comparison
from .rows import LARGE, LARGE_RANDOM, SMALL, SMALL_RANDOM
from .wire import Wire, build_client
from .workload import TABLE, Figures, Workload

ROW = "kafka-wire"
WORKLOADS = (SMALL, LARGE, SMALL_RANDOM, LARGE_RANDOM)
ACTIONS = ("produce", "consume")
TARGETS = {
    "": ("records_per_second", 1),
    "; server CPU": ("server_cpu_seconds_per_gb", 0.5),
    "; anonymous memory": ("memory_bytes", 0.1),
}
TYPED = replace(SMALL, records=5_000_000)
KEYS = 1_000_000
COLUMNS = "id BIGINT NOT NULL, `time` BIGINT, `user` BIGINT, action STRING, country STRING, price DOUBLE"


def kafka_wire(binary: Path, folder: Path, repeats: int, scale: float) -> Iterator[Comparison]:
    build_client()
    folder.mkdir()
    with (
        closing(Lough(binary, folder / "lough")) as lough,
        closing(Broker(fetch_jars(), folder / "kafka", THROUGHPUT)) as kafka,
    ):
        ours, theirs = Wire(lough.server, lough.address("kafka")), Wire(kafka.server, kafka.address)
        row = WireRow(lough, ours, theirs, folder, repeats, scale)
        row.warm_up()
        yield from row.raw()
        yield from row.typed()


@dataclass
class WireRow:
    lough: Lough
    ours: Wire
    theirs: Wire
    folder: Path
    repeats: int
    scale: float
    topics: Iterator[int] = field(default_factory=count)

    def warm_up(self) -> None:
        """Runs each path through Kafka's JVM until it is compiled."""
        for workload in WORKLOADS * 2:
            self._round_trip(self.theirs, self._scaled(workload))

    def raw(self) -> Iterator[Comparison]:
        for workload in map(self._scaled, WORKLOADS):
            both = alternate(
                self.repeats, *(partial(self._round_trip, it, workload) for it in (self.ours, self.theirs))
            )
            for action in ACTIONS:
                ours, theirs = ([run[action] for run in runs] for runs in both)
                for name, (figure, target) in TARGETS.items():
                    yield Comparison(ROW, f"{action} {workload}{name}", ours, theirs, target, figure)

    def typed(self) -> Iterator[Comparison]:
        workload = self._scaled(TYPED)
        for table, keys in (("a log table", None), ("a primary-key table", ceil(KEYS * self.scale))):
            ours, theirs = alternate(
                self.repeats,
                partial(self._into_table, workload, keys),
                partial(self._into_topic, workload, keys),
            )
            yield Comparison(ROW, f"JSON into {table}, {workload}; against a Kafka topic", ours, theirs, None)

    def _round_trip(self, wire: Wire, workload: Workload, keys: int | None = None) -> dict[str, Figures]:
        topic, values = f"load-{next(self.topics)}", pool(self.lough.binary, self.folder, workload, keys)
        wire.create(topic, workload.buckets)
        figures = {action: wire.load(action, topic, workload, values) for action in ACTIONS}
        wire.delete(topic)
        return figures

    def _into_topic(self, workload: Workload, keys: int | None) -> Figures:
        return self._round_trip(self.theirs, workload, keys)["produce"]

    def _into_table(self, workload: Workload, keys: int | None) -> Figures:
        key = ", PRIMARY KEY (id) NOT ENFORCED" if keys else ""
        options = f"'bucket' = '{workload.buckets}', 'table.datalake.enabled' = 'false'"
        self.lough.sql(f"CREATE DATABASE IF NOT EXISTS {TABLE.partition('.')[0]}")
        self.lough.sql(f"CREATE TABLE {TABLE} ({COLUMNS}{key}) WITH ({options})")
        figures = self.ours.load("produce", TABLE, workload, pool(self.lough.binary, self.folder, workload, keys))
        # Each key is written the same event every time, so the order of its writes does not matter.
        users = [json.loads(it)["user"] for it in records(self.lough.binary, workload, keys)]
        rows = keys or workload.records
        written = {"records": rows, "users": sum(islice(cycle(users), rows))}
        [read] = self.lough.sql(f"SELECT count(*) AS records, sum(`user`) AS users FROM {TABLE}")
        if read != written:
            raise AssertionError(f"{written} were written and {read} read")
        self.lough.sql(f"DROP TABLE {TABLE}")
        return figures

    def _scaled(self, workload: Workload) -> Workload:
        return replace(workload, records=ceil(workload.records * self.scale))
