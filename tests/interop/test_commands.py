"""The commands, as a script or a person uses them."""

import base64
import json
import shutil
import signal
import stat
import struct
import urllib.error
import urllib.request

import pytest

ORDERS = "CREATE DATABASE shop; CREATE TABLE shop.orders (id BIGINT, city STRING, PRIMARY KEY (id) NOT ENFORCED)"


def fetch(node, path, **headers):
    request = urllib.request.Request(f"http://{node.profile['http']}{path}", headers=headers)
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()


def test_the_demo_runs_to_its_end(node):
    assert "Apache Paimon table of 999999 rows" in node.run("demo")


def test_a_node_keeps_its_ports_and_secrets_over_a_clean_stop(node):
    before = node.profile
    assert stat.S_IMODE((node.folder / "client.toml").stat().st_mode) == 0o600
    assert "another node is using" in node.fails("serve", "--data-dir", node.folder, "--any-port")
    assert node.stop() == 0
    assert "is `lough serve` running" in node.fails("sql", "SELECT 1")
    node.start()
    assert node.profile == before


def test_a_node_refuses_a_warehouse_that_is_not_its_own(node, tmp_path):
    node.sql(f"{ORDERS}; INSERT INTO shop.orders VALUES (1, 'Cork'); CALL sys.tier('shop.orders')")
    node.stop()
    serve = ["serve", "--any-port", "--data-dir"]
    assert "is not this node's warehouse" in node.fails(*serve, node.folder, "--warehouse", tmp_path / "typo")
    (node.folder / "warehouse").rename(tmp_path / "moved")
    node.start("--warehouse", tmp_path / "moved")
    node.stop()
    shutil.copytree(node.folder, tmp_path / "copy")
    assert "if this is a copy" in node.fails(*serve, tmp_path / "copy")
    node.start()
    assert node.sql('SELECT id FROM shop."orders$lake"') == [{"id": 1}]


def test_health_and_metrics(node):
    node.sql(f"{ORDERS}; INSERT INTO shop.orders VALUES (1, 'Cork'), (2, 'Sligo')")
    assert fetch(node, "/healthz") == "ok\n"
    assert 'lough_written_rows_total{table="shop.orders"} 2' in fetch(node, "/metrics")
    assert "lough_journal_sync_seconds" in fetch(
        node, "/metrics", Host="example.org", Authorization=f"Bearer {node.profile['token']}"
    )
    for headers in ({"Host": "example.org"}, {"Authorization": "Bearer wrong"}):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            fetch(node, "/metrics", **headers)


def test_consume_gives_rows_and_then_changes_as_they_come(node):
    node.sql(f"{ORDERS}; INSERT INTO shop.orders VALUES (1, 'Cork'), (2, 'Sligo'); CALL sys.tier('shop.orders')")
    consumer = node.spawn("consume", "shop.orders", "--format", "jsonl", "--columns", "city", "--where", "id = 2")
    try:
        assert json.loads(consumer.stdout.readline()) == {
            "_op": "+I",
            "_bucket": None,
            "_offset": None,
            "city": "Sligo",
        }
        node.kill_and_restart()
        node.run("produce", "shop.orders", input='{"id": 1, "city": "Bray"}\n{"_op": "-D", "id": 2}\n')
        change = json.loads(consumer.stdout.readline())
        assert (change["_op"], change["city"], type(change["_offset"])) == ("-D", "Sligo", int)
    finally:
        consumer.kill()
        consumer.wait()
    assert node.rows("get", "shop.orders", "id=1") == [{"id": 1, "city": "Bray"}]
    assert node.rows("get", "shop.orders", "id=2") == []
    assert len(node.rows("consume", "shop.orders", "--from", "2020-01-01", "--until-end")) == 5
    assert node.rows("consume", "shop.orders", "--from", "latest", "--until-end") == []


def test_a_reader_that_closes_the_pipe_ends_a_command_quietly(node):
    query = node.spawn("sql", "SELECT * FROM generate_series(1, 10000000)", "--format", "csv")
    assert query.stdout.readline()
    query.stdout.close()
    assert (query.wait(timeout=60), query.stderr.read()) == (0, "")


