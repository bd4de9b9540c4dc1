"""The client of the plugin's control port."""
