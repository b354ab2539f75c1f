"""MinIO on loopback, behind a proxy that can fail."""

import http.client
import os
import random
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from jvm import until
from pyarrow.fs import FileSelector, FileType, S3FileSystem

KEY, SECRET = "lough-test", "lough-test-secret"


class Minio:
    def __init__(self, port):
        self.port = port
        self.files = S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{port}",
            allow_bucket_creation=True,
        )

    def list(self, folder):
        found = self.files.get_file_info(FileSelector(folder, recursive=True, allow_not_found=True))
        return [it.path for it in found if it.type == FileType.File]


@contextmanager
def minio(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [
        "minio",
        "server",
        "--quiet",
        "--address",
        f"127.0.0.1:{port}",
        "--certs-dir",
        folder / "certs",
        folder / "data",
    ]

    def is_ready():
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200
        except OSError:
            return False

    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as process:
        try:
            until("MinIO is ready", is_ready)
            yield Minio(port)
        finally:
            process.kill()


class Proxy(ThreadingHTTPServer):
    """`faults` has the share of requests that meet each fault, and `met` counts those that have."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, self.faults, self.met, self.draw = upstream, {}, Counter(), random.Random(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def settings(self):
        store = {
            "endpoint": f"http://127.0.0.1:{self.server_port}",
            "region": "us-east-1",
            "access_key_id": KEY,
            "secret_access_key": SECRET,
            "allow_http": "true",
        }
        return "[store]\n" + "".join(f'{key} = "{value}"\n' for key, value in store.items())

    def meets(self, fault):
        is_met = self.draw.random() < self.faults.get(fault, 0)
        self.met[fault] += is_met
        return is_met

    def handle_error(self, *_):
        """A node that is killed leaves its connections."""


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if proxy.meets("outage"):
            return self.answer(503, [], b"")
        if "If-None-Match" in self.headers and proxy.meets("condition ignored"):
            return self.answer(200, [("ETag", '"0"')], b"")
        with closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            content = reply.read()
        if proxy.meets("slow"):
            time.sleep(0.3)
        if proxy.meets("lost"):
            self.close_connection = True
        elif proxy.meets("false failure"):
            self.answer(500, [], b"")
        else:
            framing = ("transfer-encoding", "connection", "content-length")
            self.answer(reply.status, [it for it in reply.getheaders() if it[0].lower() not in framing], content)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for header in [*headers, ("Content-Length", len(content))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = relay
