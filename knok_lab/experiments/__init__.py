"""Measures variants of a graph: side by side, or over a grid."""
