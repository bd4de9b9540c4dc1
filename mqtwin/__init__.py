"""Cross-region disaster recovery for stock Apache ActiveMQ Classic."""
