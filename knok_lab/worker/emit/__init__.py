"""From the IR, and from a plan, to MLIR modules, through the Python bindings."""
