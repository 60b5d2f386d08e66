"""From the IR to a plan: which kernels there are, how they are tiled, and where tensors lie."""
