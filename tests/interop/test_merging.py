"""The merge engines, held to `merge-cases.json`, whose answers a model derived from Paimon's Java source.

A case's `writes` go to an empty table in order. It then has the rows `expect`, unless `expect_error` says that its
definition or one of its writes is refused. All the cases share a node and advance together, to share its restarts.
"""

import base64
import json
import shutil
import signal
from pathlib import Path

import pytest
from conftest import Node
from pyroaring import BitMap, BitMap64
from readers import assert_rows, pypaimon_rust, replayed

CASES = json.loads(Path(__file__).with_name("merge-cases.json").read_text())
BAD_DEFINITIONS = [case for case in CASES if case.get("expect_error", "").startswith("create:")]
HISTORIES = [case for case in CASES if case not in BAD_DEFINITIONS]


def name_of(case):
    return case["name"]


def definition(case, options):
    columns = ", ".join(f"`{name}` {sql_type}" for name, sql_type in case["columns"])
    # The test, and not the clock, decides what is tiered.
    options = ", ".join(f"'{key}' = '{value}'" for key, value in (options | {"table.datalake.freshness": "1d"}).items())
    key = ", ".join(case["primary_key"])
    return f"CREATE TABLE db.{case['name']} ({columns}, PRIMARY KEY ({key}) NOT ENFORCED) WITH ({options})"


def produce(node, table, writes):
    # From a file, which is checked whole. A pipe's rows are written as they arrive.
    file = node.folder.with_name("writes.json")
    file.write_text(json.dumps([{"_op": write["kind"]} | write["row"] for write in writes]))
    return node.attempt("produce", f"db.{table}", file)


def tier(node, cases):
    node.sql("; ".join(f"CALL sys.tier('db.{case['name']}')" for case in cases))


def changelog(node, case):
    return node.sql(f'SELECT * FROM db."{case["name"]}$changelog" ORDER BY _bucket, _offset')


def log_only(node, cases):
    pass


def tiered(node, cases):
    tier(node, cases)


def restarted(node, cases):
    node.kill_and_restart()


def rebuilt_from_the_lake(node, cases):
    tier(node, cases)
    assert node.stop() == 0
    shutil.rmtree(node.folder / "keys")
    node.start()


@pytest.fixture(scope="module", params=[log_only, tiered, restarted, rebuilt_from_the_lake])
def played(request, tmp_path_factory):
    """A node that has had every case's writes, and the changelog of each case that then had a write refused."""
    node, refused = Node(tmp_path_factory.mktemp("merging") / "data"), {}
    try:
        node.sql("; ".join(["CREATE DATABASE db", *(definition(case, case["options"]) for case in HISTORIES)]))
        for step in range(max(len(case["writes"]) for case in HISTORIES)):
            cases = [case for case in HISTORIES if step < len(case["writes"]) and case["name"] not in refused]
            for case in cases:
                before = changelog(node, case) if "expect_error" in case else None
                done = produce(node, case["name"], [case["writes"][step]])
                if done.returncode != 0:
                    refused[case["name"]] = (before, done.stderr)
            request.param(node, cases)
        yield node, refused
    finally:
        node.stop(signal.SIGKILL)


def check(node, case, expected):
    table, key = case["name"], case["primary_key"]
    assert_rows(node.sql(f"SELECT * FROM db.{table}"), expected)
    assert_rows(replayed(changelog(node, case), key), expected)
    unwritten = tuple("none" if dict(case["columns"])[column] == "STRING" else 0 for column in key)
    for values in {tuple(write["row"][column] for column in key) for write in case["writes"]} | {unwritten}:
        found = node.rows("get", f"db.{table}", *(f"{name}={value}" for name, value in zip(key, values, strict=True)))
        assert found == [row for row in expected if tuple(row[column] for column in key) == values]
    tier(node, [case])
    assert_rows(node.sql(f'SELECT * FROM db."{table}$lake"'), expected)
    lake = pypaimon_rust(node.profile["warehouse"], table)
    assert_rows(lake.to_pylist() if lake else [], expected)


