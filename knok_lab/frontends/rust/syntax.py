"""A Rust file's items, by name."""

from collections import defaultdict
from collections.abc import Iterator

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

from knok_lab.ir.errors import SourceError
from knok_lab.ir.source import Source, Span

_ITEMS = ("function_item", "const_item", "static_item", "type_item")
_NOISE = ("line_comment", "block_comment")
_METHODS = ("impl_item", "trait_item")


def text_of(node: Node) -> str:
    return (node.text or b"").decode()


def name_of(node: Node) -> str:
    """The last segment of a name or a path, without the `r#` of a raw identifier."""
    return text_of(node.child_by_field_name("name") or node).removeprefix("r#")


def parts(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type not in _NOISE] if node else []


def field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child is not None, f"the grammar gives each {node.type} a {name}"
    return child


def graph_attribute(item: Node) -> Node | None:
    """`knok::graph(...)` or `knok_build::graph(...)` above a function."""
    before = item.prev_named_sibling
    while before is not None and before.type in ("attribute_item", *_NOISE):
        for attribute in parts(before) if before.type == "attribute_item" else ():
            if name_of(parts(attribute)[0]) == "graph":
                return attribute
        before = before.prev_named_sibling
    return None


def _descendants(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += [] if node.type in _METHODS and not node.has_error else node.children[::-1]


class RustFile:
    def __init__(self, source: Source) -> None:
        self.source = source
        root = Parser(Language(tree_sitter_rust.language())).parse(source.text.encode()).root_node
        self.items: dict[str, list[Node]] = defaultdict(list)
        self.graphs: list[Node] = []
        for node in _descendants(root):
            if node.is_error or node.is_missing:
                what = f"expected {node.type}" if node.is_missing else "this is not valid Rust"
                raise self.refusal(node, f"syntax error: {what}", "Is the text whole?")
            if node.type in _ITEMS:
                self.items[name_of(node)].append(node)
                if graph_attribute(node):
                    self.graphs.append(node)

    def span(self, node: Node) -> Span:
        start, end = node.start_point, node.end_point
        return Span(self.source, start.row + 1, start.column, end.row + 1, end.column)

    def refusal(self, node: Node, message: str, hint: str = "") -> SourceError:
        return SourceError(message, hint, [self.span(node)])

    def unsupported(self, node: Node) -> SourceError:
        kind = node.type.replace("_", " ")
        hint = "A graph may use let, for over ranges, arithmetic, knok's ops and helper functions."
        return self.refusal(node, f"this {kind} is not supported in a graph", hint)

    def find(self, use: Node, *kinds: str) -> Node | None:
        """The item that a name or a path means. Of several, the nearest in scope."""
        found = [item for item in self.items.get(name_of(use), ()) if item.type in kinds]
        if path := use.child_by_field_name("path"):
            if text_of(path).startswith("knok"):
                return None
            modules = [(item, item.parent and item.parent.parent) for item in found]
            found = [
                item for item, module in modules if module and name_of(module) == name_of(path)
            ] or found
        scope: Node | None = use
        while len(found) > 1 and (scope := scope and scope.parent):
            found = [item for item in found if item.parent == scope] or found
        if len(found) > 1:
            raise self.refusal(use, f"{name_of(use)} is defined more than once", "Rename one.")
        return found[0] if found else None
