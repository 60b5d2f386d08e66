"""Writes DOT. Users' text goes only into labels, and only through `_text`."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_FONT = "Helvetica,Arial,sans-serif"
_LONGEST_LINE = 44
_FINE_LAYOUT_BOXES = 250
_MOST_CROSSED_ROWS = 150
_FIRST_ECHO = 1_000_000  # past any other id
# fill and outline, from the Okabe-Ito palette, which colour-blind readers can tell apart
_COLOURS = {
    "input": ("#e1f0fa", "#0072b2"),
    "weight": ("#f1f1f1", "#8c8c8c"),
    "echo": ("#ffffff", "#d5dae0"),
    "op": ("#ffffff", "#8a94a0"),
    "call": ("#fdf1dc", "#d08c00"),
    "repeat": ("#fdf1dc", "#d08c00"),
    "backward": ("#f9e8f1", "#b85c90"),
    "output": ("#dff4ec", "#009e73"),
}


@dataclass(frozen=True)
class Box:
    id: int
    kind: str
    title: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Cluster:
    title: str
    items: Sequence[Box | Cluster]
    id: int = 0  # from the same series as the boxes', if it can be folded


Edge = tuple[int, int]


def _text(text: str) -> str:
    text = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
    text = text if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 1] + "…"
    # Graphviz expands \N and \G even in HTML labels, and mistakes a lone ] for the end.
    return html.escape(text).replace("\\", "\\\\").replace("]", "&#93;") or " "


def _box(box: Box) -> str:
    fill, outline = _COLOURS[box.kind]
    rows = [f"<b>{_text(box.title)}</b>"]
    rows += [f'<font point-size="11" color="#55606b">{_text(line)}</font>' for line in box.details]
    table = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    return (
        f'{box.id} [id="box-{box.id}" class="{box.kind}" fillcolor="{fill}" color="{outline}" '
        f"{'peripheries=2 ' if box.kind == 'repeat' else ''}"
        f'label=<<table border="0" cellspacing="0" cellpadding="0">{table}</table>>]'
    )


def _statements(items: Iterable[Box | Cluster], path: str) -> Iterable[str]:
    for number, item in enumerate(items):
        if isinstance(item, Box):
            yield _box(item)
        else:
            yield f"subgraph cluster{path}_{number} {{ label=<{_text(item.title)}>"
            yield f'id="box-{item.id}" class="{"opened" if item.id else "region"}"'
            yield from _statements(item.items, f"{path}_{number}")
            yield "}"


def _boxes(items: Iterable[Box | Cluster]) -> Iterable[Box]:
    for item in items:
        yield from [item] if isinstance(item, Box) else _boxes(item.items)


def _with_echoes(
    items: Sequence[Box | Cluster], edges: Sequence[Edge]
) -> tuple[list[Box], list[Edge]]:
    """The longest edges start from a copy of their source's title instead.

    Graphviz lays out a hidden node for every row that an edge crosses. A weight that is read in
    each of 600 steps would take it minutes.
    """
    rows: dict[int, int] = defaultdict(int)
    for source, goal in sorted(edges, key=lambda edge: edge[1]):
        rows[goal] = max(rows[goal], rows[source] + 1)
    fed = {goal for _, goal in edges}
    for source, goal in sorted(edges, key=lambda edge: -rows[edge[1]]):
        if source not in fed:  # it sinks to just above its first reader
            rows[source] = rows[goal] - 1
    titles = {box.id: box.title for box in _boxes(items)}
    echoes: list[Box] = []
    kept, crossed, first_free = list(edges), 0, _FIRST_ECHO
    for place, (source, goal) in sorted(
        enumerate(edges), key=lambda pair: rows[pair[1][1]] - rows[pair[1][0]]
    ):
        crossed += (rows_crossed := rows[goal] - rows[source] - 1)
        if crossed > _MOST_CROSSED_ROWS and rows_crossed > 1:
            echoes.append(Box(first_free + len(echoes), "echo", f"↑ {titles[source]}"))
            kept[place] = echoes[-1].id, goal
    return echoes, kept


def write_dot(items: Sequence[Box | Cluster], edges: Sequence[Edge]) -> str:
    returning = [edge for edge in edges if edge[0] >= edge[1]]  # a loop's carries
    echoes, edges = _with_echoes(items, [edge for edge in edges if edge[0] < edge[1]])
    statements = list(_statements([*items, *echoes], ""))
    hurry = "splines=line nslimit=1 nslimit1=1 mclimit=0.2"
    return "\n".join(
        [
            "digraph knok {",
            f'graph [bgcolor=transparent pad=0.1 nodesep=0.25 ranksep=0.26 fontname="{_FONT}" '
            'fontsize=11 fontcolor="#55606b" labeljust=l style=rounded color="#b6bec7" '
            f"{hurry if len(statements) > _FINE_LAYOUT_BOXES else ''}]",
            f'node [shape=box style="rounded,filled" fontname="{_FONT}" fontsize=12.5 '
            'fontcolor="#1c2733" margin="0.13,0.05" height=0.3]',
            'edge [color="#8a94a0" arrowsize=0.6]',
            *statements,
            *(f"{source} -> {goal}" for source, goal in edges),
            *(f"{goal} -> {source} [dir=back style=dashed]" for source, goal in returning),
            "}",
        ]
    )
