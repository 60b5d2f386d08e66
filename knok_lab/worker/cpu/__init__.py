"""The vector loops of a plan's kernels, and their machine code."""
