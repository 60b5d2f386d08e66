"""The main job: draw, compile, run, check and time a graph, and show the card."""
