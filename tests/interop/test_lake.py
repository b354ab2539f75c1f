"""Paimon's Python readers on tables that are partitioned, altered, rescaled or have dynamic buckets."""

import json
from collections import Counter
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pypaimon import CatalogFactory
from pypaimon_rust.datafusion import SQLContext
from readers import READERS, assert_rows, literal, replayed

TEXTS = [
    *(None, "", " ", "\t\n", "\u00a0", "\u3000", "__DEFAULT_PARTITION__", "null"),
    *("a", "A", " a", "a ", "a/b", "a%2Fb", "/", ".", "..", "../../up", "%", "%25", "=", "p=a", "a\\b", "a+b"),
    *("it's", '"', "#1", "?", "*", "a:b", "{[^]}", "\x00", "\x7f", "a\nb", "c|", "~", "é", "e\u0301", "湖", "🌊"),
    *("x" * 253, "x" * 254, "x" * 5000, "x" * 5001, "/" * 100),
]


class Lake:
    """The table `db.t`, with a freshness so long that only the test tiers it."""

    def __init__(self, node, definition, options=None):
        self.node, self.warehouse = node, node.profile["warehouse"]
        options = {"table.datalake.freshness": "1h"} | (options or {})
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
        node.sql(f"CREATE DATABASE db; CREATE TABLE db.t {definition} WITH ({listed})")

    def write(self, rows):
        lines = "\n".join(json.dumps(row, default=str) for row in rows)
        self.node.run("produce", "db.t", "--format", "json", input=lines)

    def tier(self):
        self.node.sql("CALL sys.tier('db.t')")

    def paimon(self):
        return CatalogFactory.create({"warehouse": self.warehouse}).get_table("db.t")

    def splits(self):
        return self.paimon().new_read_builder().new_scan().plan().splits()

    def bucket_counts(self):
        return Counter(values for values, _ in {(tuple(it.partition.values), it.bucket) for it in self.splits()})

    def snapshots(self):
        files = Path(self.warehouse, "db.db/t/snapshot").glob("snapshot-*")
        return sorted((json.loads(file.read_text()) for file in files), key=lambda snapshot: snapshot["id"])

    def check(self, rows, **filters):
        """Both readers give the rows, and for each listed value of a column, the rows that have it."""
        for reader in READERS:
            assert_rows(listed(reader(self.warehouse, "t")), rows)
        rust = SQLContext()
        rust.register_catalog("lake", {"warehouse": self.warehouse}, "db")
        for column, values in filters.items():
            for value in values:
                expected = [row for row in rows if row[column] == value]
                batches = rust.sql(f"SELECT * FROM lake.db.t WHERE {condition(rust, column, value)}")
                assert_rows([row for batch in batches for row in batch.to_pylist()], expected)
                builder = self.paimon().new_read_builder()
                build = builder.new_predicate_builder()
                builder = builder.with_filter(build.is_null(column) if value is None else build.equal(column, value))
                assert_rows(listed(builder.new_read().to_arrow(builder.new_scan().plan().splits())), expected)


def listed(table):
    return [] if table is None else table.to_pylist()


def condition(rust, column, value):
    if value is None:
        return f"{column} IS NULL"
    if isinstance(value, str):
        return "{} = '{}'".format(column, value.replace("'", "''"))
    return f"{column} = {literal(rust, 't', column, pa.scalar(value))}"


def pairs(keys, tag):
    return [{"k": key, "v": f"{tag}{key}"} for key in keys]


def deletes(rows):
    return [row | {"_op": "-D"} for row in rows]


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (k) NOT ENFORCED"])
def test_any_text_is_a_partition_of_its_own(node, key):
    lake = Lake(node, f"(k INT, p STRING{key}) PARTITIONED BY (p)")
    rows = [{"k": number, "p": text} for number, text in enumerate(TEXTS * 2)]
    for half in (rows[: len(TEXTS)], rows[len(TEXTS) :]):
        lake.write(half)
        lake.tier()
    lake.check(rows, p=TEXTS)
    assert len(lake.bucket_counts()) == len(TEXTS)
    node.sql("CALL sys.compact('db.t')")
    lake.check(rows)
    assert_rows(node.sql("SELECT * FROM db.t"), rows)
    warehouse = Path(lake.warehouse)
    assert all(file.is_relative_to(warehouse / "db.db/t") for file in node.folder.parent.rglob("*.parquet"))
    assert (warehouse / "db.db/t/p=..%2F..%2Fup/bucket-0").is_dir()


