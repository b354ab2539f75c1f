"""Flink and pypaimon find tables through the REST catalog, and read indexes and deletion vectors."""

import json
import urllib.error
import urllib.request
from contextlib import chdir

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import example
from jvm import Jvm
from pypaimon import CatalogFactory
from pypaimon.catalog.catalog_exception import DatabaseNotExistException, TableNotExistException
from readers import READERS, assert_same_rows, pypaimon_rust
from test_flight import ORDERS
from test_kafka_flink import FLINK, SETTINGS
from test_types import KEYS, NANOSECONDS, OTHERS

TYPES = KEYS | OTHERS | NANOSECONDS
COLUMNS = {f"c{place}": sql_type for place, sql_type in enumerate(TYPES)}
KEY = ", PRIMARY KEY (id) NOT ENFORCED"


def indexable(unfit):
    return [
        name for name, sql_type in COLUMNS.items() if not sql_type.startswith((unfit, "DECIMAL", "ARRAY", "MAP", "ROW"))
    ]


def indexed(kind, unfit):
    return f", 'file-index.{kind}.columns' = '{','.join(indexable(unfit))}'"


# The key, and what follows the columns.
TABLES = {
    "keyed": (KEY, "WITH ('bucket' = '2'"),
    "appended": ("", "WITH ('bucket' = '-1'"),
    "partitioned": (", PRIMARY KEY (id, p) NOT ENFORCED", "PARTITIONED BY (p) WITH ('bucket' = '-1'"),
    "evolved": (KEY, "WITH ('bucket' = '1'"),
    "bloomed": ("", "WITH ('bucket' = '-1'" + indexed("bloom-filter", "BOOLEAN")),
    "bitmapped": ("", "WITH ('file-index.in-manifest-threshold' = '0b'" + indexed("bitmap", "BYTES")),
    "marked": (KEY, "WITH ('bucket' = '1', 'deletion-vectors.enabled' = 'true'" + indexed("bitmap", "BYTES")),
}


def rows(ids, picks):
    values = (values.take(pa.array(picks, pa.int32())) for values in TYPES.values())
    return pa.table([pa.array(ids), pa.array([id % 2 for id in ids]), *values], ["id", "p", *COLUMNS])


BASE = rows(range(6), [0, 1, 2, 3, 4, None])
# They make the first file large, so that the others mark its rows and are not merged with it.
FILLER = rows(range(100, 5100), [None] * 5000)
FINAL = pa.concat_tables([BASE.slice(1, 4), rows([0, 5], [None, 0])])


@pytest.fixture
def lake(node, tmp_path):
    """Each of the tables, with the same rows in the end."""

    def load(table, rows):
        pq.write_table(rows, tmp_path / "rows.parquet")
        node.run("produce", f"db.{table}", tmp_path / "rows.parquet")
        node.sql(f"CALL sys.tier('db.{table}')")

    node.sql("CREATE DATABASE db")
    for table, (key, rest) in TABLES.items():
        narrow = "INT" if table == "evolved" else "BIGINT"
        columns = ", ".join(f"{name} {sql_type}" for name, sql_type in COLUMNS.items())
        node.sql(f"CREATE TABLE db.{table} (id BIGINT, p {narrow}, {columns}{key}) {rest})")
        load(table, pa.concat_tables([BASE if key else FINAL.slice(0, 4), FILLER]))
        if table == "evolved":
            for change in [
                "ADD gone INT FIRST",
                "RENAME c7 TO old",
                "RENAME old TO c7",
                "MODIFY p BIGINT",
                "DROP gone",
            ]:
                node.sql(f"ALTER TABLE db.evolved {change}")
        load(table, pa.concat_tables([FINAL.slice(4), rows([6] if key else [], [1] if key else []).cast(FINAL.schema)]))
        if key:
            node.sql(f"DELETE FROM db.{table} WHERE id IN (3, 6); CALL sys.tier('db.{table}')")
            load(table, BASE.slice(3, 1))
    assert node.sql("SELECT count(*) > 1 AS marks, min(level) > 0 AS lifted FROM db.`marked$files`") == [
        {"marks": True, "lifted": True}
    ]
    return node


def rest_options(node):
    return {
        "metastore": "rest",
        "uri": f"http://{node.profile['http']}",
        "warehouse": "lough",
        "token.provider": "bear",
        "token": node.profile["token"],
    }


