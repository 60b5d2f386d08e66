"""Compiled graphs that can be saved, and run without their source or the compiler."""
