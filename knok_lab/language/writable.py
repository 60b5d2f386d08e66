"""`Out` and `InOut` parameters while a graph is traced, and what a call may write to."""

import dis
import itertools
from collections.abc import Collection
from types import CodeType
from typing import Any

import numpy as np

from knok_lab.ir.errors import ArgumentError, SourceError
from knok_lab.ir.nodes import Node, Value
from knok_lab.ir.source import Source
from knok_lab.ir.types import Array, TensorType
from knok_lab.language.operands import constant
from knok_lab.language.ops.indexing import index, index_set
from knok_lab.language.public_ops import as_user_op
from knok_lab.language.signature import Parameter
from knok_lab.language.sites import span_of, stored_names
from knok_lab.language.tensor import OPS, Tensor
from knok_lab.language.tracer import current
from knok_lab.language.user_code import holds_tensor


class Writable(Tensor):
    """Reads as the value last written. Each write adds nodes that make the next value."""

    __slots__ = ("_latest", "_parameter", "_type", "_unwritten")
    is_written = True

    def __init__(self, start: Tensor, parameter: Parameter) -> None:
        self._latest, self._parameter, self._type = start, parameter, start.type
        # True for all elements, False for none, or a mask
        self._unwritten: Array | bool = parameter.annotation.mode == "Out"
        self.depth, self.base, self.last_read = 0, None, 0

    @property
    def name(self) -> str:
        return self._parameter.name

    def _read(self) -> Tensor:
        if self._unwritten is not False:
            name = self._parameter.name
            raise SourceError(
                f"{name} is read before it is written",
                f"An Out starts with no values. Write all of {name} first, or declare it InOut.",
            )
        return self._latest

    @property
    def value(self) -> Value:  # type: ignore[override]
        return self._read().value

    @property
    def node(self) -> Node | None:  # type: ignore[override]
        return self._read().node

    @property
    def operands(self) -> tuple[Tensor, ...]:  # type: ignore[override]
        return self._read().operands

    @property
    def type(self) -> TensorType:
        return self._type

    def __getitem__(self, key: Any) -> Tensor:
        mask = self._unwritten
        is_ready = isinstance(mask, np.ndarray) and not holds_tensor([key]) and not mask[key].any()
        part = index(self._latest if is_ready else self, key)
        part.base = self
        return part

    def __setitem__(self, key: Any, values: Any) -> None:
        _require_own_body(self, self._parameter.name)
        mask = self._unwritten
        start = self._read() if holds_tensor([key]) else self._latest
        if mask is True:
            start = as_user_op("write", constant, (False, self.dtype, self.shape), {})
        updated = index_set(start, key, values)
        self.set(updated)
        if type(values) is Tensor:
            current().user.updates.forget(values)
        if mask is not False and key is not ...:
            left = mask if isinstance(mask, np.ndarray) else np.ones(self.shape, bool)
            left[key] = False
            self._unwritten = left if left.any() else False

    def _updated(self, op: str, other: Any) -> Writable:
        self[...] = OPS[op](self, other)
        return self

    def set(self, new: Tensor) -> None:
        self._latest, self._unwritten = new, False
        new.value.name = new.value.name or self._parameter.name

    def final(self) -> Tensor:
        if self._unwritten is not False:
            name, span = self._parameter.name, self._parameter.span
            raise SourceError(
                f"{name} is {'never' if self._unwritten is True else 'only partly'} written",
                f"Write all of it, as in {name}[...] = x + 1, or declare it InOut.",
                [span] if span else [],
            )
        return self._latest

    def __repr__(self) -> str:
        return f"<tensor {self._parameter}>"


def _require_own_body(target: Tensor, name: str) -> None:
    if target.depth != current().user.depth:
        raise SourceError(
            f"{name} cannot be written from inside a loop body or a branch",
            "Return the new value from the body, and write it afterwards.",
        )


def require_writable(argument: Any, parameter: Parameter) -> None:
    if not isinstance(argument, Tensor) or argument.depth is None:
        raise ArgumentError(
            f"{parameter} is written, but its argument is an input, an array or a view",
            "Pass an Out or InOut parameter, or a tensor made here, such as zeros(4) or x.copy().",
        )
    _require_own_body(argument, f"the argument for {parameter.name}")


def overwrite(target: Tensor, new: Tensor) -> None:
    if isinstance(target, Writable):
        target.set(new)
    else:
        new.value.name = target.value.name
        target.value, target.node, target.operands = new.value, new.node, new.operands


def refuse_rebinding(code: CodeType, names: Collection[str], source: Source) -> None:
    """`y = e` would leave the parameter as it was, and the caller would never know."""
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for before, step in itertools.pairwise(steps if names else ()):
        if before.opname == "BINARY_OP" and before.argrepr.endswith("="):
            continue
        for name in stored_names(step):
            if name in names:
                raise SourceError(
                    f"this rebinds {name} and does not write to it",
                    f"Write {name}[...] = ... or {name} += ..., or use another name.",
                    [span_of(step, code, source)],
                )
