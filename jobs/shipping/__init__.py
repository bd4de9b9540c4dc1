"""The work of capture: from a primary's outbox to Kafka."""
