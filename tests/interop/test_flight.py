"""Flight SQL, through Python's ADBC driver and Arrow's JDBC driver."""

import subprocess
import sys
from contextlib import chdir
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from conftest import BINARY, example
from jvm import Jvm, until
from test_types import KEYS, NANOSECONDS, OTHERS

ORDERS = """CREATE DATABASE shop;
    CREATE TABLE shop.orders (id BIGINT, city STRING, amount DECIMAL(12, 2), PRIMARY KEY (id) NOT ENFORCED);
    INSERT INTO shop.orders VALUES (1, 'Cork', 12.5); CALL sys.tier('shop.orders');
    INSERT INTO shop.orders VALUES (2, 'Sligo', 8)"""


def connect(node, token=None, scheme="grpc", **options):
    options["authorization_header"] = f"Bearer {token or node.profile['token']}"
    options = {f"adbc.flight.sql.{name}": value for name, value in options.items()}
    return dbapi.connect(f"{scheme}://{node.profile['flight']}", db_kwargs=options, autocommit=True)


@pytest.fixture
def cursor(node):
    node.sql(ORDERS)
    with connect(node, **{"rpc.call_header.database": "shop"}) as connection, connection.cursor() as cursor:
        yield cursor


def rows(cursor, *query):
    cursor.execute(*query)
    return cursor.fetchall()


def test_the_manuals_example_queries_into_pandas_and_ingests_a_frame(node, tmp_path):
    node.sql(ORDERS)
    (tmp_path / "lough-data").symlink_to(node.folder)
    with chdir(tmp_path):
        exec(example("flight-sql.md", "Python"), names := {})
    assert sorted(names["totals"]["city"]) == ["Cork", "Sligo"]
    assert node.sql("SELECT sum(total) AS total FROM shop.totals") == [{"total": 20.5}]


def test_parameters_stay_values_wherever_they_stand(cursor):
    text = "'); DROP TABLE orders; -- ? $1"
    cursor.executemany("INSERT INTO orders VALUES (?, ?, ?)", [(3, text, Decimal("1.25")), (4, None, Decimal(2))])
    assert cursor.rowcount == 2
    assert rows(cursor, "SELECT id, '?' FROM orders WHERE city = ? LIMIT ?", (text, 5)) == [(3, "?")]
    assert rows(cursor, "SELECT $2 + 1, $1 FROM orders WHERE id = $2", ("a", 2)) == [(3, "a")]
    cursor.execute("UPDATE orders SET city = ? WHERE id IN (SELECT id FROM orders WHERE amount < ?)", ("Derry", 3))
    cursor.executemany("DELETE FROM orders WHERE id = ?", [(1,), (4,), (9,)])
    assert cursor.rowcount == 2
    assert rows(cursor, "SELECT city FROM orders ORDER BY id") == [("Sligo",), ("Derry",)]
    assert rows(cursor, "SELECT id FROM orders TIMESTAMP AS OF ?", (datetime(2999, 1, 1),)) == [(1,)]
    with pytest.raises(dbapi.Error, match="amount"):
        cursor.executemany("INSERT INTO orders (id, amount) VALUES (?, ?)", [(7, "1"), (8, "much")])
    assert rows(cursor, "SELECT * FROM orders WHERE id > 5") == [] and len(cursor.description) == 3


def test_parameters_pick_snapshots_and_may_be_many_or_none(cursor):
    cursor.execute("CALL sys.tier('shop.orders')")
    cursor.execute("CREATE TABLE counts (snapshot BIGINT, total BIGINT)")
    assert rows(cursor, "SELECT id FROM paimon_incremental_query('shop.orders', ?, 1)", (0,)) == [(1,)]
    count = "INSERT INTO counts VALUES ($1, (SELECT count(*) FROM orders VERSION AS OF $1))"
    cursor.executemany(count, [(1,), (2,)])
    cursor.executemany(count, pa.table({"snapshot": pa.array([], pa.int64())}))
    assert rows(cursor, "SELECT * FROM counts ORDER BY 1") == [(1, 1), (2, 2)]

    cursor.execute("INSERT INTO counts VALUES " + ", ".join(["(?, ? + 1)"] * 5000), list(range(10_000)))
    assert rows(cursor, "SELECT count(*), max(total) FROM counts") == [(5002, 10_000)]
    large = pa.record_batch({"text": pa.array(["x" * 2**20] * 11, pa.large_string())})
    with pytest.raises(dbapi.Error, match="32 MiB"):
        cursor.executemany("SELECT ?", pa.Table.from_batches([large] * 3))
    for text, reason in [("USE shop", "header"), ("DELETE FROM counts; SELECT 1", "one statement")]:
        with pytest.raises(dbapi.Error, match=reason):
            cursor.execute(text)


