"""The `mqtwin` command: its subcommands, prompts and screens."""
