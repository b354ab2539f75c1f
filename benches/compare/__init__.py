"""Measures Lough beside Apache Kafka, pypaimon-rust and Redis, on one machine and in one run."""
