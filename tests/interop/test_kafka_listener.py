"""The Kafka listener's addresses, TLS and SASL."""

import signal
import subprocess

import pytest
from confluent_kafka import KafkaError, Producer


def restart(node, *flags):
    node.stop(signal.SIGKILL)
    node.start(*flags)


def outcome(node, **settings):
    """`None` if a write gets through, and otherwise the client's first error."""
    events = []
    settings = {key.replace("_", "."): value for key, value in settings.items()}
    producer = Producer({"bootstrap.servers": node.profile["kafka"], "error_cb": events.append} | settings)
    producer.produce("t", b"x", on_delivery=lambda error, _: events.append(error))
    for _ in range(600):
        producer.poll(0.1)
        if events:
            return events[0]
    raise AssertionError("the client has neither written nor failed")


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
def test_sasl_lets_in_only_the_admin_with_the_token(node, protocol):
    restart(node, "--kafka-security", protocol)
    transport = {"security_protocol": protocol} | ({"ssl_ca_location": node.profile["ca"]} if "SSL" in protocol else {})
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]:
        token, sasl = node.profile["token"], transport | {"sasl_mechanism": mechanism}
        assert outcome(node, **sasl, sasl_username="admin", sasl_password=token) is None
        for user, password in [("admin", token[:-1]), ("guest", token)]:
            assert (
                outcome(node, **sasl, sasl_username=user, sasl_password=password).code() == KafkaError._AUTHENTICATION
            )
    assert outcome(node) is not None
    assert node.sql("SELECT count(*) AS n FROM kafka.t") == [{"n": 3}]


def test_tls_takes_the_operators_certificate(node, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", *request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    restart(node, "--kafka-security", "ssl", "--kafka-certificate", certificate, "--kafka-key", key)
    assert outcome(node, security_protocol="SSL", ssl_ca_location=str(certificate)) is None
    assert outcome(node, security_protocol="SSL", ssl_ca_location=node.profile["ca"]).code() == KafkaError._SSL


def test_clients_are_told_the_advertised_address(node, tmp_path):
    port = node.profile["kafka"].rpartition(":")[2]
    (tmp_path / "lough.toml").write_text(f'[kafka]\nadvertise = "localhost:{port}"\npartitions = 3\n')
    restart(node, "--config", tmp_path / "lough.toml")
    cluster = Producer({"bootstrap.servers": f"127.0.0.1:{port}"}).list_topics("t", timeout=60)
    assert [broker.host for broker in cluster.brokers.values()] == ["localhost"]
    assert len(cluster.topics["t"].partitions) == 3


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--kafka", "0.0.0.0:0"], "--kafka-anonymous-full-access"),
        (["--kafka", "0.0.0.0:0", "--kafka-security", "SSL"], "SASL_SSL"),
        (["--kafka", "0.0.0.0:0", "--kafka-security", "SASL_SSL"], "--kafka-advertise"),
        (["--kafka-advertise", "localhost"], "HOST:PORT"),
        (["--kafka-key", "key.pem"], "--kafka-certificate"),
    ],
)
def test_a_listener_that_is_unsafe_or_unclear_is_refused(node, tmp_path, flags, remedy):
    assert remedy in node.fails("serve", "--data-dir", tmp_path / "other", "--any-port", *flags)