def test_a_file_with_a_bad_row_writes_nothing(node, tmp_path):
    node.sql(ORDERS)
    (tmp_path / "orders.csv").write_text("Orders for May\n\nID;City\n1;Cork\ntwo;Sligo\n")
    message = node.fails("produce", "shop.orders", tmp_path / "orders.csv")
    assert all(part in message for part in ("line 5", "id", "two")), message
    assert node.sql("SELECT count(*) AS n FROM shop.orders") == [{"n": 0}]


def test_a_load_that_fails_later_says_how_many_rows_went_in(node):
    node.sql(ORDERS)
    message = node.fails("produce", "shop.orders", input="id,city\n1,Cork\n2,Sligo\nthree,Bray\n4,Naas\n")
    assert "line 4" in message and "2 rows" in message, message
    assert node.sql("SELECT count(*) AS n FROM shop.orders") == [{"n": 2}]


def test_get_takes_the_first_columns_of_a_key(node):
    node.sql(
        """CREATE DATABASE db; CREATE TABLE db.t (c INT, b INT, a STRING, PRIMARY KEY (a, b, c) NOT ENFORCED);
           INSERT INTO db.t VALUES (1, 1, 'x'), (2, 1, 'x'), (3, 2, 'x'), (4, 1, 'xy')"""
    )
    for key, found in [("a=x", [1, 2, 3]), ("b=1 A=x", [1, 2]), ("a=x b=1 c=2", [2]), ("a=z", [])]:
        assert sorted(row["c"] for row in node.rows("get", "db.t", *key.split())) == found
    assert node.run("get", "db.t", "a=z", "--format", "csv") == "c,b,a\n"
    for key in ["b=1", "a=x c=1", "a=x a=xy", "a=x b=1 c=1 c=2"]:
        assert "first columns: a, b, c" in node.fails("get", "db.t", *key.split())


def test_a_load_of_some_columns_leaves_the_others(node, tmp_path):
    node.sql(
        """CREATE DATABASE db; CREATE TABLE db.t (id INT PRIMARY KEY NOT ENFORCED, city STRING NOT NULL, n INT, m INT);
           INSERT INTO db.t VALUES (1, 'Cork', 1, 1), (2, 'Bray', 2, 2); CREATE TABLE db.log (a INT, b INT)"""
    )
    (tmp_path / "n.csv").write_text("ID,n,m\n1,10,99\n2,,99\n")
    node.run("produce", "db.t", tmp_path / "n.csv", "--columns", "N")
    node.run("produce", "db.t", "--columns", "id,m", input='{"id": 2, "m": 20}\n')
    rows = [list(row.values()) for row in node.sql("SELECT * FROM db.t ORDER BY id")]
    assert rows == [[1, "Cork", 10, 1], [2, "Bray", None, 20]]
    (tmp_path / "keys.csv").write_text("id,n\n1,0\n")
    assert "the file does not have it" in node.fails("produce", "db.t", tmp_path / "keys.csv", "--columns", "m")
    assert 'no column "o"' in node.fails("produce", "db.t", tmp_path / "n.csv", "--columns", "o")
    assert "no primary key" in node.fails("produce", "db.log", "--columns", "a", input='{"a": 1}\n')


def test_a_load_creates_a_partitioned_table(node, tmp_path):
    (tmp_path / "t.csv").write_text("Day,id\n2024-01-01,1\n2024-01-02,1\n")
    load = ["produce", "db.t", tmp_path / "t.csv", "--create", "--primary-key", "day,id", "--partitioned-by"]
    assert 'no column "week"' in node.fails(*load, "week")
    node.run(*load, "day")
    assert node.sql("SHOW PARTITIONS db.t") == [{"partition": "Day=2024-01-01"}, {"partition": "Day=2024-01-02"}]
    node.run(*load, "day")
    assert "exists with the partition key Day" in node.fails(*load, "id")


