"""The kernels of a plan as code for each of a GPU's threads."""
