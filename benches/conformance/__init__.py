"""Runs the test suites of two Kafka clients against Lough and against Apache Kafka."""
