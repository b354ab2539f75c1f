"""Kafka's own command-line tools. Each run starts a JVM, so a test goes through several."""

import re

from jvm import DEADLINE_S, KAFKA, Jvm


def tool(main):
    def run(node, arguments, input=""):
        command = [f"org.apache.kafka.tools.{main}", "--bootstrap-server", node.profile["kafka"], *arguments.split()]
        with Jvm("platform", KAFKA, *command) as jvm:
            output, _ = jvm.process.communicate(input, timeout=DEADLINE_S)
            assert jvm.process.returncode == 0, output
            return output.strip()

    return run


topics = tool("TopicCommand")
configs = tool("ConfigCommand")
offsets = tool("GetOffsetShell")
groups = tool("consumer.group.ConsumerGroupCommand")
produce = tool("ConsoleProducer")
consume = tool("consumer.ConsoleConsumer")


def only_row(table):
    """The one row of a printed table, by its headings."""
    headings, row = (line.split() for line in table.splitlines())
    return dict(zip(headings, row, strict=True))


def test_a_topic_is_created_altered_described_and_deleted(node):
    topics(node, "--create --topic events --partitions 2 --config retention.ms=3600000")
    topics(node, "--alter --topic events --partitions 3")
    configs(node, "--alter --topic events --add-config cleanup.policy=compact --delete-config retention.ms")
    assert re.findall(r"^ +(\S+=\S+)", configs(node, "--describe --topic events"), re.M) == ["cleanup.policy=compact"]

    summary, *partitions = topics(node, "--describe --topic events").splitlines()
    assert re.search(r"PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: .*cleanup.policy=compact", summary)
    in_sync = r"Partition: (\d+)\s+Leader: (\d+)\s+Replicas: \2\s+Isr: \2"
    assert [re.search(in_sync, line)[1] for line in partitions] == ["0", "1", "2"]

    topics(node, "--delete --topic events")
    assert topics(node, "--list") == ""


def test_a_console_consumers_group_is_described_rewound_and_deleted(node):
    produce(node, "--topic events", input="a\nb\nc\nd\ne\n")
    assert offsets(node, "--topic events") == "events:0:5"
    assert consume(node, "--topic events --group readers --from-beginning --max-messages 3").split() == ["a", "b", "c"]

    assert groups(node, "--list") == "readers"
    progress = only_row(groups(node, "--describe --group readers"))
    assert [progress[it] for it in ("TOPIC", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG")] == ["events", "3", "5", "2"]

    rewound = only_row(groups(node, "--reset-offsets --group readers --topic events --shift-by -2 --execute"))
    assert rewound["NEW-OFFSET"] == "1"
    assert consume(node, "--topic events --group readers --max-messages 4").split() == ["b", "c", "d", "e"]

    assert "was successful" in groups(node, "--delete --group readers")
    assert groups(node, "--list") == ""
