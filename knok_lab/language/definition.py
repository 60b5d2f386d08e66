"""What a graph is before it meets a target: a signature, and IR for each set of sizes."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from knok_lab.ir.errors import (
    ArgumentError,
    SourceError,
)
from knok_lab.ir.nodes import Function, hoist_captured, unflatten
from knok_lab.ir.types import Annotation
from knok_lab.language.operands import capture, constant
from knok_lab.language.signature import Parameter, Signature, Sizes
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import current, spelling


class Definition:
    """A signature and its specializations, each made when first needed."""

    def __init__(
        self,
        signature: Signature,
        make: Callable[[Sizes], Function],
        freeze: Callable[[], None] = lambda: None,
    ) -> None:
        self.signature = signature
        self._make, self._freeze = make, freeze
        self._seconds: dict[Function, float] = {}
        self._functions: dict[tuple[int, ...], Function] = {}
        self._lock = threading.RLock()
        self._is_making = False

    def __deepcopy__(self, _: object) -> Self:
        return self

    def function(self, sizes: Mapping[str, int]) -> Function:
        self.signature.require_sizes(sizes)
        key = tuple(sizes[name] for name in self.signature.dimensions)
        with self._lock:
            if self._is_making:
                raise SourceError(
                    f"{self.signature.name} calls itself",
                    "A graph has a fixed size, so it cannot recurse. Use a loop.",
                )
            if key not in self._functions:
                self._is_making = True
                try:
                    start = time.perf_counter()
                    self._functions[key] = self._make(dict(sizes))
                    self._seconds[self._functions[key]] = time.perf_counter() - start
                finally:
                    self._is_making = False
            return self._functions[key]

    def seconds(self, sizes: Mapping[str, int]) -> float:
        """How long the trace took."""
        return self._seconds[self.function(sizes)]

    def settle(self) -> None:
        """Fix what the graph reads from its surroundings. With fixed sizes, tracing does that."""
        if self.signature.dimensions:
            self._freeze()
        else:
            self.function({})

    def specialized(self, fixed: Sizes) -> "Definition":
        def narrow(parameter: Parameter) -> Parameter:
            shape = tuple(fixed.get(str(size), size) for size in parameter.annotation.shape)
            return replace(parameter, annotation=Annotation(parameter.annotation.dtype, shape))

        signature = Signature(self.signature.name, tuple(map(narrow, self.signature.parameters)))
        return Definition(signature, lambda sizes: self.function(fixed | sizes))

    def transformed(self, transform: Callable[[Function], Function]) -> "Definition":
        return Definition(self.signature, lambda sizes: transform(self.function(sizes)))

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A call from inside another graph."""
        trace = current()
        if trace.origin is not None:
            return self._emit_call(*args, **kwargs)
        return trace.as_user_op(self.signature.name, self._emit_call, args, kwargs)

    def _emit_call(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = current()
        operands, sizes = self.signature.fit(self.signature.order(args, kwargs), _as_operand)
        body, weights = hoist_captured(self.function(sizes))
        for node in weights:
            operands += trace.emit(node.op, (), node.attributes, (node.type,))
            operands[-1].value.name = node.result.name
        attributes = {"name": self.signature.name, "body": body}
        results = trace.emit("call", operands, attributes, [value.type for value in body.results])
        return unflatten(body.layout, results)


def _as_operand(parameter: Parameter, argument: Any, sizes: Sizes) -> Tensor:
    dtype = parameter.annotation.dtype
    if not isinstance(argument, Tensor):
        array = parameter.accept(argument, sizes)
        if np.isscalar(argument):
            return constant(array.item(), dtype)
        return capture(array, dtype, spelling(argument) or parameter.name)
    parameter.require_shape(argument.shape, str(argument.type), sizes)
    if argument.dtype is not dtype:
        raise ArgumentError(
            f"{parameter.name} must be {parameter.annotation}, but got {argument.type}",
            f"Convert it with astype({dtype}).",
        )
    return argument
