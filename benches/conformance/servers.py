"""The two servers, set up as the suites expect."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..compare.broker import Broker, Settings
from ..compare.lough import Lough

# Of a topic that is created because a client asked about it.
PARTITIONS = 4

# What librdkafka's own scripts give their test cluster, with one replica of everything.
KAFKA: Settings = {
    "num.partitions": PARTITIONS,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.share.min.record.lock.duration.ms": 1000,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


@contextmanager
def kafka(jars: Path, folder: Path) -> Iterator[str]:
    with closing(Broker(jars, folder, KAFKA, heap="2g")) as broker:
        yield broker.address


@contextmanager
def lough(binary: Path, folder: Path) -> Iterator[str]:
    with closing(Lough(binary, folder, flags=[f"--kafka-partitions={PARTITIONS}"])) as node:
        yield node.address("kafka")
