"""Walks real MLIR into plain data that can be drawn."""

from typing import Any

from iree.compiler import ir

MOST_OPS = 400

# Their regions are scalar arithmetic, which reads better as one line than as a cluster.
_FOLDED = ("linalg.", "iree_linalg_ext.", "tensor.pad")
_LEFT_OUT = ("arith.constant", "tensor.empty", "vm.const", "llvm.mlir.constant", "util.assume")


def _symbol(op: Any) -> str:
    return f" @{op.attributes['sym_name'].value}" if "sym_name" in op.attributes else ""


class _Walker:
    def __init__(self) -> None:
        self.edges: list[tuple[int, int]] = []
        self.sources: dict[Any, int] = {}
        self.count = 0
        self.omitted = 0

    def _box(self, kind: str, lines: list[str], values: Any, operands: Any = ()) -> list[Any]:
        if self.count >= MOST_OPS:
            self.omitted += 1
            return []
        self.count += 1
        known = dict.fromkeys(self.sources[value] for value in operands if value in self.sources)
        self.edges += [(source, self.count) for source in known]
        self.sources.update(dict.fromkeys(values, self.count))
        types = [str(value.type) for value in values][:2]
        return [{"id": self.count, "kind": kind, "lines": lines, "types": types}]

    def contents(self, op: Any) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        for block in (block for region in op.regions for block in region.blocks):
            for number, argument in enumerate(block.arguments):
                if any(True for _ in argument.uses):
                    items += self._box("input", [f"argument {number}"], [argument])
            for child in block.operations:
                items += self._item(child.operation)
        return items

    def _item(self, op: Any) -> list[dict[str, Any]]:
        if op.name.startswith(_LEFT_OUT):
            return []
        if op.name.startswith(_FOLDED) or not len(op.regions):
            inner = (child for region in op.regions for block in region for child in block)
            steps = [child.operation.name for child in inner] if op.name == "linalg.generic" else []
            names = dict.fromkeys(n.split(".")[-1] for n in steps[:-1] if n != "arith.constant")
            lines = [op.name + _symbol(op), *([" ".join(list(names)[:5])] if names else [])]
            if not len(op.results) and not len(op.operands):
                return []
            kind = "output" if op.name.endswith("return") else "op"
            return self._box(kind, lines, list(op.results), op.operands)
        has_values = len(op.results) or len(op.operands)
        head = self._box("call", [op.name], list(op.results), op.operands) if has_values else []
        inside = head + self.contents(op)
        return [{"title": op.name + _symbol(op), "items": inside}] if inside else []


def dataflow(module: ir.Operation) -> dict[str, Any]:
    """Boxes (one per op, nested in a cluster per region) and the edges between their ids."""
    walker = _Walker()
    items = walker.contents(module)
    return {"items": items, "edges": walker.edges, "omitted": walker.omitted}
