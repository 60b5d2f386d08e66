"""Targets, the compiler's worker process, and the cache."""
