"""The five jobs, each a script: capture, compact, replay, maintain and audit.

Each subpackage holds the work of one stage.
"""
