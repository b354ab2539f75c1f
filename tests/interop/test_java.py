"""Paimon's Java library, which is what Flink and Spark read with, on Lough's warehouse."""

import json
import random
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from readers import assert_rows, replayed

SOURCES = Path(__file__).with_name("java")
TARGET = Path(__file__).parents[2] / "target"
VERSIONS = ["2.1.0", "1.3.1"]


class Java:
    """One version of Paimon, in a JVM that lasts for all the tests."""

    def __init__(self, version):
        self.version, jars = version, TARGET / f"paimon-{version}"
        copy = ["dependency:copy-dependencies", f"-Dpaimon.version={version}", f"-DoutputDirectory={jars}"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", *copy], cwd=SOURCES, check=True)
        subprocess.run(["javac", "-proc:none", "-cp", f"{jars}/*", "-d", jars, SOURCES / "Read.java"], check=True)
        # Java spells file names in the locale's encoding.
        command = ["env", "LC_ALL=C.UTF-8", "java", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}:{jars}/*", "Read"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, (self.version, request, answer["error"])
        return answer

    def read(self, node, where=None, options=None, **request):
        warehouse = node.profile["warehouse"]
        return self.ask(warehouse=warehouse, table="db.t", where=where or {}, options=options or {}, **request)


@pytest.fixture(scope="module")
def javas():
    javas = [Java(version) for version in VERSIONS]
    yield javas
    for java in javas:
        java.process.communicate(timeout=60)


def create(node, columns, partitions="", options=None):
    # The test, and not the clock, decides what is tiered.
    options = {"table.datalake.freshness": "1d"} | (options or {})
    settings = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    partitioned = f"PARTITIONED BY ({partitions})" if partitions else ""
    node.sql(f"CREATE DATABASE db; CREATE TABLE db.t ({columns}) {partitioned} WITH ({settings})")


def write(node, rows):
    """Writes the rows, and tiers them."""
    node.run("produce", "db.t", "--format", "json", input="".join(json.dumps(row) + "\n" for row in rows))
    node.sql("CALL sys.tier('db.t')")


def churn(node, model, ids, draw, **fixed):
    """Writes or deletes each of these ids, in the table and in a dictionary of its rows."""
    changes = []
    for id in ids:
        key, row = (*fixed.values(), id), fixed | {"id": id, "v": draw.randrange(1000)}
        if draw.random() < 0.15:
            changes.append(row | {"_op": "-D"})
            model.pop(key, None)
        else:
            changes.append(row)
            model[key] = row
    write(node, changes)


def check(javas, node, rows, filters):
    """A full read gives the rows, and each filter those that it matches."""
    for java in javas:
        for where in [{}, *filters]:
            matching = [row for row in rows if all(row[column] == value for column, value in where.items())]
            assert_rows(java.read(node, where)["rows"], matching)


def check_and_compact(javas, node, rows, filters):
    check(javas, node, rows, filters)
    node.sql("CALL sys.compact('db.t')")
    check(javas, node, rows, filters)


AWKWARD = [
    *("cork", "CORK", "a/b", "a%2Fb", "a=b", "..", ".", "../../up", "a:b", "100%", "it's", '"', "back\\slash"),
    *("#?*[]{}^", "a b", " padded ", "line\nbreak", "nul\0", "Dún Laoghaire 🌊", "null", "long " * 80),
    # Paimon gives all of these one folder.
    *("", " ", "\t", "__DEFAULT_PARTITION__"),
]


@pytest.mark.parametrize(
    ("key", "options"),
    [("id, p", {"bucket": 3}), ("id, p", {}), ("", {}), ("", {"bucket": 3, "bucket-key": "id"})],
    ids=["fixed", "dynamic", "log", "bucketed-log"],
)
def test_any_text_is_a_partition(javas, node, key, options):
    create(node, "id BIGINT, p STRING, v INT" + f", PRIMARY KEY ({key}) NOT ENFORCED" * bool(key), "p", options)
    values = AWKWARD if key else [*AWKWARD, None]
    first = [{"id": id, "p": p, "v": n} for n, p in enumerate(values) for id in (1, 2, 3)]
    second = [{"id": id, "p": p, "v": -n} for n, p in enumerate(values) for id in (3, 4)]
    write(node, first)
    write(node, second)
    rows = [row for row in first if not key or row["id"] != 3] + second
    filters = [{"id": 3}, {"p": "absent"}, *({"p": p} for p in values), *({"p": p, "id": 3} for p in values[::5])]
    check_and_compact(javas, node, rows, filters)
    for java in javas:
        assert {Path(bucket).parent.name for bucket in java.read(node, {"p": "cork"})["buckets"]} == {"p=cork"}


def test_partitions_of_other_types_are_found_and_dropped(javas, node):
    columns = {
        "day DATE": ["1969-12-31", "2024-02-29", "9999-12-31"],
        "n INT": [-1, 0, 2**31 - 1],
        "flag BOOLEAN": [True, False, True],
        "price DECIMAL(10, 2)": [-0.5, 0, 100.25],
        "moment TIMESTAMP(6)": ["2024-06-01T12:00:00", "1969-12-31T23:59:59.12", "2024-06-01T12:30:01.000001"],
    }
    names = [column.split()[0] for column in columns]
    partitions = [dict(zip(names, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    key = ", ".join(names)
    create(node, f"id BIGINT, {', '.join(columns)}, PRIMARY KEY (id, {key}) NOT ENFORCED", key, {"bucket": 2})
    rows = [{"id": id} | partition for partition in partitions for id in range(4)]
    write(node, rows)
    filters = [*partitions, *({name: value} for partition in partitions for name, value in partition.items())]
    check(javas, node, rows, filters)
    node.sql("ALTER TABLE db.t DROP PARTITION (day = '2024-02-29')")
    write(node, [{"id": 9} | partitions[1]])
    check(javas, node, [*rows[:4], {"id": 9} | partitions[1], *rows[8:]], filters)


def test_a_row_that_moves_is_in_one_partition(javas, node):
    create(node, "id BIGINT, p STRING, PRIMARY KEY (id) NOT ENFORCED", "p")
    write(node, [{"id": id, "p": "open"} for id in range(20)])
    write(node, [{"id": id, "p": "closed"} for id in range(0, 20, 2)])
    write(node, [{"id": id, "p": "open"} for id in range(0, 20, 4)])
    rows = [{"id": id, "p": "closed" if id % 4 == 2 else "open"} for id in range(20)]
    check_and_compact(javas, node, rows, [{"p": "open"}, {"p": "closed"}, *({"id": id} for id in range(5))])


@pytest.mark.parametrize("keyed", [True, False], ids=["keyed", "log"])
def test_files_of_every_schema_are_read_as_the_newest(javas, node, keyed):
    columns = "id BIGINT, city STRING, n INT, ratio FLOAT, price DECIMAL(5, 2), moment TIMESTAMP(3), note STRING"
    create(node, columns + ", PRIMARY KEY (id) NOT ENFORCED" * keyed, options={"bucket": 3} if keyed else {})
    old = {"city": "Cork", "ratio": 0.5, "price": 1.25, "moment": "2024-06-01T12:00:00.125", "note": "dropped"}
    rows, key = [{"id": id, "n": -id} | old for id in range(6)], "id"
    write(node, rows)

    def rename(before, after):
        return lambda row: {after if name == before else name: value for name, value in row.items()}

    # Each change, what it makes of the old rows, and values for a new one.
    steps = [
        ("ADD extra STRING FIRST", lambda row: row | {"extra": None}, {"extra": "x"}),
        ("DROP note", lambda row: {name: value for name, value in row.items() if name != "note"}, {}),
        ("ADD note INT AFTER city", lambda row: row | {"note": None}, {"note": 7}),
        ("RENAME city TO town", rename("city", "town"), {"town": "Sligo"}),
        ("RENAME extra TO city", rename("extra", "city"), {"city": "Cork"}),
        ("MODIFY n BIGINT", dict, {"n": 2**32 - 1}),
        ("MODIFY ratio DOUBLE", dict, {"ratio": 0.1}),
        ("MODIFY price DECIMAL(24, 4)", dict, {"price": 123456.0625}),
        ("MODIFY moment TIMESTAMP(6)", dict, {"moment": "2024-06-01T12:00:00.125001"}),
        ("RENAME id TO order_id", rename("id", "order_id"), {}),
    ]
    for step, (change, convert, values) in enumerate(steps):
        node.sql(f"ALTER TABLE db.t {change}")
        rows = [convert(row) for row in rows]
        key = "id" if "id" in rows[0] else "order_id"
        new = [rows[0] | values | {key: id} for id in (5, 10 + step)]
        write(node, new)
        rows = [row for row in rows if not keyed or row[key] != 5] + new
        filters = [{key: 1}, {key: 5}, *({name: row[name]} for name in values for row in (rows[1], new[0]))]
        check(javas, node, rows, filters)
    check_and_compact(javas, node, rows, [{name: value} for row in (rows[1], rows[-1]) for name, value in row.items()])


@pytest.mark.parametrize("partitions", [[{}], [{"p": "a"}, {"p": "b"}]], ids=["whole", "partitioned"])
def test_dynamic_buckets_grow_to_their_limit_and_keys_are_found(javas, node, partitions):
    names = "".join(partitions[0])
    columns = f"id BIGINT, v INT, {'p STRING, ' * bool(names)}PRIMARY KEY (id{', p' * bool(names)}) NOT ENFORCED"
    create(node, columns, names, {"dynamic-bucket.target-row-num": 50, "dynamic-bucket.max-buckets": 6})
    model, draw, counts = {}, random.Random(1), []
    for size in (30, 130, 600):
        for partition in partitions:
            churn(node, model, range(size), draw, **partition)
        filters = [{"id": id} | partition for id in range(0, size, size // 10) for partition in partitions]
        check(javas, node, list(model.values()), [*filters, {"id": 7}, {"id": -1}])
        counts.append(len(set(javas[0].read(node, partitions[0])["buckets"])))
    assert counts[0] < counts[1] < counts[2] <= 6
    check_and_compact(javas, node, list(model.values()), filters)


@pytest.mark.parametrize("partitions", [[{}], [{"p": "busy"}, {"p": "idle"}]], ids=["whole", "partitioned"])
def test_keys_are_found_after_each_rescale(javas, node, partitions):
    names = "".join(partitions[0])
    columns = f"id BIGINT, v INT, {'p STRING, ' * bool(names)}PRIMARY KEY (id{', p' * bool(names)}) NOT ENFORCED"
    create(node, columns, names, {"bucket": 2})
    model, draw = {}, random.Random(2)
    for partition in partitions:
        churn(node, model, range(100), draw, **partition)
    filters = [{"id": id} | partition for id in range(0, 120, 7) for partition in partitions]
    for buckets in (4, 7):
        node.sql(f"CALL sys.rescale('db.t', {buckets})")
        churn(node, model, draw.sample(range(120), 60), draw, **partitions[0])
        check(javas, node, list(model.values()), [*filters, {"id": 3}])
        for java in javas:
            assert len(set(java.read(node, partitions[0])["buckets"])) == buckets
            assert len(set(java.read(node, partitions[0] | {"id": 50})["buckets"])) <= 1
    check_and_compact(javas, node, list(model.values()), filters)


def by_key(changes):
    """Each key's changes in order, which is the only order that a changelog promises."""
    histories = defaultdict(list)
    for change in changes:
        histories[change["p"], change["id"]].append((change["_op"], change["v"]))
    return histories


def as_inserts(rows):
    """Paimon gives a snapshot's row the kind of its last change."""
    assert {row["_op"] for row in rows} <= {"+I", "+U"}
    return [row | {"_op": "+I"} for row in rows]


SUMS = {"merge-engine": "aggregation", "fields.v.aggregate-function": "sum"}
PARTIAL = {"merge-engine": "partial-update", "partial-update.remove-record-on-delete": "true"}


@pytest.mark.parametrize(
    ("partitions", "options"),
    [
        ("", {"changelog-producer": "input", "bucket": 2}),
        ("p", {"changelog-producer": "lookup", "bucket": 2} | SUMS),
        ("p", {"changelog-producer": "full-compaction", "dynamic-bucket.target-row-num": 20} | PARTIAL),
        ("", {"changelog-producer": "lookup", "bucket": 2, "merge-engine": "first-row", "ignore-delete": "true"}),
    ],
    ids=["deduplicate", "aggregation", "partial-update", "first-row"],
)
def test_a_stream_reader_follows_the_changelog(javas, node, partitions, options):
    create(node, "p STRING, id BIGINT, v INT, PRIMARY KEY (p, id) NOT ENFORCED", partitions, options)
    # The lake table is made in the background, and this waits for it.
    node.sql("CALL sys.tier('db.t')")
    draw, key = random.Random(3), ["p", "id"]
    from_the_start = {"scan.mode": "from-snapshot", "scan.snapshot-id": "1"}
    early = {java: java.read(node, options=from_the_start, follow="early")["rows"] for java in javas}
    late = {}
    for step in range(6):
        for p in ("a", "b/c"):
            churn(node, {}, draw.choices(range(20 + 15 * step), k=60), draw, p=p)
        if step == 1:
            # This one starts from the table's rows, and goes on with their changes.
            late = {java: as_inserts(java.read(node, follow="late")["rows"]) for java in javas}
        if step == 2:
            node.sql("CALL sys.compact('db.t')")
        if step == 3 and "bucket" in options:
            node.sql("CALL sys.rescale('db.t', 4)")
        for name, followers in (("early", early), ("late", late)):
            for java, changes in followers.items():
                changes += java.ask(poll=name)["rows"]
    logged = node.sql('SELECT * FROM db."t$changelog" ORDER BY _bucket, _offset')
    rows = node.sql("SELECT * FROM db.t")
    assert rows
    for java in javas:
        assert by_key(early[java]) == by_key(logged)
        assert_rows(replayed(late[java], key), rows)
    check(javas, node, rows, [{"p": "a", "id": 3}])
