"""A group's Delta table, and the small files beside it."""
