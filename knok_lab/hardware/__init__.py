"""Asks this machine what processor and what GPUs it has."""