@pytest.mark.parametrize(
    ("sql_type", "values"),
    [
        ("BOOLEAN", [False, True]),
        ("TINYINT", [-128, 7]),
        ("BIGINT", [-(2**63), 0]),
        ("DECIMAL(5, 2)", [Decimal("-0.05"), Decimal("100.00")]),
        ("DECIMAL(30, 10)", [Decimal("0.0000000001"), Decimal("-12345678901234567890.0000000000")]),
        ("DATE", [date(1969, 12, 31), date(2027, 1, 2)]),
        ("TIME(3)", [time(0, 0), time(23, 59, 59, 999000)]),
        ("TIMESTAMP(3)", [datetime(2027, 1, 2), datetime(2027, 1, 2, 3, 4, 5), datetime(999, 1, 2, 3, 4, 0, 60000)]),
        ("TIMESTAMP(6)", [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2027, 1, 2, 3, 4, 5, 120000)]),
        ("TIMESTAMP_LTZ(3)", [datetime(2027, 1, 2, 3, 4, tzinfo=UTC)]),
    ],
)
def test_a_partition_column_may_have_any_simple_type(node, sql_type, values):
    lake = Lake(node, f"(k INT, p {sql_type}, q STRING) PARTITIONED BY (q, p)")
    rows = [{"k": number, "p": value, "q": "q"} for number, value in enumerate([*values, None])]
    lake.write(rows)
    lake.tier()
    lake.check(rows, p=[*values, None])


@pytest.mark.parametrize("options", [{"bucket": 3}, {"dynamic-bucket.target-row-num": 20}])
def test_a_key_is_found_in_each_of_its_partitions(node, options):
    lake = Lake(node, "(p STRING, v STRING, k BIGINT, PRIMARY KEY (p, k) NOT ENFORCED) PARTITIONED BY (p)", options)

    def rows(partitions, keys, tag):
        return [row | {"p": partition} for partition in partitions for row in pairs(keys, tag)]

    lake.write(rows("abc", range(50), "old"))
    lake.tier()
    lake.write(rows("b", range(25), "new") + deletes(rows("c", range(10), "")))
    lake.tier()
    kept = rows("b", range(25), "new") + rows("b", range(25, 50), "old") + rows("c", range(10, 50), "old")
    lake.check(rows("a", range(50), "old") + kept, k=range(0, 55, 5), p="abcd")

    node.sql("ALTER TABLE db.t DROP PARTITION (p = 'a')")
    lake.write(rows("a", [7], "again"))
    lake.tier()
    lake.check(rows("a", [7], "again") + kept, k=[6, 7], p="a")


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (k) NOT ENFORCED"])
def test_old_files_are_read_by_field_id(node, key):
    lake = Lake(node, f"(k INT, gone STRING, a STRING, b STRING{key})")
    lake.write([{"k": 1, "gone": "x", "a": "a1", "b": "b1"}, {"k": 2, "gone": "x", "a": "a2", "b": "b2"}])
    lake.tier()
    for change in [
        *("DROP COLUMN gone", "ADD COLUMN gone STRING FIRST", "RENAME COLUMN k TO id"),
        *("RENAME COLUMN a TO swap", "RENAME COLUMN b TO a", "RENAME COLUMN swap TO b"),
    ]:
        node.sql(f"ALTER TABLE db.t {change}")
    rows = [{"gone": None, "id": key, "b": f"a{key}", "a": f"b{key}"} for key in (1, 2)]
    rows.append({"gone": "x", "id": 3, "b": "a3", "a": "b3"})
    lake.write(rows[2:])
    for step in ("tier", "compact"):
        node.sql(f"CALL sys.{step}('db.t')")
        lake.check(rows, id=[1, 3], gone=["x", None], a=["a1", "b1"], b=["a1", "b1"])


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (k) NOT ENFORCED"])
@pytest.mark.parametrize(
    ("narrow", "wide", "old", "new"),
    [
        ("INT", "BIGINT", [-5, 7], 2**40),
        ("TINYINT", "DOUBLE", [-5, 7], 0.5),
        ("INT", "DECIMAL(20, 2)", [Decimal(-5), Decimal(7)], Decimal("0.07")),
        ("FLOAT", "DOUBLE", [-0.5, 1.25], 1e100),
        ("DECIMAL(5, 2)", "DECIMAL(25, 4)", [Decimal("-1.25"), Decimal("3.50")], Decimal("0.0350")),
        (
            "TIMESTAMP(3)",
            "TIMESTAMP(6)",
            [datetime(2020, 1, 1), datetime(2027, 1, 2)],
            datetime(1970, 1, 1, 0, 0, 0, 1),
        ),
    ],
)
def test_old_statistics_hide_no_row_of_a_widened_column(node, key, narrow, wide, old, new):
    lake = Lake(node, f"(k INT, n {narrow}{key})")
    rows = [{"k": number, "n": value} for number, value in enumerate([*old, new])]
    lake.write(rows[:-1])
    lake.tier()
    node.sql(f"ALTER TABLE db.t MODIFY n {wide}")
    lake.write(rows[-1:])
    lake.tier()
    typed = {"DOUBLE": float, "DECIMAL(20, 2)": lambda n: n + Decimal("0.00")}.get(wide, lambda n: n)
    rows = sorted((row | {"n": typed(row["n"])} for row in rows), key=lambda row: row["k"])
    lake.check(rows, n=[*old, new])


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (k) NOT ENFORCED"])
def test_key_filters_are_right_at_every_step_of_a_rescale(node, key):
    lake = Lake(node, f"(k BIGINT, v STRING{key})", {"bucket": 2, "bucket-key": "k"})
    rows = []
    for step, counts in enumerate([[], [4], [5, 12]]):
        for count in counts:
            node.sql(f"CALL sys.rescale('db.t', {count})")
            lake.write(pairs([1000 * count], "between"))
            rows += pairs([1000 * count], "between")
        written = pairs(range(20 * step, 20 * step + 100), f"s{step}-")
        lake.write(written)
        rows = [row for row in rows if not key or row["k"] not in {it["k"] for it in written}] + written
        lake.tier()
        lake.check(rows, k=range(0, 150, 7))
    assert lake.bucket_counts() == {(): 12} and lake.paimon().options.bucket() == 12

    # The newest schema has 12 buckets, whatever count the files of an earlier snapshot have.
    snapshots = Path(lake.warehouse, "db.db/t/snapshot")
    assert node.stop() == 0
    for snapshot in reversed(lake.snapshots()[1:]):
        (snapshots / f"snapshot-{snapshot['id']}").unlink()
        (snapshots / "LATEST").write_text(str(snapshot["id"] - 1))
        earlier = listed(READERS[0](lake.warehouse, "t"))
        assert not key or len({row["k"] for row in earlier}) == len(earlier)
        lake.check(earlier, k=range(0, 150, 13))