def test_a_file_that_overflows_a_sum_changes_nothing(node, tmp_path):
    node.sql(
        """CREATE DATABASE db; CREATE TABLE db.t (id INT PRIMARY KEY NOT ENFORCED, n INT)
           WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum')"""
    )
    rows = "id,n\n" + "".join(f"{row % 1000},1\n" for row in range(300_000))
    (tmp_path / "t.csv").write_text(rows + "7,2147483647\n")
    message = node.fails("produce", "db.t", tmp_path / "t.csv")
    assert '"n"' in message and "nothing was written" in message, message
    (tmp_path / "t.csv").write_text(rows)
    node.run("produce", "db.t", tmp_path / "t.csv")
    assert node.sql("SELECT n, count(*) AS keys FROM db.t GROUP BY n") == [{"n": 300, "keys": 1000}]


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ("'merge-engine' = 'deduplicate'", [[1, 7]]),
        ("'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum'", [[1, 7], [2, 0]]),
        ("'merge-engine' = 'partial-update', 'partial-update.remove-record-on-delete' = 'true'", [[1, 7]]),
        ("'merge-engine' = 'first-row', 'ignore-delete' = 'true'", [[1, 5], [2, 3]]),
        ("'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'max'", None),
        ("'merge-engine' = 'partial-update'", None),
        ("'merge-engine' = 'first-row'", None),
    ],
)
def test_a_file_of_changes_is_merged_or_refused_whole(node, tmp_path, options, outcome):
    node.sql(f"CREATE DATABASE db; CREATE TABLE db.t (id INT PRIMARY KEY NOT ENFORCED, n INT) WITH ({options})")
    (tmp_path / "t.csv").write_text("_op,id,n\n+I,1,5\n+I,2,3\n-U,1,5\n+U,1,7\n-D,2,3\n")
    if outcome is None:
        message = node.fails("produce", "db.t", tmp_path / "t.csv")
        assert "line 4" in message and "nothing was written" in message, message
    else:
        node.run("produce", "db.t", tmp_path / "t.csv")
    assert [list(row.values()) for row in node.sql("SELECT * FROM db.t ORDER BY id")] == (outcome or [])


def test_arrays_maps_and_bitmaps_are_loaded_into_their_aggregates(node, tmp_path):
    def bitmap(*values):
        # Roaring's portable form, with one container.
        header = struct.pack("<IIHHI", 12346, 1, 0, len(values) - 1, 16)
        return base64.b64encode(header + struct.pack(f"<{len(values)}H", *values)).decode()

    node.sql(
        """CREATE DATABASE db;
           CREATE TABLE db.t (id INT PRIMARY KEY NOT ENFORCED, tags ARRAY<STRING>, seen MAP<STRING, INT>, users BYTES)
           WITH ('merge-engine' = 'aggregation', 'fields.tags.aggregate-function' = 'collect',
                 'fields.seen.aggregate-function' = 'merge_map', 'fields.users.aggregate-function' = 'rbm32')"""
    )
    node.run("produce", "db.t", input=json.dumps({"id": 1, "tags": ["a"], "seen": {"x": 1}, "users": bitmap(1)}))
    (tmp_path / "t.csv").write_text(f'id,tags,seen,users\n1,"[""b""]","{{""y"": 2}}",{bitmap(9)}\n')
    node.run("produce", "db.t", tmp_path / "t.csv")
    merged = {"id": 1, "tags": ["a", "b"], "seen": {"x": 1, "y": 2}, "users": bitmap(1, 9)}
    assert node.rows("get", "db.t", "id=1") == [merged]


def test_a_load_goes_through_a_kill_without_a_lost_or_repeated_row(node):
    node.sql("CREATE DATABASE db; CREATE TABLE db.t (n BIGINT) WITH ('bucket' = '3')")
    load = node.spawn("produce", "db.t", "--format", "json")
    for start in range(0, 90_000, 30_000):
        load.stdin.write("".join(f'{{"n": {n}}}\n' for n in range(start, start + 30_000)))
        load.stdin.flush()
        node.stop(signal.SIGKILL)
        node.start()
    _, errors = load.communicate(timeout=120)
    assert load.returncode == 0, errors
    assert node.sql("SELECT count(*) AS n, count(DISTINCT n) AS different FROM db.t") == [
        {"n": 90_000, "different": 90_000}
    ]


def test_the_load_tests_read_back_what_they_write(node):
    [produced] = node.rows("bench", "produce", "--records", "20000", "--keep", "bench.kept", "--tail")
    [consumed] = node.rows("bench", "consume", "bench.kept", "--columns", "user,price")
    [upserted] = node.rows("bench", "produce", "--records", "20000", "--keys", "500", "--arrow")
    [timed] = node.rows("bench", "latency", "--rate", "200", "--seconds", "1", "--warm-up", "0")
    assert [report["records"] for report in (produced, consumed, upserted, timed)] == [20_000, 20_000, 20_000, 200]
    assert [list(row.values()) for row in node.sql("SHOW TABLES FROM bench")] == [["kept"]]
