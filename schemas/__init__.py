"""What the data is, and the pure rules that every reader of it shares."""
