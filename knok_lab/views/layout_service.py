"""What runs in the layout worker. Graphviz ignores Ctrl-C, so it gets a process of its own."""

import pygraphviz


def lay_out(dot: str) -> str:
    drawn: bytes = pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")
    return drawn[drawn.index(b"<svg") :].decode()


lay_out('digraph { a [fontname="Helvetica,Arial,sans-serif"] }')  # fonts load on first use