@pytest.mark.parametrize("case", HISTORIES, ids=name_of)
def test_writes_merge_as_paimon_merges_them(played, case):
    node, refused = played
    if "expect_error" in case:
        before, _ = refused[case["name"]]
        assert before and changelog(node, case) == before
        check(node, case, replayed(before, case["primary_key"]))
    else:
        assert refused.get(case["name"]) is None
        check(node, case, case["expect"])


def test_writes_in_one_batch_merge_alike_or_are_refused_together(node):
    node.sql("; ".join(["CREATE DATABASE db", *(definition(case, case["options"]) for case in HISTORIES)]))
    for case in HISTORIES:
        done = produce(node, case["name"], case["writes"])
        assert (done.returncode != 0) == ("expect_error" in case), (case["name"], done.stderr)
        assert_rows(node.sql(f"SELECT * FROM db.{case['name']}"), case.get("expect", []))
        assert_rows(replayed(changelog(node, case), case["primary_key"]), case.get("expect", []))


@pytest.mark.parametrize("case", BAD_DEFINITIONS, ids=name_of)
def test_options_that_conflict_are_refused(node, case):
    node.sql("CREATE DATABASE db")
    node.fails("sql", definition(case, case["options"]))
    assert node.sql("SHOW TABLES FROM db") == []
    # It is the conflict that is refused, and not something else about the table.
    node.sql(definition(case, dict(list(case["options"].items())[:-1])))


@pytest.mark.parametrize(("function", "bitmap", "top"), [("rbm32", BitMap, 2**32), ("rbm64", BitMap64, 2**64)])
def test_bitmaps_are_united(node, function, bitmap, top):
    case = {"name": "visits", "columns": [["page", "INT"], ["users", "BYTES"]], "primary_key": ["page"]}
    options = {"merge-engine": "aggregation", "fields.users.aggregate-function": function}
    node.sql(f"CREATE DATABASE db; {definition(case, options)}")

    def write(users):
        row = {"page": 1, "users": None if users is None else base64.b64encode(users).decode()}
        return produce(node, "visits", [{"kind": "+I", "row": row}])

    # Roaring keeps sparse numbers, dense ones and runs in three kinds of container.
    parts = [[1, 70_000, top - 1], range(0, 60_000, 3), [], range(top // 2 - 100_000, top // 2 + 100_000), [1, 2]]
    expected = bitmap()
    for numbers, after in zip(parts, (log_only, tiered, restarted, rebuilt_from_the_lake, log_only), strict=True):
        part = bitmap(numbers)
        part.run_optimize()
        expected |= part
        assert [write(users).returncode for users in (part.serialize(), None)] == [0, 0]
        after(node, [case])
        [row] = node.rows("get", "db.visits", "page=1")
        assert bitmap.deserialize(base64.b64decode(row["users"])) == expected
    for damaged in (b"not a bitmap", expected.serialize()[:-1]):
        assert write(damaged).returncode != 0
    assert node.sql("SELECT * FROM db.visits") == [row]
    tier(node, [case])
    [users] = pypaimon_rust(node.profile["warehouse"], "visits")["users"].to_pylist()
    assert bitmap.deserialize(users) == expected


@pytest.mark.parametrize(
    "options",
    [
        "sequence.field=user",
        "merge-engine=first-row",
        "merge-engine=partial-update fields.user.sequence-group=price,note",
        "merge-engine=aggregation fields.quantity.aggregate-function=sum fields.price.aggregate-function=max",
    ],
)
def test_the_load_tests_run_on_every_engine(node, options):
    table = ["--keep=bench.orders", "--buckets=2", *(f"--option={option}" for option in options.split())]
    node.rows("bench", "produce", "--payload=orders", "--records=5000", "--keys=700", "--tier", *table)
    assert node.sql('SELECT count(*) AS n FROM bench."orders$lake"') == [{"n": 700}]
    [found] = node.rows("bench", "lookup", "bench.orders", "--keys=700", "--batch=30", "--requests=20")
    assert found["records"] == 600
    assert "did not give a row" in node.fails("bench", "lookup", "bench.orders", "--keys=1400")
