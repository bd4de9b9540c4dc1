"""The work of replay: from the Delta table, or from Kafka, to a standby."""
