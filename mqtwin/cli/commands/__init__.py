"""The verbs of the command line: their flags, prompts and output.

Each imports its operation when it runs, as Spark and DuckDB are slow to load.
"""
