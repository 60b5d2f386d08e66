"""Which of a graph's ops an edit added or changed."""

from collections import Counter
from collections.abc import Hashable

from knok_lab.analysis.ops import Ops
from knok_lab.ir.printer import shown_attributes


def _signature(ops: Ops, number: int) -> Hashable:
    """What an op does, wherever it stands. Its operands count by their names, so `a - b` differs
    from `b - a`, while an op that only reads a changed value stays the same."""
    node = ops.nodes[number]
    operands = tuple((value.name, value.type) for value in node.operands)
    return node.op, repr(shown_attributes(node)), operands, *(x.type for x in node.results)


def _line(ops: Ops, number: int) -> str:
    span = ops.nodes[number].origin.span
    return span.line_text.strip() if span else ""


def changed_ops(before: Ops, after: Ops) -> list[int]:
    """Those of `after`. Of several that do the same, the new ones are those on new lines."""
    old, new = ({n: _signature(ops, n) for n in ops.nodes} for ops in (before, after))
    added = Counter(new.values()) - Counter(old.values())
    old_places = {(signature, _line(before, n)) for n, signature in old.items()}
    changed = [n for n, x in new.items() if x in added and (x, _line(after, n)) not in old_places]
    # A Python loop that runs longer adds ops on the same lines.
    added -= Counter(new[number] for number in changed)
    for number in reversed(new):
        if added[new[number]] > 0:
            added[new[number]] -= 1
            changed.append(number)
    old_types = [value.type for value in before.function.parameters]
    parameters = enumerate(after.function.parameters)
    return [n for n, value in parameters if [value.type] != old_types[n : n + 1]] + changed
