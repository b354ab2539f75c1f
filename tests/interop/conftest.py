"""A real `lough serve`, and the real `lough` commands pointed at it."""

import json
import os
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest

pytest.register_assert_rewrite("readers")

BINARY = Path(os.environ.get("LOUGH_BINARY", Path(__file__).parents[2] / "target/debug/lough")).resolve()


class Node:
    def __init__(self, folder, *lasting_options):
        self.folder, self.lasting_options = folder, lasting_options
        self.environment = os.environ | {"LOUGH_PROFILE": str(folder / "client.toml")}
        self.start()

    def start(self, *options):
        command = [BINARY, "serve", "--data-dir", self.folder, "--any-port", *self.lasting_options, *options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout.readline().startswith("ready")
        self.profile = tomllib.loads((self.folder / "client.toml").read_text())

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(timeout=60)

    def kill_and_restart(self):
        self.stop(signal.SIGKILL)
        self.start()

    def spawn(self, *arguments):
        pipes = {stream: subprocess.PIPE for stream in ("stdin", "stdout", "stderr")}
        return subprocess.Popen([BINARY, *arguments], env=self.environment, text=True, **pipes)

    def attempt(self, *arguments, input=""):
        return subprocess.run(
            [BINARY, *arguments], env=self.environment, input=input, capture_output=True, text=True, timeout=300
        )

    def run(self, *arguments, input=""):
        done = self.attempt(*arguments, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def fails(self, *arguments, input=""):
        done = self.attempt(*arguments, input=input)
        assert done.returncode != 0 and done.stdout == ""
        return done.stderr

    def rows(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--format", "jsonl").splitlines()]

    def sql(self, statements):
        return self.rows("sql", statements)


def example(page, heading):
    """The first block of code under a heading of the manual."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text().partition(f"# {heading}\n")[2]
    return text.split("```")[1].partition("\n")[2]


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path / "data")
    yield node
    node.stop(signal.SIGKILL)
