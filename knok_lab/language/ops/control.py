"""Loops and branches that stay loops and branches when compiled, with JAX's conventions.

Carries, sequences and results may be tensors or nested tuples of them. A body may use any tensor
from around it.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from knok_lab.ir.errors import DTypeError, ShapeError
from knok_lab.ir.nodes import Function, Layout, Value, flatten, unflatten
from knok_lab.ir.types import DType, TensorType, boolean, i64
from knok_lab.language.operands import Operand, cast, constant, reshaped, sizes_of, tensor, whole
from knok_lab.language.ops.shapes import moveaxis
from knok_lab.language.public_ops import creation_op, user_body
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import current

Step = Callable[[list[Tensor], list[Tensor]], list[Tensor]]
Branch = Callable[[], list[Tensor]]


def emit_scan(
    step: Step, carries: Sequence[Tensor], sequences: Sequence[Tensor], length: int, reverse: bool
) -> list[Tensor]:
    """Gives the last carries and the stacks. `step` gives the next carries and items to stack."""
    trace = current()
    start, origin = len(trace.nodes), trace.origin
    inner = [trace.parameter(x.type) for x in carries]
    items = [trace.parameter(TensorType(x.dtype, x.shape[1:])) for x in sequences]
    body, fixed = trace.outline(start, "step", inner + items, step(inner, items))
    trace.origin = origin
    stacked = (value.type for value in body.results[len(carries) :])
    stacks = [TensorType(item.dtype, (length, *item.shape)) for item in stacked]
    if not length:
        return [*carries, *(constant(False, stack.dtype, stack.shape) for stack in stacks)]
    counts = {"carries": len(carries), "sequences": len(sequences)}
    attributes = {"body": body, "length": length, "reverse": reverse, **counts}
    types = [*(x.type for x in carries), *stacks]
    return trace.emit("scan", [*carries, *sequences, *fixed], attributes, types)


def running_product(x: Tensor, axis: int) -> Tensor:
    """One factor after another. Multiplied in pairs, `[1e-30, 1e30, 1e30]` would overflow."""
    factors = moveaxis(cast(x, x.dtype.working), axis, 0)
    first = constant(1, factors.dtype, factors.shape[1:])
    _, products = emit_scan(
        lambda so_far, item: [so_far[0] * item[0]] * 2, [first], [factors], len(factors), False
    )
    return moveaxis(products, 0, axis)


def emit_cond(condition: Tensor, if_true: Branch, if_false: Branch) -> list[Tensor]:
    """Both branches take all the operands after the condition."""
    trace = current()
    origin = trace.origin
    bodies: dict[str, Function] = {}
    shared: dict[Value, Tensor] = {}
    for name, branch in (("if_true", if_true), ("if_false", if_false)):
        start = len(trace.nodes)
        bodies[name], free = trace.outline(start, name, (), branch())
        shared |= {x.value: x for x in free}
        trace.origin = origin
    attributes = {name: replace(body, parameters=tuple(shared)) for name, body in bodies.items()}
    types = [value.type for value in bodies["if_true"].results]
    return trace.emit("cond", [condition, *shared.values()], attributes, types)


def _tensors(tree: Any, dtype: DType | None = None) -> tuple[list[Tensor], Layout]:
    """Python's numbers take `dtype`, except for integers that stand beside floats."""
    leaves, layout = flatten(tree)
    is_float = dtype is not None and dtype.kind == "float"
    adapts = float if is_float and float in map(type, leaves) else int
    return [tensor(x, dtype if type(x) is adapts else None) for x in leaves], layout


def _adapting_numbers[R](attempt: Callable[[DType | None], R]) -> R:
    """A number takes the type of what it meets, but that is not known until the body is traced.

    So if the usual types do not fit, each type that the graph already uses is tried.
    """
    trace = current()
    start, size, origin = len(trace.nodes), trace.size, trace.origin
    try:
        return attempt(None)
    except DTypeError, ShapeError:
        for dtype in dict.fromkeys(value.type.dtype for value in trace.tensors):
            trace.nodes[start:] = [node for node in trace.nodes[start:] if node.op == "captured"]
            trace.size, trace.origin = size, origin
            with contextlib.suppress(DTypeError, ShapeError):
                return attempt(dtype)
        raise


