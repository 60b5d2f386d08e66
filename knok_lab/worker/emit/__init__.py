"""From a plan to MLIR modules."""
