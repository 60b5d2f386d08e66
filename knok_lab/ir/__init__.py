"""Types, source positions, errors, and the graph itself."""
