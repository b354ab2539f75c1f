"""Writes, checks and scans Paimon tables with pypaimon-rust. Each line of standard input is a request in JSON."""

import json
import mmap
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
from pypaimon_rust.datafusion import CommitMessage, PaimonCatalog, Split, SQLContext

TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.int32(): "INT",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.decimal128(12, 2): "DECIMAL(12, 2)",
    pa.timestamp("ms"): "TIMESTAMP(3)",
    pa.string(): "STRING",
}


def mapped(path: str) -> pa.Table:
    """An Arrow stream, with every page in memory and none of it counted as the process's own."""
    with open(path, "rb") as file:
        pages = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE, prot=mmap.PROT_READ)
    return pa.ipc.open_stream(pa.py_buffer(pages)).read_all()


def write(
    rows: pa.Table, warehouse: str, table: str, options: dict[str, str], writers: int, batch_rows: int
) -> dict[str, float]:
    """Upserts the rows into a new table, in one commit. A writer uses one thread, so several share out the keys."""
    lake = SQLContext()
    lake.register_catalog("lake", {"warehouse": warehouse}, table.partition(".")[0])
    columns = ", ".join(f'"{field.name}" {TYPES[field.type]}' for field in rows.schema)
    settings = ", ".join(f"'{name}' = '{value}'" for name, value in options.items())
    lake.sql(f"CREATE TABLE lake.{table} ({columns}, PRIMARY KEY (id)) WITH ({settings})")
    builder = PaimonCatalog({"warehouse": warehouse}).get_table(table).new_batch_write_builder()
    batches = rows.to_batches(batch_rows)

    def write_share(share: int) -> list[CommitMessage]:
        writer = builder.new_write()
        for batch in batches:
            mine = batch if writers == 1 else batch.filter(pc.equal(pc.bit_wise_and(batch["id"], writers - 1), share))
            writer.write_arrow(mine)
        return writer.prepare_commit()

    started = time.perf_counter()
    with ThreadPoolExecutor(writers) as pool:
        builder.new_commit().commit([message for share in pool.map(write_share, range(writers)) for message in share])
    return {"records_per_second": rows.num_rows / (time.perf_counter() - started)}


def check(rows: pa.Table, warehouse: str, table: str, changelog: bool) -> dict[str, float]:
    """Fails unless the table has exactly the last of the rows for each key."""
    numbered = rows.select(["id"]).append_column("row", pa.array(range(rows.num_rows)))
    last = numbered.group_by("id").aggregate([("row", "max")]).sort_by("id")["row_max"]
    lake = PaimonCatalog({"warehouse": warehouse}).get_table(table)
    reader = lake.new_read_builder()
    found = pa.Table.from_batches(reader.new_read().read(reader.new_scan().plan().splits()))
    if not found.cast(rows.schema).sort_by("id").equals(rows.take(last)):
        raise AssertionError(f"{table} in {warehouse} does not have the last row of each key")
    if changelog and (snapshot := lake.latest_snapshot()):
        reader = lake.new_read_builder().with_projection(["id"]).with_include_row_kind(True)
        kinds: Counter[str] = Counter()
        splits = reader.new_incremental_scan(0, snapshot.id(), "changelog").plan().splits()
        for batch in reader.new_read().read_arrow(splits):
            kinds.update({it["values"]: it["counts"] for it in batch["rowkind"].value_counts().to_pylist()})
        updates = rows.num_rows - len(last)
        if kinds != Counter({"+I": len(last), "-U": updates, "+U": updates}):
            raise AssertionError(f"{rows.num_rows} writes to {len(last)} keys left the changelog files with {kinds}")
    return {"records": found.num_rows}


def scan(_: pa.Table, warehouse: str, table: str) -> dict[str, float]:
    """Reads every column, with a thread for each core."""
    started = time.perf_counter()
    reader = PaimonCatalog({"warehouse": warehouse}).get_table(table).new_read_builder()

    def count(split: Split) -> int:
        return sum(batch.num_rows for batch in reader.new_read().read([split]))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        records = sum(pool.map(count, reader.new_scan().plan().splits()))
    return {"records": records, "records_per_second": records / (time.perf_counter() - started)}


def main() -> None:
    rows = mapped(sys.argv[1])
    actions: dict[str, Callable[..., dict[str, float]]] = {"write": write, "check": check, "scan": scan}
    print("ready", flush=True)
    for line in sys.stdin:
        [(action, arguments)] = json.loads(line).items()
        print(json.dumps(actions[action](rows, **arguments)), flush=True)


if __name__ == "__main__":
    main()
