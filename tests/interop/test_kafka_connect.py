"""A Kafka Connect worker in distributed mode, which keeps all that it knows in topics."""

import json
import socket
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from jvm import DEADLINE_S, Jvm, until

# The worker and the file connectors must be of one release: 4.4 has moved a class that those of 4.3 use.
CONNECT = "4.3.1"
STORES = ("config", "offset", "status")
SETTINGS = {
    "group.id": "workers",
    "key.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    **{f"{store}.storage.topic": f"connect-{store}" for store in STORES},
    **{f"{store}.storage.replication.factor": 1 for store in STORES},
    "offset.flush.interval.ms": 200,
    # The default also scans every class for plugins, which takes many seconds.
    "plugin.discovery": "service_load",
}


class Worker(Jvm):
    def __init__(self, node, folder):
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            self.port = placeholder.getsockname()[1]
        addresses = {"bootstrap.servers": node.profile["kafka"], "listeners": f"http://127.0.0.1:{self.port}"}
        properties = folder / "worker.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in (SETTINGS | addresses).items()))
        super().__init__("connect", CONNECT, "org.apache.kafka.connect.cli.ConnectDistributed", properties)

    def request(self, method, path, body=None):
        """The answer, or None while the worker is starting or rebalancing, or has yet to hear of the thing."""
        assert self.process.poll() is None, "the worker has ended"
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_S)) as connection:
            try:
                connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
            except ConnectionRefusedError:
                return None
            response = connection.getresponse()
            answer = response.read()
        if response.status in (404, 409, 503):
            return None
        assert response.status < 300, answer
        return json.loads(answer)

    def ask(self, method, path, body=None):
        return until(f"the worker answers {method} {path}", lambda: self.request(method, path, body))

    def offsets(self, connector):
        return [it["offset"] for it in self.ask("GET", f"/connectors/{connector}/offsets")["offsets"]]

    def task_states(self, connector):
        return [task["state"] for task in self.ask("GET", f"/connectors/{connector}/status")["tasks"]]


@contextmanager
def running_worker(node, folder):
    with Worker(node, folder) as worker:
        worker.ask("GET", "/health")
        yield worker
        worker.process.terminate()
        worker.process.wait(timeout=DEADLINE_S)


def test_connectors_copy_a_file_and_resume_from_what_the_topics_hold(node, tmp_path):
    source, sink = tmp_path / "source.txt", tmp_path / "sink.txt"
    lines = [f"line {n}\n" for n in range(200)]
    connectors = {
        "source": {"connector.class": "FileStreamSource", "file": str(source), "topic": "lines"},
        "sink": {"connector.class": "FileStreamSink", "file": str(sink), "topics": "lines"},
    }

    def check_copied(worker, count):
        until(
            "the source's offset is stored", lambda: worker.offsets("source") == [{"position": source.stat().st_size}]
        )
        until("the sink's offset is stored", lambda: worker.offsets("sink") == [{"kafka_offset": count}])
        assert sink.read_text() == source.read_text()
        until("both tasks run", lambda: all(worker.task_states(name) == ["RUNNING"] for name in connectors))

    source.write_text("".join(lines[:100]))
    with running_worker(node, tmp_path) as worker:
        for name, settings in connectors.items():
            worker.ask("PUT", f"/connectors/{name}/config", settings)
        check_copied(worker, 100)

    node.kill_and_restart()
    source.write_text("".join(lines))
    with running_worker(node, tmp_path) as worker:
        check_copied(worker, 200)
