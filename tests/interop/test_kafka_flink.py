"""Flink SQL on a mini cluster, through its Kafka connectors."""

import json

import pytest
from jvm import Jvm, KafkaClient, messages, receive, values

FLINK = "2.2.1"
CITIES = ["Cork", "Sligo", "Galway"]
ORDERS = [{"id": id, "city": CITIES[id % 3], "amount": id * 10} for id in range(100)]

SETTINGS = {
    "parallelism.default": "1",
    "execution.checkpointing.interval": "500 ms",
    "restart-strategy.type": "none",
    "rest.bind-port": "0",
    **dict.fromkeys(
        ["rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"], "127.0.0.1"
    ),
}

# A job that reads these ends once it has read what the topic held at its start.
BOUNDED = {"scan.bounded.mode": "latest-offset"}
JSON = {"connector": "kafka", "format": "json"}


@pytest.fixture
def client(node):
    with KafkaClient(node) as client:
        yield client


@pytest.fixture
def flink(node, client):
    """A session whose table `orders` is a topic that holds the orders."""
    client.admin().createTopic("orders", 3, {})
    client.producer().send("orders", [it | {"key": it["value"]} for it in messages(map(json.dumps, ORDERS))])
    with Jvm("flink", FLINK) as jvm:
        flink = jvm.new("FlinkSql", SETTINGS)
        source = JSON | BOUNDED | {"scan.startup.mode": "earliest-offset", "properties.group.id": "flink"}
        flink.execute(table(node, "orders", "id BIGINT, city STRING, amount BIGINT", source))
        yield flink


def table(node, topic, columns, options):
    options = options | {"topic": topic, "properties.bootstrap.servers": node.profile["kafka"]}
    settings = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE `{topic}` ({columns}) WITH ({settings})"


def test_a_job_reads_one_topic_and_writes_another_in_transactions(node, client, flink):
    exactly_once = {
        "sink.delivery-guarantee": "exactly-once",
        "sink.transactional-id-prefix": "flink",
        # Flink's default of an hour is more than a broker allows.
        "properties.transaction.timeout.ms": 60_000,
    }
    flink.execute(table(node, "doubled", "id BIGINT, amount BIGINT", JSON | exactly_once))
    flink.execute("INSERT INTO doubled SELECT id, 2 * amount FROM orders WHERE city = 'Cork'")
    expected = [{"id": it["id"], "amount": 2 * it["amount"]} for it in ORDERS if it["city"] == "Cork"]
    written = map(json.loads, values(receive(client.consumer("doubled"), len(expected))))
    assert sorted(written, key=lambda row: row["id"]) == expected


def test_a_job_upserts_into_a_typed_table_and_reads_it_back(node, flink):
    columns = "city STRING, orders BIGINT, amount BIGINT, PRIMARY KEY (city) NOT ENFORCED"
    node.sql(f"CREATE DATABASE shop; CREATE TABLE shop.totals ({columns}) WITH ('bucket' = '2')")
    upserts = {"connector": "upsert-kafka", "key.format": "json", "value.format": "json"}
    flink.execute(table(node, "shop.totals", columns, upserts | BOUNDED))
    # Only Cork has a 34th order, which makes Flink delete its row with a tombstone.
    totals = "SELECT city, COUNT(*), SUM(amount) FROM orders GROUP BY city HAVING COUNT(*) < 34"
    flink.execute(f"INSERT INTO `shop.totals` {totals}")

    expected = [[city, 33, sum(it["amount"] for it in ORDERS if it["city"] == city)] for city in ("Galway", "Sligo")]
    assert [list(row.values()) for row in node.sql("SELECT * FROM shop.totals ORDER BY city")] == expected
    assert sorted(flink.query("SELECT * FROM `shop.totals`")) == expected
