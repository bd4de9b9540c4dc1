"""Setting mqtwin up: the first settings file, the plugin's files, preflight, and spark-submit."""
