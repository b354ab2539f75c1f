"""Kafka's Java client, in the oldest release that Lough serves and in the newest."""

import json
import time

import pytest
from jvm import KAFKA, JavaError, KafkaClient, messages, receive, until, values

OLDEST = "2.1.1"

# A member of a classic group hears of a rebalance by its next heartbeat.
CLASSIC = {"heartbeat.interval.ms": "100"}
COOPERATIVE = CLASSIC | {"partition.assignment.strategy": "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"}
SERVER_SIDE = {"group.protocol": "consumer"}
UNCOMMITTED = {"isolation.level": "read_uncommitted"}

newest_only = pytest.mark.parametrize("client", [KAFKA], indirect=True)


@pytest.fixture(params=[OLDEST, KAFKA])
def client(request, node):
    with KafkaClient(node, request.param) as client:
        yield client


def test_records_come_back_as_sent_with_every_codec(client):
    contents = [
        {"key": "city", "value": "Dún Laoghaire 🌊", "headers": [["a", "1"], ["b", None], ["a", "2"], ["c", ""]]},
        {"key": None, "value": "no key", "headers": []},
        {"key": "no value", "value": None, "headers": []},
        {"key": "", "value": "", "headers": []},
        *({"key": str(n), "value": "again " * 100, "headers": []} for n in range(200)),
    ]
    now = int(time.time() * 1000)
    sent = [it | {"timestamp": now - n % 7, "partition": 0, "offset": n} for n, it in enumerate(contents)]
    fetched_bytes = {}
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        producer = client.producer({"compression.type": codec, "linger.ms": "1000"})
        assert producer.send(codec, sent) == list(range(len(sent)))
        consumer = client.consumer(codec)
        assert receive(consumer, len(sent)) == sent
        fetched_bytes[codec] = consumer.bytesReceived()
    assert [codec for codec, size in fetched_bytes.items() if size > fetched_bytes["none"] / 4] == ["none"]


def test_a_consumer_starts_from_a_time_in_the_middle_of_a_batch(client):
    now = int(time.time() * 1000)
    sent = [{"value": str(age), "timestamp": now - age} for age in (50, 30, 40, 10)]
    client.producer({"compression.type": "lz4", "linger.ms": "1000"}).send("events", sent)
    consumer = client.consumer("events")
    assert [consumer.offsetForTime(now - age) for age in (60, 50, 40, 30, 20, 0)] == [0, 0, 1, 1, 3, None]
    consumer.seek(1)
    assert values(receive(consumer, 3)) == ["30", "40", "10"]


def test_a_topic_can_stamp_records_with_the_time_of_their_append(client):
    client.admin().createTopic("events", 1, {"message.timestamp.type": "LogAppendTime"})
    before = int(time.time() * 1000)
    client.producer().send("events", messages(["late"], timestamp=1))
    [record] = receive(client.consumer("events"), 1)
    assert before <= record["timestamp"] <= time.time() * 1000


def settle(*members):
    """Polls the members until they have equal shares of four partitions."""

    def settled():
        for member in members:
            member.poll()
        shares = [member.assignment() for member in members]
        return sorted(sum(shares, [])) == [0, 1, 2, 3] and len({len(share) for share in shares}) == 1

    until("the group has settled", settled)


def one_for_each_partition(value):
    return [{"value": value, "partition": partition} for partition in range(4)]


@pytest.mark.parametrize(
    ("client", "protocol", "revocations"),
    [(OLDEST, CLASSIC, 4), (KAFKA, CLASSIC, 4), (KAFKA, COOPERATIVE, 2), (KAFKA, SERVER_SIDE, 2)],
    ids=["oldest", "eager", "cooperative", "server-side"],
    indirect=["client"],
)
def test_members_share_partitions_and_take_over_from_one_that_leaves(client, protocol, revocations):
    admin, producer, settings = client.admin(), client.producer(), protocol | {"group.id": "readers"}
    admin.createTopic("events", 4, {})
    stayer = client.consumer("events", settings)
    settle(stayer)
    leaver = client.consumer("events", settings)
    settle(stayer, leaver)
    assert len(stayer.revoked()) == revocations
    until("the group is stable", lambda: admin.group("readers")["state"] == "Stable")
    assert sorted(admin.group("readers")["members"]) == sorted([stayer.assignment(), leaver.assignment()])

    producer.send("events", one_for_each_partition("shared"))
    for member in (stayer, leaver):
        assert sorted(record["partition"] for record in receive(member, 2)) == member.assignment()
        member.commit("")
    leaver.close()
    settle(stayer)
    producer.send("events", one_for_each_partition("alone"))
    assert values(receive(stayer, 6)) == ["shared"] * 2 + ["alone"] * 4


