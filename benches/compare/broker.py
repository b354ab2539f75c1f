"""One Apache Kafka broker on loopback, which is its own controller."""

import subprocess
import sys
from pathlib import Path

from .build import TARGET
from .process import free_port, listens, wait_until

SOURCES = Path(__file__).parent.parent / "kafka"
MIB = 1 << 20

Settings = dict[str, str | int]

THROUGHPUT: Settings = {
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "message.max.bytes": 8 * MIB,
    "auto.create.topics.enable": "false",
    "log.segment.delete.delay.ms": 0,
}


def maven(*arguments: str) -> None:
    subprocess.run(["mvn", "--quiet", "--batch-mode", *arguments], cwd=SOURCES, stdout=sys.stderr, check=True)


def fetch_jars() -> Path:
    """Gets Kafka from Maven, and returns the folder of its jars."""
    folder = TARGET / "kafka"
    maven("dependency:copy-dependencies", f"-DoutputDirectory={folder}")
    return folder


class Broker:
    def __init__(self, jars: Path, folder: Path, settings: Settings, heap: str = "1g") -> None:
        """It listens for TLS too if `settings` name a key store. The default heap is that of Kafka's start script."""
        folder.mkdir(exist_ok=True)
        self.data, self.log = folder / "data", folder / "kafka.log"
        port = free_port()
        self.address, self.tls_address = f"127.0.0.1:{port}", f"127.0.0.1:{free_port()}"
        properties = folder / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in self._complete(settings).items()))
        java = ["java", "-cp", f"{jars}/*"]
        storage = ["kafka.tools.StorageTool", "format", "--standalone", "-t", "bG91Z2gtYmVuY2htYXJrcw", "-c"]
        # The options of Kafka's own start script.
        collector = ["-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"]
        broker = [f"-Xms{heap}", f"-Xmx{heap}", *collector, "kafka.Kafka"]
        with self.log.open("a") as log:
            subprocess.run([*java, *storage, properties], stdout=log, stderr=log, check=True)
            self.server = subprocess.Popen([*java, *broker, properties], stdout=log, stderr=log, text=True)
        try:
            wait_until("Kafka listens", lambda: listens(port))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.server.kill()
        self.server.wait()

    def _complete(self, settings: Settings) -> Settings:
        controller = f"127.0.0.1:{free_port()}"
        tls = f"SSL://{self.tls_address}," if "ssl.keystore.location" in settings else ""
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.bootstrap.servers": controller,
            "listeners": f"PLAINTEXT://{self.address},{tls}CONTROLLER://{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
            "log.dirs": str(self.data),
            "log.initial.task.delay.ms": 0,
            **settings,
        }
