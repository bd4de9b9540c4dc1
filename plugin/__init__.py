"""The Java sources of the broker plugin, which are compiled on first use."""
