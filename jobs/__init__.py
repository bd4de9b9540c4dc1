"""The stages of the pipeline. Capture, compact, replay, maintain and audit each run as a script."""
