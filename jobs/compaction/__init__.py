"""The work of compact: from Kafka to the Delta table, in Spark."""
