"""DOT to SVG."""

import re
from functools import lru_cache

from knok_lab.ir.errors import KnokError
from knok_lab.process import WorkerFailure
from knok_lab.workers import layout_worker


@lru_cache(maxsize=32)
def to_svg(dot: str) -> str:
    try:
        svg: str = layout_worker.call("lay_out", dot)
    except WorkerFailure as failure:
        raise KnokError("Graphviz could not draw the graph", failure.log.strip()[-200:]) from None
    return re.sub(r"<!--.*?-->|<title>.*?</title>|\n", "", svg)
