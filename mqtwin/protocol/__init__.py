"""Pure decisions: what the Kafka log means, and what a change of primary does next. No I/O."""