@newest_only
@pytest.mark.parametrize("protocol", [CLASSIC, SERVER_SIDE], ids=["classic", "server-side"])
def test_a_static_member_restarts_without_a_rebalance(client, protocol):
    def join(instance):
        return client.consumer("events", protocol | {"group.id": "readers", "group.instance.id": instance})

    client.admin().createTopic("events", 4, {})
    steady, restarted = join("steady"), join("restarted")
    settle(steady, restarted)
    before = restarted.assignment(), steady.revoked()
    restarted.close()
    restarted = join("restarted")
    settle(steady, restarted)
    assert (restarted.assignment(), steady.revoked()) == before


def test_a_groups_offsets_outlive_a_crash_and_go_with_the_group(client, node):
    admin = client.admin()
    client.producer().send("events", messages("abc"))
    member = client.consumer("events", {"group.id": "readers"})
    receive(member, 3)
    member.commit("a note")
    with pytest.raises(JavaError, match="GroupNotEmptyException"):
        admin.deleteGroup("readers")
    member.close()

    node.kill_and_restart()
    assert admin.committed("readers") == {"events-0": {"offset": 3, "metadata": "a note"}}
    assert admin.group("readers") == {"state": "Empty", "members": []}
    assert admin.groups() == ["readers"]
    admin.deleteGroup("readers")
    assert (admin.groups(), admin.committed("readers")) == ([], {})


def write_in_transactions(client):
    """Aborts, commits, aborts and commits, one record each time."""
    producer = client.producer({"transactional.id": "writer"})
    for value, end in zip("abcd", [producer.abort, producer.commit] * 2, strict=True):
        producer.begin()
        producer.send("events", messages([value]))
        end()


def test_aborted_records_are_hidden_from_readers_of_committed_ones(client):
    write_in_transactions(client)
    assert values(receive(client.consumer("events"), 2)) == ["b", "d"]
    assert values(receive(client.consumer("events", UNCOMMITTED), 4)) == ["a", "b", "c", "d"]


def test_an_open_transaction_holds_back_later_records(client):
    plain, transactional = client.producer(), client.producer({"transactional.id": "writer"})
    plain.send("events", messages(["before"]))
    transactional.begin()
    transactional.send("events", messages(["within"]))
    plain.send("events", messages(["after"]))
    consumer = client.consumer("events")
    assert values(receive(consumer, 1)) == ["before"]
    assert (consumer.endOffset(), client.consumer("events", UNCOMMITTED).endOffset()) == (1, 3)
    transactional.commit()
    assert values(receive(consumer, 3)) == ["before", "within", "after"]


def test_offsets_commit_and_abort_with_their_transaction(client):
    client.producer().send("input", messages("abc"))
    producer = client.producer({"transactional.id": "copier"})
    for offset, end in [(1, producer.commit), (2, producer.abort)]:
        producer.begin()
        producer.send("output", messages([str(offset)]))
        producer.sendOffset("copiers", "input", offset)
        end()
    admin = client.admin()
    until("an offset is committed", lambda: admin.committed("copiers"))
    assert values(receive(client.consumer("input", {"group.id": "copiers"}), 2)) == ["b", "c"]


def test_a_new_producer_fences_the_old_and_aborts_its_transaction(client):
    old = client.producer({"transactional.id": "writer"})
    old.begin()
    old.send("events", messages(["old"]))
    new = client.producer({"transactional.id": "writer"})
    with pytest.raises(JavaError, match="ProducerFencedException"):
        old.commit()
    new.begin()
    new.send("events", messages(["new"]))
    new.commit()
    assert values(receive(client.consumer("events"), 1)) == ["new"]


