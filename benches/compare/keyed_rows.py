"""The rows about primary-key tables. A run that writes gets a new node, so that the node's memory is that run's."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path

from .lough import Lough
from .paimon import Paimon, Tuning, install, tunings
from .process import alternate
from .redis import Redis
from .report import Comparison
from .workload import TABLE, Figures, Lookups, Upserts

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

    def scan(self) -> Iterator[Comparison]:
        upserts = self._upserts(self._scaled(KEYS))
        paimon = Paimon(install(self.environment), self.folder / "orders.arrows", self.folder / "paimon")
        with paimon.rows.open("wb") as rows:
            subprocess.run(self._records(upserts, "--arrow"), stdout=rows, check=True)
        header, *lines = subprocess.check_output(self._records(upserts, "--format=csv")).splitlines(keepends=True)
        tiered, late = upserts.records * 9 // 10, self.folder / "late.csv"
        late.write_bytes(b"".join([header, *lines[tiered:]]))
        # Both nodes get the same writes. The second tiers them all, so that the peer has the same two runs to merge.
        with self._node() as lough, self._node(name="tiered") as twin:
            for node in (lough, twin):
                node.upsert(replace(upserts, records=tiered), "table.datalake.freshness=1d")
                node.sql(f"CALL sys.compact('{TABLE}')")
                node.load(TABLE, late)
            twin.sql(f"CALL sys.tier('{TABLE}')")
            paimon.check(twin.folder / "warehouse")
            scans = [partial(node.scan, by_sql=by_sql) for node in (lough, twin) for by_sql in (False, True)]
            *ours, theirs = alternate(self.repeats, *scans, partial(paimon.scan, twin.folder / "warehouse"))
        if any(run["records"] != upserts.keys for runs in (*ours, theirs) for run in runs):
            raise AssertionError("a scan did not give one row for each key")
        places = product(("a tenth of the writes in the log", "the peer's own files"), ("in the client", "by SQL"))
        for (place, how), figures, target in zip(places, ours, (4, 4, None, None), strict=True):
            yield Comparison("scan", f"{upserts.keys / 1e6:.3g} M rows, {place}, {how}", figures, theirs, target)

    def freshness(self) -> Iterator[Comparison]:
        keys = self._scaled(KEYS)
        loads = {
            "100 B events": (self._scaled(20_000_000), []),
            "upserts": (WRITES_PER_KEY * keys, ["--payload=orders", f"--keys={keys}", "--buckets=4"]),
        }
        peaks = {"that the log takes": ([], 2), "that reaches the lake": (["--tier"], None)}
        for (work, (records, flags)), (peak, (until, target)) in product(loads.items(), peaks.items()):
            with self._node() as lough:
                rate = int(lough.peak(f"--records={records}", *until, *flags) / 2)
                [runs] = alternate(self.repeats, partial(lough.freshness, rate, *flags))
            work = f"{work} at half the peak {peak} ({rate:,}/s), p99; against the setting of 1 s"
            yield Comparison("freshness", work, runs, [{"p99_ms": 1000}], target, "p99_ms")

    @contextmanager
    def _node(self, settings: str = "", name: str = "keyed") -> Iterator[Lough]:
        with closing(Lough(self.binary, self.folder / name, settings)) as lough:
            yield lough
        shutil.rmtree(lough.folder)

    def _records(self, upserts: Upserts, form: str) -> list[str]:
        """The command that prints the very records that Lough is given."""
        return [str(self.binary), "bench", "records", *upserts.flags(), form]

    def _upserts(self, keys: int) -> Upserts:
        return Upserts(WRITES_PER_KEY * keys, keys)

    def _scaled(self, count: int) -> int:
        return ceil(count * self.scale)