def _traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """The user's function on `arguments`, which take the names of its parameters."""
    code = getattr(function, "__code__", None)
    for name, argument in zip(
        code.co_varnames[: code.co_argcount] if code else (), arguments, strict=False
    ):
        if isinstance(argument, Tensor) and argument.node is None:
            argument.value.name = argument.value.name or name
    with user_body():
        return function(*arguments)


def _like(tree: Any, models: Sequence[Tensor], layout: Layout, title: str) -> list[Tensor]:
    """The leaves of `tree`, which must be laid out and typed as `models` are."""
    leaves, own_layout = flatten(tree)
    dtypes = [x.dtype for x in models] if own_layout == layout else [None] * len(leaves)
    found = [tensor(leaf, dtype) for leaf, dtype in zip(leaves, dtypes, strict=True)]
    got, wanted = (
        unflatten(shape, [x.type for x in side])
        for shape, side in ((own_layout, found), (layout, models))
    )
    if got != wanted:
        raise ShapeError(title.format(wanted, got), "They must have the same types.")
    return found


@creation_op
def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along the first axis of `xs`, or `length` times.

    It gives the last carry and the stacked `y`s. `y` may be `None`.
    """
    carry_layout, (sequences, item_layout) = flatten(init)[1], _tensors(xs)
    lengths = {x.shape[0] if x.shape else None for x in sequences}
    lengths |= set(() if length is None else sizes_of(length))
    if len(lengths) != 1 or (steps := lengths.pop()) is None:
        given = ", ".join([*(str(x.type) for x in sequences), f"length={length}"])
        raise ShapeError(
            f"scan cannot count its steps from {given}",
            "Give sequences whose first axes have one size, or a length.",
        )
    stack_layout: Layout = None

    def step(inner: list[Tensor], items: list[Tensor]) -> list[Tensor]:
        nonlocal stack_layout
        returned = _traced(f, unflatten(carry_layout, inner), unflatten(item_layout, items))
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise ShapeError(
                "scan's function must return a pair", "Write return carry, y or return carry, None."
            )
        outputs, stack_layout = _tensors(returned[1])
        return (
            _like(returned[0], inner, carry_layout, "the carry starts as {}, but becomes {}")
            + outputs
        )

    results = _adapting_numbers(
        lambda dtype: emit_scan(step, _tensors(init, dtype)[0], sequences, steps, bool(reverse))
    )
    stacks = results[len(flatten(init)[0]) :]
    return unflatten(carry_layout, results), unflatten(stack_layout, stacks)


@creation_op
def fori_loop(lower: int, upper: int, body_fun: Callable[[Tensor, Any], Any], init_val: Any) -> Any:
    """Runs `value = body_fun(i, value)` for each `i` from `lower` up to `upper`.

    The bounds are Python integers, and `i` is an `i64` tensor.
    """
    counter = range(whole(lower, "a loop's bound"), whole(upper, "a loop's bound"))
    layout = flatten(init_val)[1]

    def step(inner: list[Tensor], _: list[Tensor]) -> list[Tensor]:
        *values, i = inner
        returned = _traced(body_fun, i, unflatten(layout, values))
        return [*_like(returned, values, layout, "the value starts as {}, but becomes {}"), i + 1]

    def attempt(dtype: DType | None) -> list[Tensor]:
        carries = [*_tensors(init_val, dtype)[0], constant(counter.start, i64)]
        return emit_scan(step, carries, (), len(counter), reverse=False)

    return unflatten(layout, _adapting_numbers(attempt))


@creation_op
def cond(
    pred: Operand, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`. Only that one runs."""
    condition = tensor(pred)
    if condition.size != 1:
        raise ShapeError(
            f"cond needs one truth value, but got {condition.type}",
            "Reduce it with any or all, or choose element by element with where.",
        )
    if not (callable(true_fun) and callable(false_fun)):
        raise DTypeError("cond's branches must be functions", "Write lambda: x, or use where.")
    models: list[Tensor] = []
    layout: Layout = None

    def if_true(dtype: DType | None) -> list[Tensor]:
        nonlocal models, layout
        models, layout = _tensors(_traced(true_fun, *operands), dtype)
        return models

    def if_false() -> list[Tensor]:
        title = "one branch gives {}, but the other gives {}"
        return _like(_traced(false_fun, *operands), models, layout, title)

    truth = reshaped(cast(condition, boolean), ())
    results = _adapting_numbers(lambda dtype: emit_cond(truth, lambda: if_true(dtype), if_false))
    return unflatten(layout, results)
