"""A Kafka Streams application with state, which must count exactly once whatever is killed."""

from jvm import KAFKA, Jvm, KafkaClient, receive, until

WORDS = ["lough", "neagh", "corrib", "derg", "ree", "erne", "mask", "conn", "allen", "gill"]
# The numbers of the lines that are sent together. Every line has every word.
WAVES = [range(first, first + 100) for first in range(0, 500, 100)]
LINES = WAVES[-1].stop

SETTINGS = {
    "application.id": "counter",
    "processing.guarantee": "exactly_once_v2",
    # Without a cache, every count is written, with the headers of the line that caused it.
    "statestore.cache.max.bytes": "0",
    # The application's second run takes the place of its first at once, and not after a session's time-out.
    "main.consumer.group.instance.id": "only",
    "consumer.heartbeat.interval.ms": "200",
    # Soon enough for Streams to delete records from its repartition topic between the kills.
    "repartition.purge.interval.ms": "500",
}


def line_number(record):
    return int(dict(record["headers"])["line"])


def test_counts_are_exact_through_kills_of_the_server_and_the_application(node, tmp_path):
    def start(jvm):
        return jvm.new("WordCount", client.connection | SETTINGS | {"state.dir": str(tmp_path / "state")})

    def send(wave):
        producer.send("lines", [{"key": str(n), "value": " ".join(WORDS), "headers": [["line", str(n)]]} for n in wave])

    def begin_counting(application, wave):
        """Returns with some of the wave counted, and at least half of it still to count."""
        send(wave)
        application.allow(wave.start + len(wave) // 2)
        until(f"{wave} is being counted", lambda: watcher.poll() and max(map(line_number, watcher.received())) in wave)

    with KafkaClient(node) as client:
        admin, producer = client.admin(), client.producer()
        for topic in ("lines", "counts"):
            admin.createTopic(topic, 3, {})
        watcher = client.consumer("counts", {"isolation.level": "read_uncommitted"})

        with Jvm("platform", KAFKA) as jvm:
            application = start(jvm)
            for wave in WAVES[:3]:
                begin_counting(application, wave)
                node.kill_and_restart()
            begin_counting(application, WAVES[3])

        # Having been killed, the application drops its state and restores it from the changelog.
        with Jvm("platform", KAFKA) as jvm:
            start(jvm).allow(2 * LINES)
            # Whatever a kill has duplicated is ahead of this wave, so it cannot go unread.
            send(WAVES[4])
            counted = receive(client.consumer("counts"), LINES * len(WORDS))

        for word in WORDS:
            records = [record for record in counted if record["key"] == word]
            assert sorted(map(line_number, records)) == list(range(LINES))
            assert [int(record["value"]) for record in records] == list(range(1, LINES + 1))
        assert admin.settings("counter-totals-changelog")["cleanup.policy"]["value"] == "compact"
        assert admin.partitions("counter-words-repartition") == 3
