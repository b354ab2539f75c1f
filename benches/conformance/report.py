"""Sets the servers' last results side by side, in Markdown."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from .results import Results
from .suite import Outcome, Suite

OUTCOMES: tuple[Outcome, ...] = ("passed", "failed", "skipped")
HEADER = (
    "| Suite | Kafka: passed, failed, skipped | Lough: passed, failed, skipped | Lough passes, of Kafka's |\n"
    "|---|---|---|---|"
)

Tests = dict[tuple[str, str], Outcome]


def report(suites: list[Suite]) -> Iterator[str]:
    yield HEADER
    for suite in suites:
        yield _row(suite.name, [suite])
    if len(suites) > 1:
        yield _row("all", suites)

    behind, failing, left_out = [], [], []
    for suite in suites:
        kafka, lough = (Results(server, suite.name).cases for server in ("kafka", "lough"))
        for name, result in sorted(kafka.items()):
            if result.outcome == "failed":
                failing.append(f"- {suite.name} {name}")
            elif result.outcome == "passed" and name in lough and lough[name].outcome != "passed":
                behind.append(f"- {suite.name} {name}: {lough[name].outcome}")
        left_out += [f"- {suite.name} {name}: {reason}" for name, reason in suite.left_out.items()]
    for title, lines in (("Left out", left_out), ("Kafka fails", failing), ("Kafka passes and Lough does not", behind)):
        if lines:
            yield "\n".join([f"\n{title}:", *lines])


def _row(title: str, suites: list[Suite]) -> str:
    kafka, lough = _tests("kafka", suites), _tests("lough", suites)
    passes = [test for test, outcome in kafka.items() if outcome == "passed"]
    both = sum(lough.get(test) == "passed" for test in passes)
    share = f"{both} of {len(passes)}, {both / len(passes):.1%}" if passes and lough else ""
    return f"| {title} | {_counts(kafka)} | {_counts(lough)} | {share} |"


def _counts(tests: Tests) -> str:
    counts = Counter(tests.values())
    return ", ".join(str(counts[outcome]) for outcome in OUTCOMES) if tests else "not run"


def _tests(server: str, suites: list[Suite]) -> Tests:
    """A test that is run in parts counts once, and fails if any part does."""
    parts: dict[tuple[str, str], set[Outcome]] = defaultdict(set)
    for suite in suites:
        if cases := Results(server, suite.name).cases:
            for name, result in cases.items():
                parts[suite.name, name.partition("/")[0]].add(result.outcome)
            for name in suite.left_out:
                parts[suite.name, name].add("skipped")
    precedence: tuple[Outcome, ...] = ("failed", "passed", "skipped")
    return {test: min(outcomes, key=precedence.index) for test, outcomes in parts.items()}
