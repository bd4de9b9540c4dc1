"""The `mqtwin` command: its verbs, prompts and screens."""
