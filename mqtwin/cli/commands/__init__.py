"""The subcommands of `mqtwin`: their flags, prompts and output.

Each subcommand imports its operation only when it runs, because Spark and DuckDB are slow to load.
"""
