"""Rewrites and gradients: IR in, IR out."""
