"""Chooses the inputs for a run that the user gave no arguments for."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knok_lab.ir.errors import ArgumentError, KnokError, RangeError
from knok_lab.ir.nodes import Function, Value
from knok_lab.ir.types import Array, TensorType
from knok_lab.language import inputs
from knok_lab.language.inputs import Recipe
from knok_lab.language.signature import REQUIRED, Parameter, Signature, Sizes
from knok_lab.primitives.evaluator import evaluate
from knok_lab.runtime.instance import Instance

DEFAULT_SIZE = 8
_DEFAULT_INTEGER_BOUND = 10
_NEEDS_POSITIVE = ("log", "log2", "log10", "log1p", "sqrt", "power")


@dataclass(frozen=True)
class Input:
    parameter: Parameter
    given: Array | Recipe | None  # None is for the generator
    source: str
    note: str = ""


@dataclass(frozen=True)
class Plan:
    """Where each input will come from. Making a plan generates nothing."""

    inputs: tuple[Input, ...]
    sizes: Sizes
    guessed: tuple[str, ...]  # the named dimensions that nothing settled


def plan_inputs(
    signature: Signature, variables: Mapping[str, Any], chosen: Sizes, *, strict: bool = False
) -> Plan:
    """With `strict`, a variable that does not fit its parameter is an error."""
    sizes = dict(chosen)
    planned = tuple(
        _plan(parameter, variables, sizes, strict) for parameter in signature.parameters
    )
    unsettled = (name for name in signature.dimensions if name not in sizes)
    guessed = tuple(name for name in unsettled if name not in signature.deciders)
    return Plan(planned, sizes | dict.fromkeys(guessed, DEFAULT_SIZE), guessed)


def _plan(parameter: Parameter, variables: Mapping[str, Any], sizes: Sizes, strict: bool) -> Input:
    name, place = parameter.name, [parameter.span] if parameter.span else []
    if parameter.decides_shape and name in sizes:
        return Input(parameter, parameter.value_in(sizes), "chosen")
    if isinstance(parameter.default, Recipe):
        return Input(parameter, parameter.default, f"default, {parameter.default}")
    try:
        if parameter.annotation.mode == "Out" and not parameter.annotation.is_open(sizes):
            return Input(parameter, inputs.zeros(), "only written")
        if parameter.default is not REQUIRED:
            return Input(parameter, parameter.accept(parameter.default, sizes), "default")
        if name in variables:
            return Input(parameter, parameter.accept(variables[name], sizes), f"variable {name}")
    except KnokError as error:
        if parameter.default is not REQUIRED:
            raise error.at(place) from None
        if strict:
            hint = "With -o the result is kept, so generated values are not used in its place."
            raise ArgumentError(f"the variable {error.message}", hint, place) from None
        return Input(parameter, None, "", f"The variable {name} did not fit: {error.message}.")
    return Input(parameter, None, "")


def _demands(function: Function) -> tuple[dict[Value, int], set[Value]]:
    """The bound that each integer value must stay below, and the floats that should be positive."""
    bounds: dict[Value, int] = {}
    positive: set[Value] = set()
    for node in reversed(function.nodes):
        for body in node.bodies:
            inner_bounds, inner_positive = _demands(body)
            for inner, operand in zip(body.parameters, node.operands_of(body), strict=True):
                if inner in inner_bounds:
                    bounds[operand] = min(
                        inner_bounds[inner], bounds.get(operand, inner_bounds[inner])
                    )
                positive.update([operand] if inner in inner_positive else [])
        limits = [bounds[value] for value in node.results if value in bounds]
        if node.op == "require_range" and node.attributes["subject"] != "exponent":
            limits.append(node.attributes["high"] + 1)
        for operand in node.operands[: 1 if node.op == "gather" else None] if limits else ():
            bounds[operand] = min(*limits, bounds.get(operand, limits[0]))
        keeps_sign = node.op in ("convert", "reshape", "transpose", "broadcast", "slice")
        exponent = function.producers.get(node.operands[-1]) if node.op == "power" else None
        if exponent and exponent.op == "constant" and exponent.attributes["value"] % 1 == 0:
            continue
        if node.op in _NEEDS_POSITIVE or (keeps_sign and node.result in positive):
            positive.add(node.operands[0])
    return bounds, positive


def _generator(type: TensorType, seed: int, bound: int, is_positive: bool) -> tuple[Recipe, str]:
    if type.dtype.kind == "bool":
        return inputs.uniform(seed=seed), "true or false"
    if type.dtype.kind == "int":
        bound = max(1, min(bound, type.dtype.limits[1] + 1))
        return inputs.uniform(high=bound, seed=seed), f"from 0 to {bound - 1}"
    if is_positive:
        return inputs.uniform(low=0.1, high=2, seed=seed), "from 0.1 to 2"
    return inputs.normal(seed=seed), "standard normal"


def build_inputs(plan: Plan, flat: Function) -> tuple[list[Array], list[Input]]:
    """The arrays, and the plan's inputs with every source filled in."""
    bounds, positive = _demands(flat)
    pairs = list(zip(plan.inputs, flat.parameters, strict=True))
    indexes = {v: bounds[v] for item, v in pairs if item.given is None and v in bounds}
    checks = flat.returning([n.result for n in flat.nodes if n.op == "require_range" or n.bodies])
    while True:
        arrays, described = [], []
        for seed, (item, value) in enumerate(pairs):
            given = item.given
            if given is None:
                is_mask = "mask" in item.parameter.name.lower()
                bound = indexes.get(value, 2 if is_mask else _DEFAULT_INTEGER_BOUND)
                given, spread = _generator(value.type, seed, bound, value in positive)
                item = replace(item, source=f"generated, {spread}, seed {seed}")
            arrays.append(
                given.build(value.type) if isinstance(given, Recipe) else np.asarray(given)
            )
            described.append(item)
        if max(indexes.values(), default=0) <= 1 or _stays_in_range(checks, arrays):
            return arrays, described
        indexes = {value: bound // 2 for value, bound in indexes.items()}  # as for table[ids + 1]


def _stays_in_range(checks: Function, arrays: list[Array]) -> bool:
    try:
        evaluate(checks, arrays)
    except RangeError:
        return False
    return True


class ShownInputs:
    """A card's inputs. They are made again when needed, so that a live card holds no copies."""

    def __init__(self, plan: Plan, instance: Instance) -> None:
        self._plan, self._instance = plan, instance
        self._first_checksums: dict[str, int] | None = None

    def _checksums(self) -> dict[str, int]:
        given = {item.parameter.name: item.given for item in self._plan.inputs}
        arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        return {name: zlib.crc32(x.ravel("K").view(np.uint8).data) for name, x in arrays.items()}

    def remember(self) -> None:
        """Notes what the user's arrays hold now, unless that has been done."""
        if self._first_checksums is None:
            self._first_checksums = self._checksums()

    def change(self) -> str:
        """A remark, if the user has written to an array since then."""
        now, first = self._checksums(), self._first_checksums or {}
        changed = [name for name, checksum in first.items() if now[name] != checksum]
        return f"{', '.join(changed)} changed after the cell ran." if changed else ""

    def build(self) -> tuple[list[Array], list[Input]]:
        self.remember()
        return build_inputs(self._plan, self._instance.flat)

    def again(self) -> tuple[list[Array], str]:
        return self.build()[0], self.change()
