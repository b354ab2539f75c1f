"""One Apache Kafka broker on loopback, driven by its Java client, with both tuned for throughput."""

import json
import subprocess
from pathlib import Path

from .broker import MIB, SOURCES, THROUGHPUT, Broker, Settings
from .pool import pool
from .process import evict, metered, wait_until
from .workload import Figures, Workload

PASSWORD = "benchmark"

# The best of the sizes tried, from 16 KiB up. A long linger lets batches fill even when records go by key.
THROUGHPUT_BATCHING: Settings = {"batch.size": MIB, "linger.ms": 1000}
LATENCY_BATCHING: Settings = {"batch.size": MIB // 4, "linger.ms": 0}


class Kafka:
    def __init__(self, jars: Path, lough_binary: Path, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.lough_binary = lough_binary
        self.topics = 0
        subprocess.run(["javac", "-proc:none", "-cp", f"{jars}/*", "-d", jars, SOURCES / "Load.java"], check=True)
        # Twice the heap of Kafka's own start script.
        self.broker = Broker(jars, folder, THROUGHPUT | self._make_keys(), heap="2g")
        self.server = self.broker.server
        client = ["java", "-cp", f"{jars}:{jars}/*", "-Xms3g", "-Xmx3g", "-XX:+UseParallelGC", "Load"]
        with self.broker.log.open("a") as log:
            self.client = subprocess.Popen(client, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True)

    def close(self) -> None:
        self.client.kill()
        self.client.wait()
        self.broker.close()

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
        evict(self.broker.data)

    def clear(self) -> None:
        self._ask(test="delete", admin=self._connection(tls=False))
        wait_until("Kafka has removed its topic", lambda: not any(self.broker.data.glob("load-*")))

    def _write(self, workload: Workload, batching: Settings, **request: object) -> Figures:
        self.topics += 1
        config = {"flush.messages": 1} if workload.kafka_syncs else {}
        self._ask(test="create", partitions=workload.buckets, config=config, admin=self._connection(tls=False))
        limits: Settings = {"buffer.memory": 256 * MIB, "max.request.size": 8 * MIB, "send.buffer.bytes": -1}
        producer = self._connection(tls=False) | limits | batching | {"compression.type": workload.compression}
        records = pool(self.lough_binary, self.folder, workload)
        request |= {"pool": str(records), "producer": producer, "consumer": self._consumer(workload)}
        return metered(self.server, lambda: self._ask(**request))

    def _consumer(self, workload: Workload) -> Settings:
        fetching: Settings = {"max.poll.records": 100_000, "max.partition.fetch.bytes": MIB, "receive.buffer.bytes": -1}
        return self._connection(tls=workload.kafka_tls) | fetching

    def _connection(self, *, tls: bool) -> Settings:
        if not tls:
            return {"bootstrap.servers": self.broker.address}
        return {
            "bootstrap.servers": self.broker.tls_address,
            "security.protocol": "SSL",
            "ssl.truststore.location": str(self.folder / "keys.p12"),
            "ssl.truststore.password": PASSWORD,
            "ssl.cipher.suites": "TLS_AES_128_GCM_SHA256",
        }

    def _ask(self, **request: object) -> Figures:
        assert self.client.stdin and self.client.stdout
        print(json.dumps(request | {"topic": f"load-{self.topics}"}), file=self.client.stdin, flush=True)
        if not (answer := self.client.stdout.readline()):
            raise RuntimeError(f"Kafka's client failed: {self.broker.log.read_text()[-4000:]}")
        return dict(json.loads(answer))

    def _make_keys(self) -> Settings:
        keys = self.folder / "keys.p12"
        identity = ["-keyalg", "EC", "-dname", "CN=localhost", "-ext", "san=ip:127.0.0.1"]
        subprocess.run(
            ["keytool", "-genkeypair", *identity, "-keystore", keys, "-storepass", PASSWORD],
            capture_output=True,
            check=True,
        )
        return {"ssl.keystore.location": str(keys), "ssl.keystore.password": PASSWORD}
