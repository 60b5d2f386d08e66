"""Checks, inputs and timings, as plain data."""
