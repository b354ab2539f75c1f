"""The Rust examples run against a node."""

import subprocess
from pathlib import Path


def example(name, *arguments):
    command = ["cargo", "run", "--quiet", "--locked", "--example", name, "--", *arguments]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)


def test_the_examples_write_follow_and_read_a_table(node):
    assert "Limerick" in example("produce", node.folder / "client.toml")
    changes = example("consume", node.folder / "client.toml").splitlines()[:-1]
    assert sorted(changes) == ["+I Cork", "+I Galway", "+I Sligo", "+U Limerick", "-D Sligo", "-U Galway"]
    node.sql("CALL sys.tier('example.orders')")
    assert node.stop() == 0
    lake = example("read_lake", node.profile["warehouse"], "example.orders")
    assert "Limerick" in lake and "Sligo" not in lake
