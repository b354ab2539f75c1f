"""Runs Java programs from Maven's jars, and calls into them. Their sources are in the folder `jvm`."""

import json
import select
import subprocess
import tempfile
import time
from functools import cache, partial
from pathlib import Path

SOURCES = Path(__file__).with_name("jvm")
TARGET = Path(__file__).parents[2] / "target"
KAFKA = "4.4.0"
DEADLINE_S = 90
LOG_TAIL_LINES = 80

OPTIONS = [
    *("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m"),
    # Arrow needs this.
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.showShortLogName=true",
    # The clients' chatter would push the cause of a failure out of the log's tail.
    "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.clients=warn",
    "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.common=warn",
]


class JavaError(Exception):
    """The root cause of what a Java method threw."""


@cache
def class_path(project, release):
    """Gets the jars that a project's pom names, and compiles its sources against them."""
    folder, jars = SOURCES / project, TARGET / f"kafka-{project}-{release}"
    copy = ["dependency:copy-dependencies", f"-Drelease={release}", f"-DoutputDirectory={jars}"]
    subprocess.run(["mvn", "--quiet", "--batch-mode", *copy], cwd=folder, check=True)
    sources = [SOURCES / "Remote.java", *folder.glob("*.java"), *folder.glob(f"{release}/*.java")]
    subprocess.run(["javac", "-proc:none", "-cp", f"{jars}/*", "-d", jars, *sources], check=True)
    return f"{jars}:{jars}/*"


def until(what, condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + DEADLINE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {DEADLINE_S} s until {what}"
        time.sleep(0.02)
    return value


class Jvm:
    """Lasts for a `with` block, and then prints the tail of its log, which pytest shows if the test has failed."""

    def __init__(self, project, release, main="Remote", *arguments):
        self.name = f"{main} ({project} {release})"
        # A JVM that is killed leaves the native libraries that it unpacked.
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name) / "log"
        java = ["java", *OPTIONS, f"-Djava.io.tmpdir={self.folder.name}", "-cp", class_path(project, release)]
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen([*java, main, *arguments], encoding="utf-8", **streams)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        with self.process, self.folder:
            self.process.kill()
            self.process.wait()
            tail = self.log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
            print(f"The log of {self.name} ends:", *tail, sep="\n")

    def new(self, class_name, *arguments):
        return JavaObject(self, self.call(None, class_name, *arguments))

    def call(self, object, name, *arguments):
        print(json.dumps({"object": object, "name": name, "arguments": arguments}), file=self.process.stdin, flush=True)
        answered, _, _ = select.select([self.process.stdout], [], [], DEADLINE_S)
        assert answered, f"waited {DEADLINE_S} s for {name} to return"
        line = self.process.stdout.readline()
        assert line, f"the JVM ended during {name}"
        answer = json.loads(line)
        if answer["error"]:
            raise JavaError(answer["error"])
        return answer["result"]


class JavaObject:
    """Has the public methods of an object in a JVM."""

    def __init__(self, jvm, id):
        self._call = partial(jvm.call, id)

    def __getattr__(self, method):
        return partial(self._call, method)


class KafkaClient(Jvm):
    """One release of Kafka's Java client, pointed at a node."""

    def __init__(self, node, release=KAFKA):
        super().__init__("client", release)
        self.release = release
        self.connection = {"bootstrap.servers": node.profile["kafka"]}

    def admin(self):
        return self.new("Admin", self.connection)

    def producer(self, settings=None):
        return self.new("Producer", self.connection | {"acks": "all"} | (settings or {}))

    def consumer(self, topic, settings=None):
        return self.new("Consumer", topic, self.connection | {"isolation.level": "read_committed"} | (settings or {}))


def receive(consumer, count):
    """All that the consumer has received, once that is at least so many records."""
    until(f"{count} records have come", lambda: consumer.poll() >= count)
    return consumer.received()


def messages(values, **fields):
    return [{"value": value} | fields for value in values]


def values(records):
    return [record["value"] for record in records]
