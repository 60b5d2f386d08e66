"""DOT, SVG, HTML and text, from plain data."""
