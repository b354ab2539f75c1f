"""`lough consume --group`, as scripts use it, and `lough consume` on a table that is altered."""

import json
import signal
import time

import pytest
from test_examples import example

CONSUME = ["consume", "db.t", "--group", "g"]
SIGNALS = [signal.SIGINT, signal.SIGTERM]


@pytest.fixture
def spawn(node):
    processes = []

    def spawn(*arguments):
        processes.append(node.spawn(*arguments))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.wait()


def create(node, key=""):
    node.sql(f"CREATE DATABASE db; CREATE TABLE db.t (n BIGINT{key}) WITH ('bucket' = '4', 'bucket-key' = 'n')")


def write(node, numbers):
    node.run("produce", "db.t", input="".join(f'{{"n": {n}}}\n' for n in numbers))


def rest(node, *options):
    return sorted(row["n"] for row in node.rows(*CONSUME, "--until-end", *options))


def numbers(text):
    """The last line may have been cut short."""
    return [json.loads(line)["n"] for line in text.split("\n")[:-1]]


def consumers(node):
    return node.sql('SELECT * FROM db."t$consumers" ORDER BY bucket')


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_group_gets_the_rows_and_then_resumes_also_after_a_kill(node):
    create(node, ", PRIMARY KEY (n) NOT ENFORCED")
    write(node, range(100))
    assert rest(node) == list(range(100))
    write(node, range(100, 150))
    node.kill_and_restart()
    assert sum(row["lag"] for row in consumers(node)) == 50
    assert rest(node, "--from", "latest", "--where", "n >= 120") == list(range(120, 150))
    assert rest(node) == []
    assert {(row["consumer_id"], row["lag"], row["state"]) for row in consumers(node)} == {("g", 0, "idle")}


@pytest.mark.parametrize("how", SIGNALS)
def test_a_signal_commits_exactly_what_was_printed(node, spawn, how):
    create(node)
    write(node, range(200_000))
    member = spawn(*CONSUME, "--format", "jsonl")
    first = member.stdout.readline()
    member.send_signal(how)
    printed = numbers(first + member.stdout.read())
    assert (member.wait(timeout=60), member.stderr.read()) == (0, "")
    assert len(printed) < 200_000
    assert sorted(printed + rest(node)) == list(range(200_000))


def test_a_closed_pipe_commits_no_row_that_it_did_not_take(node, spawn):
    create(node)
    member = spawn(*CONSUME, "--format", "jsonl")
    write(node, [0])
    assert numbers(member.stdout.readline()) == [0]
    member.stdout.close()
    write(node, [1])
    assert (member.wait(timeout=60), member.stderr.read()) == (0, "")
    assert rest(node) == [1]


def test_a_signal_ends_a_member_whose_reader_has_stalled(node, spawn):
    create(node)
    write(node, range(200_000))
    member = spawn(*CONSUME, "--format", "jsonl")
    first = member.stdout.readline()
    member.terminate()
    assert member.wait(timeout=60) == 0
    assert set(numbers(first + member.stdout.read()) + rest(node)) == set(range(200_000))


def test_a_member_that_is_killed_in_a_snapshot_loses_the_group_no_row(node, spawn):
    create(node, ", PRIMARY KEY (n) NOT ENFORCED")
    write(node, range(50_000))
    member = spawn(*CONSUME, "--format", "jsonl")
    assert member.stdout.readline()
    member.kill()
    assert rest(node) == list(range(50_000))


def test_members_share_a_table_and_go_on_after_the_node_is_killed(node, spawn):
    create(node)
    members = [spawn(*CONSUME, "--format", "jsonl") for _ in range(2)]

    def is_shared_and_read():
        rows = consumers(node)
        owners = [row["member"] for row in rows if row["member"] and row["lag"] == 0]
        return [owners.count(owner) for owner in set(owners)] == [2, 2]

    for start in (0, 100):
        eventually(is_shared_and_read)
        write(node, range(start, start + 100))
        eventually(is_shared_and_read)
        node.kill_and_restart()
    eventually(is_shared_and_read)
    for member in members:
        member.terminate()
    shares = [numbers(member.communicate(timeout=60)[0]) for member in members]
    assert all(shares) and sorted(shares[0] + shares[1]) == list(range(200))


def test_an_expired_group_is_told_how_to_go_on(node):
    create(node)
    write(node, range(10))
    assert rest(node) == list(range(10))
    node.sql("ALTER TABLE db.t SET ('consumer.expiration-time' = '1s')")
    eventually(lambda: consumers(node)[0]["state"] == "expired")
    node.sql("ALTER TABLE db.t RESET ('consumer.expiration-time')")
    node.kill_and_restart()
    message = node.fails(*CONSUME)
    assert "has expired" in message
    node.sql(message[message.index("CALL sys.reset_consumer") :])
    assert rest(node) == list(range(10))


@pytest.mark.parametrize("group", [[], ["--group", "g"]])
def test_consume_follows_the_schema_unless_it_prints_csv(node, spawn, group):
    create(node)
    write(node, [1])
    jsonl, csv, table = (
        spawn("consume", "db.t", "--format", form, *group[:1], *[name + form for name in group[1:]])
        for form in ("jsonl", "csv", "table")
    )
    assert numbers(jsonl.stdout.readline()) == [1]
    assert [csv.stdout.readline().split(",")[-1] for _ in range(2)] == ["n\n", "1\n"]
    assert next(line for line in table.stdout if line.startswith("+I")).endswith("1\n")

    node.sql("ALTER TABLE db.t ADD COLUMN city STRING; INSERT INTO db.t VALUES (2, 'Cork')")
    assert json.loads(jsonl.stdout.readline())["city"] == "Cork"
    assert csv.stdout.readline().split(",")[3:] == ["2\n"]
    assert next(line for line in table.stdout if line.startswith("_op")).endswith("city\n")
    assert next(line for line in table.stdout if line.startswith("+I")).endswith("Cork\n")


def test_the_example_shares_a_table_and_resumes(node):
    example("produce", node.folder / "client.toml")
    *changes, summary = example("group", node.folder / "client.toml").splitlines()
    assert (len(changes), summary) == (6, "the group example is idle with a lag of 0")
    assert example("group", node.folder / "client.toml").splitlines() == [summary]
