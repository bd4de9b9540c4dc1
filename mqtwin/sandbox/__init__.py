"""Real brokers, Kafka and the jobs, on one machine and its loopback address."""
