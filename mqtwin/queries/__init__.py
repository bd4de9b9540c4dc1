"""Questions about the past, answered from the Delta table."""
