"""The commands, as a script or a person uses them."""

import json
import shutil
import signal
import stat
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
