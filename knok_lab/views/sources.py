"""The user's code, with the ops that each of its expressions made."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from knok_lab.analysis.ops import Ops, as_ranges
from knok_lab.ir.source import Source, Span

_LINES_AROUND = 2  # in a file, of which the rest stays out of the notebook


def _column(source: Source, line: int, offset: int) -> int:
    """From UTF-8 bytes, as Python counts, to UTF-16 units, as browsers do."""
    text = "".join(source.lines[line - 1 : line]).encode()[:offset].decode(errors="ignore")
    return len(text.encode("utf-16-le")) // 2


def _shown_lines(source: Source, spans: Sequence[Span]) -> list[int]:
    reach = len(source.lines) if source.label == "cell" else _LINES_AROUND
    near: set[int] = set()
    for first, last in {(span.line, span.end_line) for span in spans}:
        near.update(range(max(1, first - reach), min(len(source.lines), last + reach) + 1))
    written = [number for number in sorted(near) if source.lines[number - 1].strip()]
    return [number for number in sorted(near) if written and written[0] <= number <= written[-1]]


def _last_whole(ops: Ops, numbers: Sequence[int]) -> int:
    """The op that has an expression's value: a call, and not the last op inside it."""
    inside, number = set(numbers), max(numbers)
    while ops.parents.get(number) in inside:
        number = ops.parents[number]
    return number


def source_document(ops: Ops, parameters: Sequence[Span | None]) -> list[dict[str, Any]]:
    """`Source` in document.ts, for each cell or file."""
    made: dict[Span, list[int]] = defaultdict(list)
    for number, span in enumerate(parameters):
        made.update({span: [number]} if span else {})
    for number, node in ops.nodes.items():
        inside = range(number, ops.ends[number])
        is_in_composite = (parent := ops.nodes.get(ops.parents[number])) and parent.is_composite
        for span in () if is_in_composite else node.origin.path:
            made[span] += inside
    # Tracing reads a cell anew for each graph in it.
    sources: dict[tuple[str, tuple[str, ...]], list[Span]] = defaultdict(list)
    for span in made:
        sources[span.source.label, span.source.lines].append(span)
    documents = []
    for (label, lines), spans in sources.items():
        source = spans[0].source
        expressions: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for span in spans:
            start = span.line, _column(source, span.line, span.column)
            stop = span.end_line, _column(source, span.end_line, span.end_column)
            expressions[*start, *stop] += made[span]
        documents.append(
            {
                "label": label,
                "lines": [(number, lines[number - 1]) for number in _shown_lines(source, spans)],
                "spans": [
                    {"at": at, "ops": as_ranges(numbers), "op": _last_whole(ops, numbers)}
                    for at, numbers in expressions.items()
                ],
            }
        )
    return documents
