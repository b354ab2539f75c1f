"""Every type, as a value and as a key, from a Parquet file through Lough to Paimon's readers."""

from datetime import date, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from readers import READERS, assert_same_rows, pypaimon_rust

MOMENTS = [-1_000_001, -1, 0, 999, 1_700_000_000_123]
SECONDS = [moment * 1000 for moment in (-86_401, -1, 0, 1, 1_700_000_000)]
DIGITS = ["-" + "9" * 28, "-128", "0", "128", "9" * 28]

KEYS = {
    "TINYINT": pa.array([-128, -1, 0, 1, 127], pa.int8()),
    "SMALLINT": pa.array([-32768, -1, 0, 1, 32767], pa.int16()),
    "INT": pa.array([-(2**31), -1, 0, 1, 2**31 - 1], pa.int32()),
    "BIGINT": pa.array([-(2**63), -1, 0, 1, 2**63 - 1], pa.int64()),
    "DECIMAL(5, 2)": pa.array(map(Decimal, ["-999.99", "-0.01", "0", "1.5", "999.99"]), pa.decimal128(5, 2)),
    "DECIMAL(18, 0)": pa.array(map(Decimal, ["-" + "9" * 18, "-1", "0", "1", "9" * 18]), pa.decimal128(18, 0)),
    "DECIMAL(38, 10)": pa.array(map(Decimal, DIGITS), pa.decimal128(38, 10)),
    "STRING": pa.array(["", "seven77", "eight888", "Dún Laoghaire 🌊", "long " * 60]),
    "BYTES": pa.array([b"", b"\x00", b"\xff" * 7, b"\x80" * 8, bytes(range(256))]),
    "DATE": pa.array([date(1, 1, 1), date(1969, 12, 31), date(1970, 1, 1), date(2024, 2, 29), date(9999, 12, 31)]),
    "TIME(3)": pa.array(
        [time(0), time(0, 0, 0, 1000), time(9), time(12, 30), time(23, 59, 59, 999_000)], pa.time32("ms")
    ),
    "TIMESTAMP(0)": pa.array(SECONDS, pa.timestamp("ms")),
    "TIMESTAMP(3)": pa.array(MOMENTS, pa.timestamp("ms")),
    "TIMESTAMP(6)": pa.array(MOMENTS, pa.timestamp("us")),
    "TIMESTAMP_LTZ(3)": pa.array(MOMENTS, pa.timestamp("ms", "UTC")),
    "TIMESTAMP_LTZ(6)": pa.array(MOMENTS, pa.timestamp("us", "UTC")),
}
# pypaimon cuts nanoseconds off when it merges, so only pypaimon-rust reads these from a keyed table.
NANOSECONDS = {
    "TIMESTAMP(9)": pa.array(MOMENTS, pa.timestamp("ns")),
    "TIMESTAMP_LTZ(9)": pa.array(MOMENTS, pa.timestamp("ns", "UTC")),
}
POINT = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])
OTHERS = {
    "BOOLEAN": pa.array([True, False, True, True, False]),
    "FLOAT": pa.array([float("-inf"), -1.5, 0.0, 2.0**-126, 3e38], pa.float32()),
    "DOUBLE": pa.array([float("nan"), -1e308, 0.1, 5e-324, float("inf")]),
    "ARRAY<INT>": pa.array([[], [None], [1], [1, None, 3], [4] * 100], pa.list_(pa.int32())),
    "MAP<STRING, ARRAY<DOUBLE>>": pa.array(
        [[], [("", None)], [("a", [])], [("a", [1.0]), ("b", [None])], [("c", [2.0])]],
        pa.map_(pa.string(), pa.list_(pa.float64())),
    ),
    "ROW<x INT, tags ARRAY<STRING>>": pa.array(
        [{}, {"x": 1}, {"tags": []}, {"x": 2, "tags": ["a", None]}, {"x": 3}], POINT
    ),
}


def load(node, tmp_path, table, rows):
    pq.write_table(rows, tmp_path / "rows.parquet")
    node.run("produce", f"db.{table}", tmp_path / "rows.parquet")
    node.sql(f"CALL sys.tier('db.{table}')")


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("keyed", [False, True])
def test_paimon_reads_every_type(node, tmp_path, keyed, compacted):
    types = KEYS | OTHERS | NANOSECONDS
    names = [f"c{position}" for position in range(len(types))]
    columns = ", ".join(f"{name} {sql_type}" for name, sql_type in zip(names, types, strict=True))
    node.sql(f"CREATE DATABASE db; CREATE TABLE db.t (id BIGINT, {columns}{', PRIMARY KEY (id) NOT ENFORCED' * keyed})")

    def rows(ids, picks):
        return pa.table(
            [pa.array(ids), *(values.take(pa.array(picks, pa.int32())) for values in types.values())], ["id", *names]
        )

    first, second = rows([0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, None]), rows([5, 0, 6], [0, None, 3])
    load(node, tmp_path, "t", first)
    load(node, tmp_path, "t", second)
    expected = pa.concat_tables([first.slice(1, 4) if keyed else first, second])
    if keyed:
        node.sql("DELETE FROM db.t WHERE id = 6; CALL sys.tier('db.t')")
        expected = expected.slice(0, expected.num_rows - 1)
    if compacted:
        node.sql("CALL sys.compact('db.t')")
    assert node.stop() == 0

    for read in READERS:
        exact = names if read is pypaimon_rust or not keyed else names[: -len(NANOSECONDS)]
        assert_same_rows(read(node.profile["warehouse"], "t").select(["id", *exact]), expected.select(["id", *exact]))


def test_paimon_finds_a_key_of_every_type_in_its_bucket(node, tmp_path):
    keys = KEYS | NANOSECONDS | {"BOOLEAN": pa.array([False, True])}
    node.sql("CREATE DATABASE db")
    tables = {}
    for position, (sql_type, values) in enumerate(keys.items()):
        for kind, key in (("keyed", ", PRIMARY KEY (k) NOT ENFORCED) WITH ("), ("log", ") WITH ('bucket-key' = 'k', ")):
            name, rows = f"{kind}{position}", pa.table({"k": values, "v": range(len(values))})
            node.sql(f"CREATE TABLE db.{name} (k {sql_type}, v BIGINT{key}'bucket' = '61')")
            load(node, tmp_path, name, rows)
            tables[name] = (rows, [pypaimon_rust] if sql_type in NANOSECONDS else READERS)
    assert node.stop() == 0

    for name, (rows, readers) in tables.items():
        for read in readers:
            for key in rows["k"]:
                assert_same_rows(read(node.profile["warehouse"], name, "k", key), rows.filter(pc.field("k") == key))


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (id) NOT ENFORCED"])
def test_paimon_reads_files_from_before_and_after_a_column_was_added(node, key):
    tier = "CALL sys.tier('db.t')"
    node.sql(f"CREATE DATABASE db; CREATE TABLE db.t (id BIGINT{key}); INSERT INTO db.t VALUES (1), (2); {tier}")
    node.sql("ALTER TABLE db.t ADD city STRING; ALTER TABLE db.t ADD tags ARRAY<STRING>")
    node.sql(f"INSERT INTO db.t VALUES (3, 'Cork', ARRAY['a']); {tier}")
    expected = pa.table({"id": [1, 2, 3], "city": [None, None, "Cork"], "tags": [None, None, ["a"]]})
    for read in READERS:
        assert_same_rows(read(node.profile["warehouse"], "t"), expected)
        assert_same_rows(read(node.profile["warehouse"], "t", "city", pa.scalar("Cork")), expected.slice(2))
