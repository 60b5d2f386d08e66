"""Walks real MLIR into plain data that can be drawn."""

import re
from typing import Any

from iree.compiler import ir

from knok_lab.worker.inspect.locations import NOWHERE, Place, place_of
from knok_lab.worker.inspect.walking import inside, symbol

MOST_OPS = 400

# Their regions are scalar arithmetic, which reads better as one line than as a cluster.
_FOLDED = ("linalg.", "iree_linalg_ext.", "tensor.pad")
_LEFT_OUT = (
    *("arith.constant", "tensor.empty", "vm.const", "llvm.mlir.constant", "util.assume"),
    *(
        "iree_tensor_ext.dispatch.workgroup_count",
        "flow.return",
        "hal.return",
        "iree_codegen.yield",
    ),
)
_LONG_DIALECT = re.compile(r"!?iree_\w+\.")


def _title(op: Any) -> str:
    return _LONG_DIALECT.sub("", op.name) + (f" @{symbol(op)}" if symbol(op) else "")


class _Walker:
    def __init__(self) -> None:
        self.edges: list[tuple[int, int]] = []
        self.sources: dict[Any, int] = {}
        self.count = 0
        self.omitted = 0

    def _box(
        self, kind: str, lines: list[str], places: list[Place], values: Any, operands: Any = ()
    ) -> list[Any]:
        if self.count >= MOST_OPS:
            self.omitted += 1
            return []
        self.count += 1
        known = dict.fromkeys(self.sources[value] for value in operands if value in self.sources)
        self.edges += [(source, self.count) for source in known]
        self.sources.update(dict.fromkeys(values, self.count))
        types = [_LONG_DIALECT.sub("", str(value.type)) for value in values][:2]
        return [{"id": self.count, "kind": kind, "lines": lines + types, "places": places}]

    def contents(self, op: Any, place: Place) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        for block in (block for region in op.regions for block in region.blocks):
            for number, argument in enumerate(block.arguments):
                if op.name == "flow.dispatch.workgroups":  # its arguments are its operands
                    outer = list(op.operands)[op.attributes["operandSegmentSizes"][0] :]
                    known = (self.sources[x] for x in outer[number:][:1] if x in self.sources)
                    self.sources.update((argument, source) for source in known)
                elif any(True for _ in argument.uses):
                    items += self._box("input", [f"argument {number}"], [], [argument])
            for child in block.operations:
                items += self._item(child.operation, place_of(child.operation, place))
        return items

    def _item(self, op: Any, place: Place) -> list[dict[str, Any]]:
        if op.name.startswith(_LEFT_OUT):
            return []
        has_values = len(op.results) or len(op.operands)
        if op.name.startswith(_FOLDED) or not len(op.regions):
            steps = list(inside(op))[:-1] if op.name == "linalg.generic" else []
            steps = [step for step in steps if step.name != "arith.constant"]
            names = dict.fromkeys(step.name.split(".")[-1] for step in steps)
            lines = [_title(op), *([" ".join(list(names)[:5])] if names else [])]
            places = [place, *(place_of(step, place) for step in steps)]
            kind = "output" if op.name.endswith("return") else "op"
            return self._box(kind, lines, places, op.results, op.operands) if has_values else []
        items = self.contents(op, place)
        if has_values:
            last = [self.count] if items else []
            is_dispatch = op.name == "flow.dispatch.workgroups"
            items += self._box(
                "call", [op.name], [place], op.results, () if is_dispatch else op.operands
            )
            self.edges += [(box, self.count) for box in last if box < self.count]
        return [{"title": _title(op), "items": items}] if items else []


def dataflow(module: ir.Operation) -> dict[str, Any]:
    """Boxes (one per op, nested in a cluster per region) and the edges between their ids."""
    walker = _Walker()
    items = walker.contents(module, NOWHERE)
    return {"items": items, "edges": walker.edges, "omitted": walker.omitted}
