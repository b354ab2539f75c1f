"""librdkafka's programs: kcat, and Python's confluent-kafka."""

import json
import struct
import subprocess
import time

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from jvm import until
from readers import READERS


def kcat(node, *arguments, input=""):
    command = ["kcat", "-b", node.profile["kafka"], *arguments]
    return subprocess.run(command, input=input, capture_output=True, text=True, timeout=60, check=True).stdout


def settings(node, **more):
    return {"bootstrap.servers": node.profile["kafka"]} | {key.replace("_", "."): it for key, it in more.items()}


def create(node, name, partitions=1, **configs):
    admin = AdminClient(settings(node))
    configs = {key.replace("_", "."): value for key, value in configs.items()}
    admin.create_topics([NewTopic(name, partitions, config=configs)])[name].result()


def send(producer, topic, messages):
    """Returns each message's error."""
    errors = []
    for message in messages:
        producer.produce(topic, **message, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0
    return errors


def receive(consumer, count):
    found = []
    until(f"{count} messages have come", lambda: found.extend(consumer.consume(count, 0.1)) or len(found) >= count)
    assert not any(message.error() for message in found)
    return found


def test_kcat_writes_reads_and_lists_a_topic_that_sql_sees(node):
    kcat(node, "-P", "-t", "web.clicks", "-K", ":", "-H", "via=a", "-H", "via=b", input='ann:{"page":"/"}\nbob:{}\n')
    assert kcat(node, "-C", "-t", "web.clicks", "-e", "-f", "%o %k %h\n") == "0 ann via=a,via=b\n1 bob via=a,via=b\n"
    assert kcat(node, "-G", "readers", "-o", "beginning", "-c", "1", "web.clicks") == '{"page":"/"}\n'
    assert "web.clicks" in [topic["topic"] for topic in json.loads(kcat(node, "-L", "-J"))["topics"]]
    query = """SELECT json_value(value, '$.page') AS page, CAST(headers[2]['value'] AS STRING) AS via
        FROM kafka."web.clicks" ORDER BY offset"""
    assert node.sql(query) == [{"page": "/", "via": "b"}, {"page": None, "via": "b"}]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_is_stored_compressed(node, codec):
    lines = "".join(f"{number} {'text ' * 200}\n" for number in range(500))
    kcat(node, "-P", "-t", "t", "-z", codec, "-X", "linger.ms=500", input=lines)
    assert kcat(node, "-C", "-t", "t", "-e") == lines
    assert sum(path.stat().st_size for path in node.folder.rglob("*.segment")) < len(lines) / 5
    assert node.sql("SELECT sum(length(CAST(value AS STRING))) AS n FROM kafka.t") == [{"n": len(lines) - 500}]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_transactional_copy_resumes_through_a_kill(node, protocol):
    create(node, "in", 3)
    assert not any(send(Producer(settings(node)), "in", [{"value": str(n), "partition": n % 3} for n in range(60)]))
    reading = settings(node, group_id="copy", group_protocol=protocol, auto_offset_reset="earliest")
    for commit in [True, False, True]:
        producer = Producer(settings(node, transactional_id="copy"))
        producer.init_transactions()
        consumer = Consumer(reading | {"enable.auto.commit": False})
        consumer.subscribe(["in"])
        producer.begin_transaction()
        messages = [receive(consumer, 1)[0] for _ in range(30)]
        assert not any(send(producer, "out", [{"value": message.value()} for message in messages]))
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
        )
        consumer.close()
        node.kill_and_restart()
        if commit:
            producer.commit_transaction()
    assert sorted(map(int, kcat(node, "-C", "-t", "out", "-e").split())) == list(range(60))


def test_a_typed_table_takes_json_and_refuses_what_does_not_fit(node):
    node.sql("CREATE DATABASE db; CREATE TABLE db.t (id INT, city STRING, PRIMARY KEY (id) NOT ENFORCED)")
    producer = Producer(settings(node, enable_idempotence=True))
    rows = [{"key": str(n % 50), "value": json.dumps({"city": f"c{n}"})} for n in range(200)]
    assert not any(send(producer, "db.t", [*rows, {"key": "7"}]))
    [error] = send(producer, "db.t", [{"value": '{"id": "seven"}'}])
    assert error.code() == KafkaError.INVALID_RECORD

    expected = {n % 50: f"c{n}" for n in range(200) if n % 50 != 7}
    assert {row["id"]: row["city"] for row in node.sql("SELECT * FROM db.t")} == expected
    changes = [line.split(" ", 1) for line in kcat(node, "-C", "-t", "db.t", "-e", "-Z", "-f", "%k %s\n").splitlines()]
    last = {json.loads(key)["id"]: value for key, value in changes}
    assert last.pop(7) == "NULL" and {id: json.loads(value)["city"] for id, value in last.items()} == expected


@pytest.mark.parametrize("read", READERS)
def test_paimon_reads_a_tiered_topic(node, read):
    create(node, "a.b", 2, table_datalake_enabled="true")
    message = {"key": b"\xff", "value": None, "headers": [("h", b"1"), ("h", None)], "partition": 1, "timestamp": 5}
    assert not any(send(Producer(settings(node)), "a.b", [message]))
    node.sql("CALL sys.tier('kafka.a.b')")
    # The readers take `db.name`, and neither a database of another name nor a dot.
    (node.folder / "copy/db.db").mkdir(parents=True)
    (node.folder / "copy/db.db/t").symlink_to(node.folder / "warehouse/kafka.db/a.b")
    [row] = read(str(node.folder / "copy"), "t").to_pylist()
    assert row.pop("timestamp").timestamp() == 0.005
    headers = [{"key": "h", "value": b"1"}, {"key": "h", "value": None}]
    assert row == {"key": b"\xff", "value": None, "headers": headers, "partition": 1, "offset": 0}


def test_loughs_own_groups_read_a_topic_across_its_markers(node):
    producer = Producer(settings(node, transactional_id="p"))
    producer.init_transactions()
    for key, end in [("a", producer.commit_transaction), ("b", producer.abort_transaction)] * 2:
        producer.begin_transaction()
        send(producer, "t", [{"key": key}])
        end()
    consume = ["consume", "kafka.t", "--group", "g", "--until-end", "--columns", "offset"]
    assert [row["offset"] for row in node.rows(*consume)] == [0, 4]
    assert node.rows(*consume) == []


def test_commits_are_copied_to_the_offsets_topic(node):
    create(node, "t")
    consumer = Consumer(settings(node, group_id="g"))
    consumer.commit(offsets=[TopicPartition("t", 0, 42)], asynchronous=False)
    consumer.assign([TopicPartition("__consumer_offsets", 0, 0)])
    [message] = receive(consumer, 1)
    assert message.key() == struct.pack(">hh1sh1si", 1, 1, b"g", 1, b"t", 0)
    *fields, committed_ms = struct.unpack(">hqihq", message.value())
    assert fields == [3, 42, -1, 0] and committed_ms <= time.time() * 1000
    consumer.close()
    assert send(Producer(settings(node)), "__consumer_offsets", [{"key": "x"}])[0].code() == KafkaError.TOPIC_EXCEPTION
