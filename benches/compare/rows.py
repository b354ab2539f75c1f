"""The rows about the log. Each alternates the two systems, so that both meet the same noise."""

import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from .process import alternate
from .report import Comparison
from .workload import Figures, System, Workload

SMALL = Workload("events", 100, 12_000_000, "lz4")
LARGE = Workload("events", 1024, 1_200_000, "lz4")
SMALL_RANDOM = Workload("random", 100, 6_000_000, "none")
LARGE_RANDOM = Workload("random", 1024, 1_000_000, "none")
DURABLE = replace(LARGE, buckets=64, kafka_syncs=True)
LATENCY_SECONDS = 5


@dataclass
class Rows:
    lough: System
    kafka: System
    build_quic_stream: Callable[[], Path]
    repeats: int
    scale: float

    def warm_up(self) -> None:
        """Runs each path through both JVMs until it is compiled."""
        for workload in (SMALL, SMALL_RANDOM, LARGE_RANDOM, replace(DURABLE, by_key=True, kafka_tls=True), LARGE):
            half = self._scaled(replace(workload, records=workload.records // 2))
            self.kafka.produce(half)
            self.kafka.consume(half, [] if workload.payload == "random" else ["user"])
            self.kafka.clear()

    def produce(self) -> Iterator[Comparison]:
        for workload, target in ((SMALL, 5), (LARGE, 2)):
            variants = {
                "": workload,
                ", Arrow batches": replace(workload, arrow=True),
                ", tiering": replace(workload, tiering=True),
                ", MTU 1452": replace(workload, mtu=1452),
            }
            # The variants differ only for Lough, so they share Kafka's runs.
            *ours, theirs = self._alternate(
                *(self._writing(self.lough, it) for it in variants.values()), self._writing(self.kafka, workload)
            )
            for name, runs in zip(variants, ours, strict=True):
                yield Comparison("produce", f"{workload}{name}", runs, theirs, target)
        for workload, target in (
            (replace(SMALL, compression="none"), 5),
            (replace(LARGE, compression="none"), 2),
            (SMALL_RANDOM, 5),
            (LARGE_RANDOM, 2),
        ):
            yield self._writes("produce", workload, target)

    def produce_limit(self) -> Iterator[Comparison]:
        quic_stream = self.build_quic_stream()
        for mtu in (6500, 1452):
            workload = replace(LARGE_RANDOM, mtu=mtu)

            def stream(workload: Workload = workload) -> Figures:
                rate = json.loads(subprocess.check_output([quic_stream, str(workload.mtu)]))["bytes_per_second"]
                return {"records_per_second": rate / workload.record_bytes}

            ours, theirs = self._alternate(self._writing(self.lough, workload), stream)
            yield Comparison("produce-limit", f"{workload}, MTU {mtu}; against a bare quinn stream", ours, theirs, 0.6)

    def durable(self) -> Iterator[Comparison]:
        for workload in (DURABLE, replace(DURABLE, by_key=True), replace(LARGE_RANDOM, buckets=64, kafka_syncs=True)):
            yield self._writes("durable", workload, 5)

    def consume(self) -> Iterator[Comparison]:
        for unscaled in (SMALL, LARGE):
            tls = replace(unscaled, kafka_tls=True)
            ours, theirs = self._alternate(
                self._writing(self.lough, tls, tail=True), self._writing(self.kafka, tls, tail=True)
            )
            yield Comparison("consume", f"{unscaled}, tailing a producer; Kafka TLS", ours, theirs, 2)

            workload, tls = self._scaled(unscaled), self._scaled(tls)
            self.lough.produce(workload)
            self.kafka.produce(workload)
            warm, narrow, kafka_tls, kafka_plain = self._alternate(
                self._reading(self.lough, workload),
                self._reading(self.lough, replace(workload, mtu=1452)),
                self._reading(self.kafka, tls),
                self._reading(self.kafka, workload),
            )
            yield Comparison("consume", f"{workload}, from memory; Kafka TLS", warm, kafka_tls, 2)
            yield Comparison("consume", f"{workload}, from memory, MTU 1452; Kafka TLS", narrow, kafka_tls, 2)
            yield Comparison("consume", f"{workload}, from memory; Kafka plaintext", warm, kafka_plain, None)
            ours, theirs = self._alternate(
                self._reading(self.lough, workload, cold=True), self._reading(self.kafka, tls, cold=True)
            )
            yield Comparison("consume", f"{workload}, from cold disk; Kafka TLS", ours, theirs, 2)
            self.lough.clear()
            self.kafka.clear()

    def latency(self) -> Iterator[Comparison]:
        workload = replace(DURABLE, buckets=16)
        [peak] = self._alternate(self._writing(self.kafka, workload))
        for share in (0.1, 0.5):
            rate = int(share * median(run["records_per_second"] for run in peak))

            def steady(system: System, rate: int = rate) -> Figures:
                figures = system.latency(workload, rate, LATENCY_SECONDS)
                system.clear()
                return figures

            ours, theirs = self._alternate(lambda: steady(self.lough), lambda: steady(self.kafka))
            for name, figure in (("p99", "p99_ms"), ("p99.9", "p999_ms")):
                yield Comparison(
                    "latency", f"{workload}, {name} at {share:.0%} ({rate:,}/s)", ours, theirs, 0.5, figure
                )

    def prune(self) -> Iterator[Comparison]:
        workload, columns = self._scaled(LARGE), ["user", "price"]
        self.lough.produce(workload)
        self.kafka.produce(workload)
        pruned, full, kafka = self._alternate(
            self._reading(self.lough, workload, columns),
            self._reading(self.lough, workload),
            self._reading(self.kafka, workload, columns),
        )
        yield Comparison("prune", "2 of 20 columns; against Lough's full read", pruned, full, 8)
        yield Comparison("prune", "2 of 20 columns; against Kafka's JSON, plaintext", pruned, kafka, 20)
        self.lough.clear()
        self.kafka.clear()

    def _writes(self, row: str, workload: Workload, target: float) -> Comparison:
        ours, theirs = self._alternate(self._writing(self.lough, workload), self._writing(self.kafka, workload))
        return Comparison(row, str(workload), ours, theirs, target)

    def _writing(self, system: System, workload: Workload, *, tail: bool = False) -> Callable[[], Figures]:
        def run() -> Figures:
            figures = system.produce(self._scaled(workload), tail=tail)
            system.clear()
            return figures

        return run

    def _reading(
        self, system: System, workload: Workload, columns: list[str] | None = None, *, cold: bool = False
    ) -> Callable[[], Figures]:
        def run() -> Figures:
            if cold:
                system.make_cold()
            return system.consume(workload, columns or [])

        return run

    def _alternate(self, *runs: Callable[[], Figures]) -> list[list[Figures]]:
        return alternate(self.repeats, *runs)

    def _scaled(self, workload: Workload) -> Workload:
        return replace(workload, records=int(workload.records * self.scale))
