"""IR to MLIR, through the Python bindings. Only the compiler's worker process imports this."""
