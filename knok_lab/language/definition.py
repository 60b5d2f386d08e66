"""What a graph is before it meets a target: a signature, and IR for each set of sizes."""

import copy
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Self

import numpy as np

from knok_lab.ir.errors import ArgumentError, KnokError, SourceError
from knok_lab.ir.nodes import Function, hoist_captured, unflatten
from knok_lab.ir.stages import StageText
from knok_lab.language.bodies import TRACED, Body, WrittenBody
from knok_lab.language.operands import capture, constant, tensor
from knok_lab.language.public_ops import as_user_op, spelling
from knok_lab.language.signature import Parameter, Signature, Sizes
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import current
from knok_lab.language.writable import overwrite, require_writable
from knok_lab.locks import new_lock

_being_traced: ContextVar[tuple[Definition, ...]] = ContextVar("being_traced", default=())


class Definition:
    """A signature and its specializations, each made when first needed."""

    def __init__(
        self,
        signature: Signature,
        make: Callable[[Sizes], Function],
        freeze: Callable[[], None] = lambda: None,
        *,
        inline: bool = True,
        body: Body = TRACED,
    ) -> None:
        self.signature, self.inline, self.body = signature, inline, body
        self._make, self._freeze = make, freeze
        self._seconds: dict[Function, float] = {}
        self._functions: dict[tuple[int, ...], Function] = {}
        self._lock = new_lock()

    def __deepcopy__(self, _: object) -> Self:
        return self

    def function(self, sizes: Mapping[str, int]) -> Function:
        self.signature.require_sizes(sizes)
        key = tuple(sizes[name] for name in self.signature.dimensions)
        with self._lock:
            if self in _being_traced.get():
                raise SourceError(
                    f"{self.signature.name} calls itself",
                    "A graph has a fixed size, so it cannot recurse. Use a loop.",
                )
            if key not in self._functions:
                with _being_traced.set((*_being_traced.get(), self)):
                    start = time.perf_counter()
                    self._functions[key] = self._make(dict(sizes))
                    self._seconds[self._functions[key]] = time.perf_counter() - start
            return self._functions[key]

    def seconds(self, sizes: Mapping[str, int]) -> float:
        """How long the trace took."""
        return self._seconds[self.function(sizes)]

    def resumed(self, edited: StageText) -> Definition:
        """The same functions, with the code of a changed stage."""
        resumed = copy.copy(self)
        resumed.body = WrittenBody(self.body.has_reference, edited)
        return resumed

    def settle(self) -> None:
        """Fix what the graph reads from its surroundings. With fixed sizes, tracing does that."""
        if self.signature.dimensions:
            self._freeze()
        else:
            self.function({})

    def specialized(self, fixed: Sizes) -> Definition:
        """A parameter whose value is fixed is a parameter no longer."""
        self.body.require_free_choices()
        old, gone = self.signature.parameters, self.signature.deciders.keys() & fixed

        def narrow(parameter: Parameter) -> Parameter:
            shape = tuple(fixed.get(str(size), size) for size in parameter.annotation.shape)
            return replace(parameter, annotation=replace(parameter.annotation, shape=shape))

        def make(sizes: Sizes) -> Function:
            function = self.function(fixed | sizes)
            pairs = zip(old, function.parameters, strict=True)
            kept = tuple(value for parameter, value in pairs if parameter.name not in gone)
            return replace(function, parameters=kept) if gone else function

        parameters = tuple(narrow(parameter) for parameter in old if parameter.name not in gone)
        signature = Signature(self.signature.name, parameters)
        return Definition(signature, make, inline=self.inline, body=self.body)

    def transformed(self, transform: Callable[[Function], Function], name: str = "") -> Definition:
        self.body.require_ops()
        signature = replace(self.signature, name=name or self.signature.name)

        def make(sizes: Sizes) -> Function:
            return replace(transform(self.function(sizes)), name=signature.name)

        return Definition(signature, make, self.settle, inline=self.inline)

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A call from inside another graph. `name=` labels it, unless that is a parameter."""
        self.body.require_ops()
        trace, kwargs = current(), dict(kwargs)
        is_parameter = any(parameter.name == "name" for parameter in self.signature.parameters)
        label = "" if is_parameter else str(kwargs.pop("name", ""))
        if trace.origin is not None:
            return self._emit_call(*args, **kwargs)
        try:
            return as_user_op(self.signature.name, self._emit_call, args, kwargs, label)
        except KnokError as error:
            error.message = f"in {label}, {error.message}" if label else error.message
            raise

    def _emit_call(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = current()
        arguments = self.signature.order(args, kwargs, writing=True)
        self.signature.require_apart(arguments, operator.is_)
        operands, sizes = self.signature.fit(arguments, _as_operand)
        body, weights = hoist_captured(self.function(sizes))
        for node in weights:
            operands += trace.emit(node.op, (), node.attributes, (node.type,))
            operands[-1].value.name = node.result.name
        attributes = {"name": self.signature.name, "body": body, "inline": self.inline}
        results = trace.emit("call", operands, attributes, [value.type for value in body.results])
        for place, new in zip(reversed(body.writes), reversed(results), strict=False):
            overwrite(arguments[place], new)
        return unflatten(body.layout, results)


def _as_operand(parameter: Parameter, argument: Any, sizes: Sizes) -> Tensor:
    dtype = parameter.annotation.dtype
    if parameter.is_written:
        require_writable(argument, parameter)
    elif not isinstance(argument, Tensor):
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
    is_read = parameter.annotation.mode != "Out"
    return tensor(argument) if is_read else constant(False, dtype, argument.shape)