@pytest.mark.parametrize(("most", "counts"), [(-1, [2, 3, 7]), (3, [2, 3, 3])])
def test_dynamic_buckets_grow_with_their_keys(node, most, counts):
    options = {"target-row-num": 50, "initial-buckets": 2, "max-buckets": most}
    options = {f"dynamic-bucket.{name}": value for name, value in options.items()}
    lake = Lake(node, "(k BIGINT, v STRING, PRIMARY KEY (k) NOT ENFORCED)", options)
    for keys, count in zip([30, 130, 330], counts, strict=True):
        rows = pairs(range(keys), f"of{keys}-")
        lake.write(rows)
        lake.tier()
        lake.check(rows, k=range(0, 340, 17))
        assert lake.bucket_counts() == {(): count}
    assert lake.paimon().options.bucket() == -1


def test_a_paimon_writer_that_takes_over_dynamic_buckets_duplicates_no_key(node):
    definition = "(k BIGINT, v STRING, p INT, PRIMARY KEY (k, p) NOT ENFORCED) PARTITIONED BY (p)"
    lake = Lake(node, definition, {"dynamic-bucket.target-row-num": 40})
    for keys in (range(70), range(50, 200), range(190, 199)):
        lake.write([row | {"p": p} for p in (1, 2) for row in pairs(keys, "lough")])
        lake.tier()
    assert node.stop() == 0

    rows = [row | {"p": p} for p in (1, 2) for row in pairs(range(220), "paimon")]
    schema = pa.schema([pa.field("k", pa.int64(), False), ("v", pa.string()), pa.field("p", pa.int32(), False)])
    builder = lake.paimon().new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(pa.Table.from_pylist(rows, schema))
    builder.new_commit().commit(writer.prepare_commit())
    lake.check(rows, k=[0, 199, 219])


@pytest.mark.parametrize("partitions", ["", "PARTITIONED BY (p)"])
def test_paimons_stream_reader_gets_whole_changes_in_order(node, partitions):
    options = {"merge-engine": "aggregation", "fields.n.aggregate-function": "sum", "changelog-producer": "lookup"}
    options |= {"aggregation.remove-record-on-delete": "true", "bucket": 2, "target-file-size": "1kb"}
    lake = Lake(node, f"(k INT, p INT, n BIGINT, PRIMARY KEY (k, p) NOT ENFORCED) {partitions}", options)
    rows = [{"k": key, "p": key % 3, "n": 1} for key in reversed(range(300))]
    for step in range(3):
        lake.write(rows)
        if step == 1:
            node.sql("CALL sys.rescale('db.t', 3)")
        lake.write(deletes(rows[:5]) + rows[3:])
        lake.tier()

    # A bucket has several changelog files in a snapshot, and its keys fall from one to the next.
    builder = lake.paimon().new_stream_read_builder().with_include_row_kind(True)
    scan, read, changes = builder.new_streaming_scan(), builder.new_read(), []
    scan.next_snapshot_id = 1
    wanted = sum(snapshot.get("changelogRecordCount", 0) for snapshot in lake.snapshots())
    for plan in scan.stream_sync():
        changes += [row | {"_op": row["_row_kind"]} for row in listed(read.to_arrow(plan.splits()))]
        if len(changes) >= wanted:
            break
    logged = node.rows("consume", "db.t", "--from", "earliest", "--until-end")
    assert Counter(change["_op"] for change in changes) == Counter(change["_op"] for change in logged)
    assert_rows(replayed(changes, ["k", "p"]), node.sql("SELECT * FROM db.t"))
