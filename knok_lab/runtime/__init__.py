"""Runs compiled modules, and times them."""
