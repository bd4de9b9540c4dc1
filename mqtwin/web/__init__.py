"""`mqtwin serve`: read-only pages, and addresses for a load balancer."""
