"""MLIR that others wrote: reading it, and giving it the safeguards of a traced graph."""
