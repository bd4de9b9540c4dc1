"""A group's Kafka topic, and the settings that log in to Kafka."""
