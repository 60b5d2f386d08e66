"""Reads IREE's stages and listings into plain data."""
