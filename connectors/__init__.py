"""One module per outside system. All input and output lives here."""
