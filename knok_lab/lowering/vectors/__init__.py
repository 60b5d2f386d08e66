"""Our own vector code for CPU kernels that reduce, in place of IREE's tiling."""