def test_topics_are_created_grown_and_deleted(client):
    admin = client.admin()
    admin.createTopic("events", 2, {})
    until("the topic is listed", lambda: admin.topics() == ["events"])
    assert admin.partitions("events") == 2
    with pytest.raises(JavaError, match="TopicExistsException"):
        admin.createTopic("events", 2, {})

    admin.growTopic("events", 3)
    until("the topic has grown", lambda: admin.partitions("events") == 3)
    assert client.producer().send("events", messages("ab", partition=2)) == [0, 1]
    with pytest.raises(JavaError, match="InvalidPartitionsException"):
        admin.growTopic("events", 2)

    admin.deleteTopic("events")
    until("the topic is gone", lambda: admin.topics() == [])
    with pytest.raises(JavaError, match="UnknownTopicOrPartitionException"):
        admin.partitions("events")


def test_a_topics_settings_are_described_altered_and_obeyed(client):
    def overrides():
        settings = admin.settings("events").items()
        return {name: it["value"] for name, it in settings if it["source"] == "DYNAMIC_TOPIC_CONFIG"}

    admin, retention = client.admin(), {"retention.ms": "3600000"}
    admin.createTopic("events", 1, retention)
    until("the topic is listed", admin.topics)
    assert overrides() == retention
    assert admin.settings("events")["cleanup.policy"] == {"value": "delete", "source": "DEFAULT_CONFIG"}
    with pytest.raises(JavaError, match="InvalidConfigurationException|InvalidRequestException"):
        admin.set("events", "retention.ms", "soon")

    admin.set("events", "max.message.bytes", "1000")
    # The old call replaces all of a topic's settings, and the new one only those that it names.
    kept = {} if client.release == OLDEST else retention
    until("the setting has changed", lambda: overrides() == kept | {"max.message.bytes": "1000"})
    with pytest.raises(JavaError, match="RecordTooLargeException"):
        client.producer().send("events", messages(["x" * 2000]))


def test_deleted_records_are_not_read(client):
    admin = client.admin()
    client.producer({"linger.ms": "1000"}).send("events", messages("abcde"))
    assert admin.deleteRecords("events", 3) == 3
    assert values(receive(client.consumer("events"), 2)) == ["d", "e"]
    with pytest.raises(JavaError, match="OffsetOutOfRangeException"):
        admin.deleteRecords("events", 6)


def test_the_cluster_is_one_broker_that_knows_the_sizes_of_its_logs(client, node):
    admin = client.admin()
    cluster = admin.cluster()
    assert cluster["id"]
    assert cluster["brokers"] == {str(cluster["controller"]): node.profile["kafka"]}
    admin.createTopic("events", 2, {})
    client.producer().send("events", messages(["x" * 10_000], partition=1))
    sizes = admin.partitionSizes(cluster["controller"])
    assert sizes["events-0"] < 10_000 < sizes["events-1"]


def test_sql_reads_the_committed_records_of_a_topic(client, node):
    write_in_transactions(client)
    records = receive(client.consumer("events"), 2)
    rows = node.sql('SELECT CAST(value AS STRING) AS value, "partition", "offset" FROM kafka."events" ORDER BY 3')
    assert rows == [{column: record[column] for column in ("value", "partition", "offset")} for record in records]


def test_json_becomes_the_rows_of_a_typed_table(client, node):
    def order(id, city):
        return {"key": json.dumps({"id": id}), "value": city and json.dumps({"id": id, "city": city})}

    node.sql("CREATE DATABASE shop; CREATE TABLE shop.orders (id BIGINT, city STRING, PRIMARY KEY (id) NOT ENFORCED)")
    client.producer().send("shop.orders", [order(1, "Cork"), order(2, "Sligo"), order(1, "Galway"), order(2, None)])
    assert node.sql("SELECT * FROM shop.orders") == [{"id": 1, "city": "Galway"}]
