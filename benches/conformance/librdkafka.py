"""The tests of librdkafka that use a broker, as three suites: by the kind of consumer group."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .calls import functions, reached
from .librdkafka_build import build, install_tools, kafka_version
from .suite import Case, Suite

CLASSIC, KIP_848, SHARE = "librdkafka", "librdkafka-848", "librdkafka-share"
LEFT_OUT = {
    "0019_list_groups/do_test_list_groups_hang": "it dials a fixed port that is not the broker's",
    **dict.fromkeys(
        ["0097_ssl_verify", "0126_oauthbearer_oidc", "0135_sasl_credentials", "0142_reauthentication"],
        "a security test, which needs a TLS or SASL listener",
    ),
}
# Each subtest of these gets a process, since together they take minutes, or since one is left out.
IN_PARTS = ("0019", "0081", "0103", "0113")
# For a moment it makes compaction the broker's default, under which records without keys are refused.
ALONE = ("0081_admin/do_test_IncrementalAlterConfigs",)


@dataclass(frozen=True)
class Test:
    name: str
    # It expects a broker that does not create the topics that it is asked about.
    without_creation: bool
    uses_groups: bool
    parts: list[str]


def suites(jars: Path) -> list[Suite]:
    root, tools = build(jars), install_tools(jars)
    tests = _broker_tests(root / "tests")

    def cases(chosen: list[Test], protocol: str, address: str, scratch: Path) -> list[Case]:
        # The tests run `make java` and then `java/run-class.sh` where they are. The classes are built already.
        (scratch / "java").symlink_to(root / "tests" / "java")
        (scratch / "Makefile").write_text("java:\n")
        # They read `../src/statistics_schema.json`.
        if not (sources := scratch.with_name("src")).exists():
            sources.symlink_to(root / "src")
        settings = f"bootstrap.servers={address}\ntest.timeout.multiplier=3\n"
        (scratch / "default.conf").write_text(settings)
        # A client that does not ask for topics to be created meets the same answers, so one broker serves all.
        (scratch / "noautocreate.conf").write_text(f"{settings}allow.auto.create.topics=false\n")
        common = {
            "LD_LIBRARY_PATH": f"{root}/src:{root}/src-cpp",
            "KAFKA_PATH": str(tools),
            "BROKERS": address,
            "TEST_KAFKA_VERSION": kafka_version(jars),
            "TEST_CONSUMER_GROUP_PROTOCOL": protocol,
        }
        return [_case(root, test, part, common) for test in chosen for part in test.parts or [""]]

    def suite(name: str, protocol: str, chosen: list[Test]) -> Suite:
        names = {test.name for test in chosen}
        left_out = {case: reason for case, reason in LEFT_OUT.items() if case.partition("/")[0] in names}
        return Suite(name, partial(cases, chosen, protocol), left_out)

    share = [test for test in tests if "share_consumer" in test.name]
    others = [test for test in tests if test not in share]
    return [
        suite(CLASSIC, "classic", others),
        suite(KIP_848, "consumer", [test for test in others if test.uses_groups]),
        suite(SHARE, "classic", share),
    ]


def _case(root: Path, test: Test, part: str, common: dict[str, str]) -> Case:
    scenario = "noautocreate" if test.without_creation else "default"
    environment = common | {"TESTS": test.name, "TEST_SCENARIO": scenario, "RDKAFKA_TEST_CONF": f"{scenario}.conf"}
    if part:
        environment["SUBTESTS"] = f"{part}:"

    def passed(output: str) -> bool:
        part_ran = not part or re.search(rf"\[ {part}:\d+.*: PASS", output)
        return bool(part_ran) and f"Test {test.name} PASSED" in output

    name = f"{test.name}/{part}" if part else test.name
    return Case(name, [root / "tests" / "test-runner", "-p1"], environment, passed, alone=name in ALONE)


def _broker_tests(folder: Path) -> list[Test]:
    table = (folder / "test.c").read_text().partition("struct test tests[] = {")[2].partition("{NULL}")[0]
    tests = []
    for entry in table.split("_TEST(")[1:]:
        name = entry.partition(",")[0]
        if not re.search("TEST_F_LOCAL|TEST_F_MANUAL|_mock", entry):
            bodies = functions(next(folder.glob(f"{name[:4]}-*.c*")).read_text())
            called = reached(f"main_{name}", bodies)
            subtests = [it for it in called if re.search(r"SUB_TEST(_QUICK)?\(", bodies[it])]
            uses_groups = any(re.search("[sS]ubscribe|[cC]ommit", bodies[it]) for it in called)
            tests.append(Test(name, "noautocreate" in entry, uses_groups, subtests if name[:4] in IN_PARTS else []))
    return tests
