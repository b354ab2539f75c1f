"""One Apache Kafka broker on loopback, driven by its Java client, with both tuned for throughput."""

import base64
import json
import struct
import subprocess
import sys
from pathlib import Path

from .process import evict, free_port, listens, metered, wait_until
from .workload import Figures, Workload

SOURCES = Path(__file__).parent.parent / "kafka"
PASSWORD = "benchmark"
MIB = 1 << 20

Settings = dict[str, str | int]

# The best of the sizes tried, from 16 KiB up. A long linger lets batches fill even when records go by key.
THROUGHPUT_BATCHING: Settings = {"batch.size": MIB, "linger.ms": 1000}
LATENCY_BATCHING: Settings = {"batch.size": MIB // 4, "linger.ms": 0}


def fetch_jars(folder: Path) -> str:
    """Gets Kafka from Maven, compiles the load tests, and returns the class path."""
    copy = ["mvn", "--quiet", "--batch-mode", "dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
    subprocess.run(copy, cwd=SOURCES, stdout=sys.stderr, check=True)
    subprocess.run(["javac", "-proc:none", "-cp", f"{folder}/*", "-d", folder, SOURCES / "Load.java"], check=True)
    return f"{folder}:{folder}/*"


class Kafka:
    def __init__(self, class_path: str, lough_binary: Path, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.lough_binary = lough_binary
        self.plain_port, self.tls_port = free_port(), free_port()
        self.topics = 0
        properties = self._configure()
        log = (folder / "kafka.log").open("w")
        java = ["java", "-cp", class_path]
        storage = [
            "kafka.tools.StorageTool",
            "format",
            "--standalone",
            "-t",
            "bG91Z2gtYmVuY2htYXJrcw",
            "-c",
            str(properties),
        ]
        subprocess.run([*java, *storage], stdout=log, stderr=log, check=True)
        # The options of Kafka's own start script, with twice its heap.
        broker = [
            "-Xms2g",
            "-Xmx2g",
            "-XX:+UseG1GC",
            "-XX:MaxGCPauseMillis=20",
            "-XX:InitiatingHeapOccupancyPercent=35",
        ]
        self.server = subprocess.Popen([*java, *broker, "kafka.Kafka", properties], stdout=log, stderr=log, text=True)
        client = ["-Xms3g", "-Xmx3g", "-XX:+UseParallelGC", "Load"]
        self.client = subprocess.Popen(
            [*java, *client], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        )
        wait_until("Kafka listens", lambda: listens(self.plain_port))

    def close(self) -> None:
        for process in (self.client, self.server):
            process.kill()
            process.wait()

    def produce(self, workload: Workload, *, tail: bool = False) -> Figures:
        return self._write(
            workload,
            THROUGHPUT_BATCHING,
            test="produce",
            records=workload.records,
            tail=tail,
            by_key=workload.by_key,
        )

    def consume(self, workload: Workload, columns: list[str]) -> Figures:
        request = {
            "test": "consume",
            "records": workload.records,
            "fields": columns,
            "consumer": self._consumer(workload),
        }
        return metered(self.server, lambda: self._ask(**request))

    def latency(self, workload: Workload, rate: int, seconds: int) -> Figures:
        return self._write(
            workload, LATENCY_BATCHING, test="latency", rate=rate, unmeasured=rate, records=rate * (seconds + 1)
        )

    def make_cold(self) -> None:
        evict(self.folder / "data")

    def clear(self) -> None:
        self._ask(test="delete", admin=self._connection(tls=False))
        wait_until("Kafka has removed its topic", lambda: not any((self.folder / "data").glob("load-*")))

    def _write(self, workload: Workload, batching: Settings, **request: object) -> Figures:
        self.topics += 1
        config = {"flush.messages": 1} if workload.kafka_syncs else {}
        self._ask(test="create", partitions=workload.buckets, config=config, admin=self._connection(tls=False))
        limits: Settings = {"buffer.memory": 256 * MIB, "max.request.size": 8 * MIB, "send.buffer.bytes": -1}
        producer = self._connection(tls=False) | limits | batching | {"compression.type": workload.compression}
        request |= {"pool": str(self._pool(workload)), "producer": producer, "consumer": self._consumer(workload)}
        return metered(self.server, lambda: self._ask(**request))

    def _consumer(self, workload: Workload) -> Settings:
        fetching: Settings = {"max.poll.records": 100_000, "max.partition.fetch.bytes": MIB, "receive.buffer.bytes": -1}
        return self._connection(tls=workload.kafka_tls) | fetching

    def _connection(self, *, tls: bool) -> Settings:
        if not tls:
            return {"bootstrap.servers": f"127.0.0.1:{self.plain_port}"}
        return {
            "bootstrap.servers": f"127.0.0.1:{self.tls_port}",
            "security.protocol": "SSL",
            "ssl.truststore.location": str(self.folder / "keys.p12"),
            "ssl.truststore.password": PASSWORD,
            "ssl.cipher.suites": "TLS_AES_128_GCM_SHA256",
        }

    def _pool(self, workload: Workload) -> Path:
        """The very records that Lough is given: its events as JSON, or its random bytes."""
        payload = workload.payload
        path = self.folder / f"{payload}-{workload.record_bytes}.pool"
        if not path.exists():
            options = [f"--payload={payload}", f"--record-size={workload.record_bytes}", "--format=jsonl"]
            records = subprocess.check_output([self.lough_binary, "bench", "records", *options]).splitlines()
            if payload == "random":
                records = [base64.b64decode(json.loads(line)["payload"]) for line in records]
            path.write_bytes(
                struct.pack(">i", len(records)) + b"".join(struct.pack(">i", len(it)) + it for it in records)
            )
        return path

    def _ask(self, **request: object) -> Figures:
        assert self.client.stdin and self.client.stdout
        print(json.dumps(request | {"topic": f"load-{self.topics}"}), file=self.client.stdin, flush=True)
        if not (answer := self.client.stdout.readline()):
            raise RuntimeError(f"Kafka's client failed: {(self.folder / 'kafka.log').read_text()[-4000:]}")
        return dict(json.loads(answer))

    def _configure(self) -> Path:
        keys, controller = self.folder / "keys.p12", f"127.0.0.1:{free_port()}"
        identity = ["-keyalg", "EC", "-dname", "CN=localhost", "-ext", "san=ip:127.0.0.1"]
        subprocess.run(
            ["keytool", "-genkeypair", *identity, "-keystore", keys, "-storepass", PASSWORD],
            capture_output=True,
            check=True,
        )
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.bootstrap.servers": controller,
            "listeners": f"PLAINTEXT://127.0.0.1:{self.plain_port},SSL://127.0.0.1:{self.tls_port},CONTROLLER://{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
            "log.dirs": self.folder / "data",
            "ssl.keystore.location": keys,
            "ssl.keystore.password": PASSWORD,
            "socket.send.buffer.bytes": -1,
            "socket.receive.buffer.bytes": -1,
            "message.max.bytes": 8 * MIB,
            "auto.create.topics.enable": "false",
            "log.segment.delete.delay.ms": 0,
            "log.initial.task.delay.ms": 0,
        }
        path = self.folder / "server.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return path