def test_an_ingest_that_its_caller_abandons_writes_nothing(node, cursor):
    def batches():
        yield pa.record_batch({"id": [7]})
        assert rows(other, "SELECT count(*) FROM orders") == [(2,)]
        cursor.adbc_cancel()
        assert rows(other, "SELECT count(*) FROM orders") == [(2,)]

    with connect(node, **{"rpc.call_header.database": "shop"}) as connection, connection.cursor() as other:
        with pytest.raises(dbapi.Error, match="(?i)cancel"):
            reader = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())
            cursor.adbc_ingest("orders", reader, mode="append")
        assert rows(other, "SELECT count(*) FROM orders") == [(2,)]


def test_an_ingest_of_every_type_comes_back_the_same_and_is_all_or_nothing(cursor):
    types = KEYS | NANOSECONDS | OTHERS
    del types["DOUBLE"]
    given = pa.table({"id": range(5)} | {f"c{place}": values for place, values in enumerate(types.values())})
    assert cursor.adbc_ingest("all", given) == 5
    cursor.execute("SELECT * FROM `all` ORDER BY id")
    assert cursor.fetch_arrow_table().cast(given.schema) == given
    with pytest.raises(dbapi.Error, match="already exists"):
        cursor.adbc_ingest("all", given)
    assert cursor.adbc_ingest("all", given.select(["id"]), mode="replace") == 5

    keyless = pa.concat_tables([pa.table({"id": [5]}), pa.table({"id": pa.array([None], pa.int64())})])
    with pytest.raises(dbapi.Error, match="id"):
        cursor.adbc_ingest("orders", keyless, mode="append")
    assert rows(cursor, "SELECT count(*) FROM orders") == [(2,)]


def test_metadata_lists_tables_and_their_columns(cursor):
    connection = cursor.connection
    assert connection.adbc_get_info()["vendor_name"] == "Lough"
    assert connection.adbc_get_table_schema("orders", db_schema_filter="shop").names == ["id", "city", "amount"]
    [catalog] = connection.adbc_get_objects().read_all().to_pylist()
    assert [table["table_name"] for it in catalog["catalog_db_schemas"] for table in it["db_schema_tables"]] == [
        "orders"
    ]
    assert rows(cursor, "SHOW TABLES") == [("orders",)]


@pytest.mark.parametrize(
    "endless",
    [
        "range(1000000000000) WHERE value % 7 = 9",
        "lough.shop.many x JOIN shop.many y ON x.value % 2 = y.value % 2",
        "shop.many x JOIN shop.many y ON x.value < y.value",
    ],
)
def test_a_query_that_its_caller_leaves_stops(node, cursor, endless):
    def cpu_ticks():
        return sum(map(int, Path(f"/proc/{node.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

    cursor.adbc_ingest("many", pa.table({"value": range(200_000)}))
    with (
        connect(node, **{"rpc.timeout_seconds.fetch": "1"}) as hasty,
        hasty.cursor() as other,
        pytest.raises(dbapi.Error, match="(?i)deadline"),
    ):
        rows(other, f"SELECT count(*) FROM {endless}")
    samples = []
    until(
        "the node is idle", lambda: samples.append(cpu_ticks()) or len(samples) > 25 and samples[-1] - samples[-25] < 10
    )


def test_the_token_is_needed_and_stays_off_the_network_without_tls(node, tmp_path):
    with pytest.raises(dbapi.Error, match="token"), connect(node, "wrong") as connection, connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    assert "--flight-tls-host" in node.fails("serve", "--data-dir", tmp_path / "open", "--flight", "0.0.0.0:0")
    node.stop()
    node.start("--flight-tls-host", "localhost")
    authority = {"client_option.tls_root_certs": Path(node.profile["ca"]).read_text()}
    with connect(node, scheme="grpc+tls", **authority) as connection, connection.cursor() as cursor:
        assert rows(cursor, "SELECT 1") == [(1,)]


def test_jdbc_queries_binds_updates_and_lists(node):
    node.sql(ORDERS)
    url = example("flight-sql.md", "JDBC").strip().replace("127.0.0.1:9125", node.profile["flight"])
    with Jvm("jdbc", "19.0.0") as jvm:
        jdbc = jvm.new("Jdbc", url.replace("TOKEN", node.profile["token"]))
        assert jdbc.run("INSERT INTO orders VALUES (?, ?, 1)", [3, "Derry"]) == 1
        assert jdbc.run("UPDATE orders SET city = ? WHERE id < ?", ["Galway", 3]) == 2
        assert jdbc.run("SELECT city, amount FROM orders WHERE id > ? ORDER BY id", [1]) == [
            ["Galway", "8.00"],
            ["Derry", "1.00"],
        ]
        assert jdbc.describe("shop", "orders") == [["orders"], ["id", "city", "amount"], ["id"], []]


def test_tpch_gives_duckdbs_answers():
    command = [sys.executable, "-m", "benches.tpch", "--scale=0.02", "--repeats=1", f"--binary={BINARY}"]
    assert "| 22 |" in subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
