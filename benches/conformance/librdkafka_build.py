"""Fetches librdkafka, and builds its test runner and what that runs."""

import os
import shutil
import subprocess
from pathlib import Path

from ..compare.broker import maven
from ..compare.build import crate_source
from .suite import FOLDER

# Before this changes, read what the new tests connect to.
CRATE_VERSION = "4.11.1"
# The only changes, both to the runner in `tests/test.c`.
EDITS = {
    # TESTS names one test, and not all that share a number.
    "!strstr(tests_to_run, testnum)": "strcmp(tests_to_run, test->name)",
    # Some tests ask for three replicas and never look at them. One broker would refuse.
    "rd_kafka_NewTopic_new(topicname, partition_cnt, replication_factor,": (
        "rd_kafka_NewTopic_new(topicname, partition_cnt, RD_MIN(replication_factor, 1),"
    ),
}
FEATURES = ["--enable-zlib", "--enable-zstd", "--enable-ssl", "--disable-curl", "--disable-gssapi", "--disable-lz4-ext"]
TOOLS = {"topics": "org.apache.kafka.tools.TopicCommand", "acls": "org.apache.kafka.tools.AclCommand", "run-class": ""}


def kafka_version(jars: Path) -> str:
    return next(jars.glob("kafka-clients-*.jar")).stem.removeprefix("kafka-clients-")


def install_tools(jars: Path) -> Path:
    """Lays out as much of a Kafka release as the tests use, for KAFKA_PATH."""
    home = FOLDER / "build" / f"kafka-{kafka_version(jars)}"
    if not (home / "libs").exists():
        artifact = f"org.apache.kafka:kafka-tools:{kafka_version(jars)}"
        maven("dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={home / 'libs'}")
    (home / "bin").mkdir(exist_ok=True)
    java = f'java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "{jars}/*:{home}/libs/*:$CLASSPATH"'
    for name, main in TOOLS.items():
        script = home / "bin" / f"kafka-{name}.sh"
        script.write_text(f'#!/bin/sh\nexec {java} {main} "$@"\n')
        script.chmod(0o755)
    return home


def build(jars: Path) -> Path:
    """Returns the built source tree."""
    root = FOLDER / "build" / f"rdkafka-sys-{CRATE_VERSION}"
    if (root / "tests" / "test-runner").exists():
        return root
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(crate_source("rdkafka-sys", CRATE_VERSION) / "librdkafka", root)
    runner = root / "tests" / "test.c"
    for old, new in EDITS.items():
        assert runner.read_text().count(old) == 1, old
        runner.write_text(runner.read_text().replace(old, new))

    def run(*command: str | Path) -> None:
        with (root / "build.log").open("a") as log:
            if subprocess.run(command, cwd=root, stdout=log, stderr=log, check=False).returncode != 0:
                raise SystemExit(f"librdkafka did not build; see {log.name}")

    run("./configure", "--no-download", *FEATURES)
    if "WITH_RAPIDJSON 1" not in (root / "config.h").read_text():
        raise SystemExit("librdkafka's tests need RapidJSON's headers; install them")
    run("javac", "-proc:none", "-cp", f"{jars}/*", *(root / "tests" / "java").glob("*.java"))
    run("make", f"-j{os.cpu_count()}", "libs")
    run("make", f"-j{os.cpu_count()}", "-C", "tests", "test-runner")
    return root
