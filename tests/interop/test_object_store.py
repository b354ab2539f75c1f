"""A warehouse on S3, with outages, slow replies and lost replies."""

import json
import random
import signal
import subprocess
import uuid

import pytest
from conftest import BINARY, Node
from jvm import until
from object_store import KEY, SECRET, Proxy, minio
from pypaimon_rust.datafusion import SQLContext
from readers import assert_rows, replayed

FLAKY = {"outage": 0.03, "slow": 0.02, "lost": 0.03, "false failure": 0.03}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as s3:
        yield s3


@pytest.fixture
def proxy(s3, tmp_path):
    with Proxy(s3.port) as proxy:
        proxy.lake, proxy.config = f"{uuid.uuid4()}/the lake", tmp_path / "lough.toml"
        s3.files.create_dir(proxy.lake.partition("/")[0])
        proxy.config.write_text('checkpoint-interval = "200ms"\nwarehouse-cache = "16mb"\n' + proxy.settings())
        proxy.flags = ["--warehouse", f"s3://{proxy.lake}", "--config", proxy.config]
        yield proxy
        proxy.shutdown()


@pytest.fixture
def node(proxy, tmp_path):
    node = Node(tmp_path / "data", *proxy.flags)
    yield node
    node.stop(signal.SIGKILL)


def paimon_rows(s3, proxy):
    keys = {"s3.endpoint": f"http://127.0.0.1:{s3.port}", "s3.access-key": KEY, "s3.secret-key": SECRET}
    options = keys | {"warehouse": f"s3://{proxy.lake}", "s3.region": "us-east-1", "s3.path.style.access": "true"}
    lake = SQLContext()
    lake.register_catalog("lake", options, "db")
    return [row for batch in lake.sql("SELECT * FROM lake.db.t") for row in batch.to_pylist()]


def status(node):
    return node.sql("SELECT tiering, backlog_bytes FROM sys.tables")[0]


def test_the_main_job_survives_a_store_that_fails_and_a_node_that_is_killed(s3, proxy, node):
    options = "'table.datalake.freshness' = '100ms', 'segment.bytes' = '8kb', 'snapshot.num-retained.max' = '3'"
    columns = "id BIGINT, city STRING, n BIGINT, PRIMARY KEY (id, city) NOT ENFORCED"
    node.sql(
        f"CREATE DATABASE db; CREATE TABLE db.t ({columns}) PARTITIONED BY (city) WITH ('bucket' = '2', {options})"
    )
    draw, model = random.Random(1), {}

    def write():
        rows = [
            {"id": draw.randrange(500), "city": draw.choice(["Cork", "a/b=c"]), "n": draw.getrandbits(60)}
            for _ in range(300)
        ]
        node.run("produce", "db.t", "--format=json", input=json.dumps(rows))
        model.update({(row["id"], row["city"]): row for row in rows})

    proxy.faults = FLAKY
    for round in range(16):
        write()
        if round % 5 == 4:
            node.kill_and_restart()
        assert_rows(node.sql("SELECT * FROM db.t"), model.values())

    proxy.faults = {"outage": 1}
    node.kill_and_restart()
    write()
    key, row = model.copy().popitem()
    assert node.rows("get", "db.t", f"id={key[0]}", f"city={key[1]}") == [row]
    until("the status shows the outage", lambda: status(node)["tiering"] == "failing")
    proxy.faults = FLAKY
    until("the lake has caught up", lambda: status(node) == {"tiering": "ok", "backlog_bytes": 0})
    assert all(proxy.met[fault] for fault in FLAKY)

    until("only the hot tail is on disk", lambda: len(list(node.folder.glob("log/*/*.segment"))) == 4)
    assert len(s3.list(f"{proxy.lake}/.lough/log")) > 4
    changes = node.rows("consume", "db.t", "--from=earliest", "--until-end")
    assert_rows(
        replayed(sorted(changes, key=lambda it: (it["_bucket"], it["_offset"])), ["id", "city"]), model.values()
    )
    proxy.faults = {}
    node.sql(
        "CALL sys.compact('db.t'); CALL sys.expire_snapshots('db.t', 1); CALL sys.remove_orphan_files('db.t', now())"
    )
    assert sum(name.endswith(".parquet") for name in s3.list(f"{proxy.lake}/db.db")) == 4
    assert_rows(paimon_rows(s3, proxy), model.values())

    node.sql("DROP TABLE db.t PURGE")
    until("the lake is gone", lambda: not s3.list(f"{proxy.lake}/db.db"))


def test_a_large_file_goes_up_in_parts_and_the_cache_keeps_to_its_size(proxy, node):
    rows = "SELECT value, concat(uuid(), uuid(), uuid(), uuid()) FROM range(300000)"
    node.sql(
        f"CREATE DATABASE db; CREATE TABLE db.t (id BIGINT, text STRING);"
        f" INSERT INTO db.t {rows}; CALL sys.tier('db.t')"
    )
    assert node.sql("SELECT max(file_size_in_bytes) > 20e6 AS large FROM db.`t$files`") == [{"large": True}]
    assert node.sql("SELECT sum(length(text)) AS n FROM db.t") == [{"n": 300_000 * 144}]
    assert 0 < sum(it.stat().st_size for it in (node.folder / "cache").iterdir()) <= 16 << 20


def test_a_store_without_create_if_absent_is_refused(proxy, tmp_path):
    proxy.faults = {"condition ignored": 1}
    command = [BINARY, "serve", "--data-dir", tmp_path / "data", "--any-port", *proxy.flags]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode != 0 and "create-if-absent" in refused.stderr and SECRET not in refused.stderr


def test_a_process_of_its_own_tiers_and_refuses_another_place(s3, proxy, node, tmp_path):
    node.stop()
    node.start("--no-tiering")
    table = "CREATE TABLE db.t (id BIGINT) WITH ('table.datalake.freshness' = '100ms')"
    node.sql(f"CREATE DATABASE db; {table}; INSERT INTO db.t VALUES (1)")
    elsewhere = tmp_path / "elsewhere.toml"
    elsewhere.write_text((node.folder / "client.toml").read_text().replace("the lake", "another"))
    assert "not the same place" in node.fails("tier", "--config", proxy.config, "--profile", elsewhere)
    assert not s3.list(f"{proxy.lake}/db.db")

    with node.spawn("tier", "--config", proxy.config) as worker:
        try:
            assert worker.stdout.readline().startswith("ready")
            for id in (2, 3):
                node.sql(f"INSERT INTO db.t VALUES ({id})")
                until("the worker has tiered it", lambda: status(node)["backlog_bytes"] == 0)
                node.stop(signal.SIGKILL)
                node.start("--no-tiering")
        finally:
            worker.terminate()
    assert worker.returncode == 0
    assert_rows(paimon_rows(s3, proxy), [{"id": id} for id in (1, 2, 3)])
