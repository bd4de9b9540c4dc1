"""The shapes of mqtwin's data: Kafka records, the Delta table, settings and errors. No I/O."""
