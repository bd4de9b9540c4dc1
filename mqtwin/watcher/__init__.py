"""The watcher: automatic failover, and the changes of primary that are asked for through JMX."""
