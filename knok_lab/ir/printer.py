"""The IR as text, for people and for cache keys."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from knok_lab.ir.nodes import Function, Node, Value

# The result's type already says these, and a captured array's values are never printed.
_IMPLIED = {"type", "shape", "dtype", "data", "name", "flops"}

_digests: WeakKeyDictionary[Function, str] = WeakKeyDictionary()


class UniqueNames:
    """Hands out `x`, then `x.1`, `x.2`: a variable may be assigned many times."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def take(self, name: str) -> str:
        count = self._uses[name]
        self._uses[name] += 1
        return f"{name}.{count}" if count else name


def value_labels(function: Function, *, named: bool = True) -> dict[Value, str]:
    """What the printed IR calls each value."""
    names = UniqueNames()
    labels = {}
    unnamed = 0
    for value in (*function.parameters, *(v for node in function.nodes for v in node.results)):
        if named and value.name:
            labels[value] = names.take(value.name)
        else:
            labels[value] = f"%{unnamed}"
            unnamed += 1
    return labels


def shown_attributes(node: Node) -> dict[str, Any]:
    """Without the bodies, and without what the node's name and type already say."""
    settings = node.attributes.items()
    shown = {k: v for k, v in settings if k not in _IMPLIED and not isinstance(v, Function)}
    return {key: value for key, value in shown.items() if (key, value) != ("inline", True)}


def _lines(function: Function, named: bool, name_of: Callable[[Function], str]) -> list[str]:
    labels = value_labels(function, named=named)

    def declare(values: tuple[Value, ...]) -> str:
        return ", ".join(f"{labels[value]}: {value.type}" for value in values)

    def statement(node: Node) -> str:
        bodies = {k: name_of(v) for k, v in node.attributes.items() if isinstance(v, Function)}
        head = f"call {bodies.pop('body')}" if node.op == "call" else node.op
        arguments = [labels[value] for value in node.operands]
        arguments += [f"{key}={name}" for key, name in bodies.items()]
        arguments += [f"{key}={value!r}" for key, value in shown_attributes(node).items()]
        return f"  {declare(node.results)} = {head}({', '.join(arguments)})"

    returned = function.results[: len(function.results) - len(function.writes)]
    return [
        f"({declare(function.parameters)}):",
        *map(statement, function.nodes),
        *(f"  {labels[old]}[...] = {labels[new]}" for old, new in function.written.items()),
        f"  return {', '.join(labels[value] for value in returned)}".rstrip(),
    ]


def digest(function: Function) -> str:
    """Equal for functions that compute the same way, whatever their names and captured values."""
    if function not in _digests:
        text = "\n".join(_lines(function, False, digest)) + function.mlir
        _digests[function] = hashlib.sha256(text.encode()).hexdigest()
    return _digests[function]


def format_head(function: Function, most_nodes: int = 40) -> str:
    """The start of the function alone, without the bodies that it uses."""
    start = replace(function, nodes=function.nodes[:most_nodes], results=(), writes=())
    left_out = len(function.nodes) - most_nodes
    lines = _lines(start if left_out > 0 else function, True, lambda body: body.name)[1:]
    if left_out > 0:
        lines[-1] = f"… {left_out:,} more nodes"
    return "\n".join(line.strip() for line in lines)


def listing(function: Function) -> list[tuple[str, list[Node]]]:
    """The lines of the function and of each distinct body that it uses, each with its nodes."""
    names = UniqueNames()
    titles: dict[tuple[str, str], str] = {}
    alike = {names.take(function.name): {function: None}}
    queue = [(function.name, function)]

    def name_of(body: Function) -> str:
        key = body.name, digest(body)
        if key not in titles:
            titles[key] = names.take(body.name)
            queue.append((titles[key], body))
        alike.setdefault(titles[key], {})[body] = None
        return titles[key]

    parts = [(title, _lines(body, True, name_of)) for title, body in queue]
    rows: list[tuple[str, list[Node]]] = []
    for title, (head, *lines) in parts:
        nodes = map(list, zip(*(body.nodes for body in alike[title]), strict=True))
        rows += [("", []), (f"graph {title}{head}", [])]
        rows += [(line, next(nodes, [])) for line in lines]
    return rows[1:]


def format_function(function: Function) -> str:
    return "\n".join(line for line, _ in listing(function))
