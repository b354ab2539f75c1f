"""The rows about primary-key tables. A run that writes gets a new node, so that the node's memory is that run's."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path

from .lough import Lough
from .paimon import Paimon, Tuning, install, tunings
from .process import alternate
from .redis import Redis
from .report import Comparison
from .workload import Figures, Lookups, Upserts

KEYS = 1_000_000
WRITES_PER_KEY = 5
SMALL_CACHE_MIB = 64
# Keys in a request, callers, and requests.
BATCHES = (100, 16, 100_000)
SINGLE_KEYS = ((1, 1, 100_000), (1, 16, 500_000))


@dataclass
class KeyedRows:
    binary: Path
    folder: Path
    environment: Path
    repeats: int
    scale: float

    def upsert(self) -> Iterator[Comparison]:
        upserts = self._upserts(self._scaled(KEYS))
        paimon = Paimon(install(self.environment), self.folder / "orders.arrows", self.folder / "paimon")
        with paimon.rows.open("wb") as rows:
            subprocess.run(self._records(upserts, "--arrow"), stdout=rows, check=True)
        best = max(tunings(), key=lambda tuning: paimon.upsert(upserts.buckets, tuning)["records_per_second"])
        print(f"pypaimon-rust is quickest with {best}", file=sys.stderr)

        def ours(upserts: Upserts) -> Figures:
            with self._node() as lough:
                figures = lough.upsert(upserts)
                paimon.check(lough.folder / "warehouse", changelog=upserts.changelog_files)
            return figures

        def theirs(tuning: Tuning | None) -> Figures:
            figures = paimon.upsert(upserts.buckets, tuning)
            paimon.check(paimon.warehouse)
            return figures

        variants = {"in the log": upserts, "in the log and the lake": replace(upserts, changelog_files=True)}
        turns = [partial(ours, it) for it in variants.values()] + [partial(theirs, it) for it in (best, None)]
        *runs, peer, untuned = alternate(self.repeats, *turns)
        for place, figures in zip(variants, runs, strict=True):
            yield Comparison("upsert", f"{upserts}, changelog {place}; against pypaimon-rust, tuned", figures, peer, 2)
        work = f"{upserts}, changelog in the log; against one pypaimon-rust writer with its defaults"
        yield Comparison("upsert", work, runs[0], untuned, None)

    def upsert_large(self) -> Iterator[Comparison]:
        usual, cache_mib = self._upserts(self._scaled(KEYS)), self._scaled(SMALL_CACHE_MIB)
        with self._node() as lough:
            lough.upsert(usual)
            key_bytes = lough.key_cache_bytes() / usual.keys
        sizes = {times: self._upserts(ceil(times * (cache_mib << 20) / key_bytes)) for times in (10, 20)}

        def run(upserts: Upserts, settings: str = "") -> Figures:
            with self._node(settings) as lough:
                return lough.upsert(upserts)

        large = (partial(run, it, f'key-cache = "{cache_mib}mb"') for it in sizes.values())
        *runs, baseline = alternate(self.repeats, *large, partial(run, usual))
        for (times, upserts), figures in zip(sizes.items(), runs, strict=True):
            work = f"{upserts}, {times} times a {cache_mib} MiB cache; against Lough's upsert row"
            yield Comparison("upsert-large", work, figures, baseline, 0.3)

    def lookup(self) -> Iterator[Comparison]:
        keys = self._scaled(KEYS)
        once = Upserts(keys, keys)
        with self._node() as lough, closing(Redis(self.folder / "redis")) as redis:
            lough.upsert(once)
            redis.load(subprocess.check_output(self._records(once, "--format=csv")).splitlines()[1:])
            for batch, concurrency, requests in (BATCHES, *SINGLE_KEYS):
                lookups = Lookups(keys, batch, concurrency, self._scaled(requests))
                # The first run of each warms it up.
                ours, theirs = (
                    runs[1:]
                    for runs in alternate(self.repeats + 1, *(partial(it.lookup, lookups) for it in (lough, redis)))
                )
                if batch > 1:
                    yield Comparison("lookup", f"{lookups}; against Redis `MGET`", ours, theirs, 2)
                else:
                    yield Comparison("lookup", f"{lookups}, p99; against Redis `GET`", ours, theirs, 2, "p99_ms")
                    yield Comparison("lookup", f"{lookups}; against Redis `GET`", ours, theirs, None)

    @contextmanager
    def _node(self, settings: str = "") -> Iterator[Lough]:
        with closing(Lough(self.binary, self.folder / "keyed", settings)) as lough:
            yield lough
        shutil.rmtree(lough.folder)

    def _records(self, upserts: Upserts, form: str) -> list[str]:
        """The command that prints the very records that Lough is given."""
        return [str(self.binary), "bench", "records", *upserts.flags(), form]

    def _upserts(self, keys: int) -> Upserts:
        return Upserts(WRITES_PER_KEY * keys, keys)

    def _scaled(self, count: int) -> int:
        return ceil(count * self.scale)
