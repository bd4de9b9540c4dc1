"""All input and output: one package or module for each outside system."""
