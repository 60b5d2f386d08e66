"""Turns what users write into Graphs."""