def test_flink_reads_every_kind_of_table_with_every_type(lake):
    lake.sql(ORDERS)
    script = (
        example("engines.md", "Flink")
        .replace("127.0.0.1:9124", lake.profile["http"])
        .replace("TOKEN", lake.profile["token"])
    )
    *setup, query = filter(str.strip, script.split(";"))
    with Jvm("flink", FLINK) as jvm:
        flink = jvm.new("FlinkSql", SETTINGS | {"execution.runtime-mode": "batch", "table.local-time-zone": "UTC"})
        for statement in setup:
            flink.execute(statement)
        assert flink.print(query) == ["[1, Cork, 12.50]"]
        assert flink.print("SHOW TABLES FROM lake.db") == [f"[{table}]" for table in sorted(TABLES)]
        found = {table: sorted(flink.print(f"SELECT * FROM lake.db.{table} WHERE id < 100")) for table in TABLES}
        assert len(found["appended"]) == 6
        for table, printed in found.items():
            assert printed == found["appended"], table
        for known in [
            "-9223372036854775808",
            "Dún Laoghaire 🌊",
            "9999-12-31",
            "1970-01-01T00:28:20.000000123",
            "+I[2, [a, null]]",
        ]:
            assert known in "".join(found["appended"])

        # Each value is asked for by itself, so an index that lacks it loses its row.
        literals = {
            "c0": "-128",
            "c1": "32767",
            "c2": "-1",
            "c3": "9223372036854775807",
            "c7": "'Dún Laoghaire 🌊'",
            "c9": "DATE '1969-12-31'",
            "c12": "TIMESTAMP '1969-12-31 23:59:59.999'",
            "c13": "TIMESTAMP '1970-01-01 00:00:00.000999'",
            "c17": "-1.5",
            "c18": "0.1",
        }
        for table in ("bloomed", "bitmapped", "marked"):
            tests = [
                f"SELECT '{name}' FROM lake.db.{table} WHERE {name} = CAST({value} AS {COLUMNS[name]})"
                for name, value in literals.items()
            ]
            assert sorted(flink.print(" UNION ALL ".join(tests))) == sorted(f"[{name}]" for name in literals), table
        assert flink.print("SELECT count(*) FROM lake.db.marked") == ["[5006]"]


def test_the_python_readers_apply_indexes_and_deletion_vectors(lake):
    exact = ["id", "p", *list(COLUMNS)[: -len(NANOSECONDS)]]
    for read in READERS:
        for table in ("bloomed", "bitmapped", "marked"):
            found = read(lake.profile["warehouse"], table)
            assert_same_rows(found.select(exact), pa.concat_tables([FINAL, FILLER]).select(exact))
            # pypaimon-rust's planner fails on the other filters in any keyed table that is not compacted.
            for column in ["c7"] if (read, table) == (pypaimon_rust, "marked") else ["c2", "c7", "c9", "c12"]:
                for value in FINAL[column].drop_null():
                    assert read(lake.profile["warehouse"], table, column, value)[column].to_pylist() == [value.as_py()]


def test_pypaimon_finds_and_reads_tables_through_the_rest_catalog(node, tmp_path):
    node.sql(
        f"{ORDERS}; CREATE TABLE shop.empty (id INT);"
        " CREATE TABLE shop.hot (id INT) WITH ('table.datalake.enabled' = 'false')"
    )
    (tmp_path / "lough-data").symlink_to(node.folder)
    with chdir(tmp_path):
        exec(example("engines.md", "pypaimon"), names := {})
    assert names["orders"]["city"].to_pylist() == ["Cork"]

    catalog = CatalogFactory.create(rest_options(node))
    assert (catalog.list_databases(), catalog.list_tables("shop")) == (["shop"], ["empty", "orders"])
    first = catalog.list_tables_paged("shop", 1)
    assert (first.elements, catalog.list_tables_paged("shop", 1, first.next_page_token).elements) == (
        ["empty"],
        ["orders"],
    )
    assert catalog.get_table("shop.empty").new_read_builder().new_scan().plan().splits() == []
    with pytest.raises(TableNotExistException):
        catalog.get_table("shop.hot")
    with pytest.raises(DatabaseNotExistException):
        catalog.get_database("absent")


@pytest.mark.parametrize(("method", "has_token", "status"), [("GET", False, 401), ("DELETE", True, 403)])
def test_the_rest_catalog_needs_the_token_and_changes_nothing(node, method, has_token, status):
    node.sql(ORDERS)
    headers = {"Authorization": f"Bearer {node.profile['token']}"} if has_token else {}
    request = urllib.request.Request(
        f"http://{node.profile['http']}/v1/lough/databases/shop/tables/orders", headers=headers, method=method
    )
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert json.load(refusal.value)["code"] == status
