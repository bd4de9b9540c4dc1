"""The stages of the pipeline. Capture, compact and replay each run as a script."""
