"""Measures Lough beside Apache Kafka, on one machine and in one run."""
