"""Writes random graphs as source text, so that a failing one can be pasted into a cell."""

import math

import numpy as np
from helpers import LAYOUTS

import knok_lab as kl
from knok_lab.frontends.cell import run_cell

_SIZES = (1, 2, 3, 4, 5, 7, 8, 10, 16, 17, 32, 33, 64, 64, 100, 128, 256)
_MOST_ELEMENTS = 100_000
_TYPES = kl.f32, kl.f32, kl.f32, kl.f64, kl.f16, kl.bf16

# {x} and {y} are tensors, {axis} and {other} are axes of {x}, and {size} is the size of {axis}.
_STEPS = (
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "{x} / (abs({y}) + 1)", "maximum({x}, {y})"),
    *("where({x} > 0, {x}, {y})", "{x} * 1", "{x} - 0", "-{x}", "{x} * 0.5 + 2", "{x} ** 2"),
    *("relu({x})", "tanh({x})", "sigmoid({x})", "gelu({x})", "exp(-abs({x}))", "sin({x})"),
    *("sqrt(abs({x}) + 1)", "log(abs({x}) + 1)", "{x}.astype(f64).astype({x}.dtype)"),
    *("{x} @ {y}", "{x} @ {y}.mT", "{x}.mT @ {y}", "{x} @ {x}.mT", "attention({x}, {x}, {x})"),
    *("sum({x}, axis={axis})", "mean({x}, axis={axis}, keepdims=True)", "sum({x})"),
    *("sum({x}[:, 1:])", "max({x}[..., :-1], axis=({axis}, {other}))", "mean({x}, axis=(0, -1))"),
    *("max({x}, axis={axis})", "min({x}, axis={axis}, keepdims=True)", "var({x}, axis={axis})"),
    *("argmax({x}, axis={axis}).astype({x}.dtype)", "cumsum({x}, axis={axis})"),
    *("softmax({x})", "softmax({x}, axis={axis})", "log_softmax({x})", "layer_norm({x})"),
    *("logsumexp({x}, axis={axis})", "{x} - mean({x}, axis={axis}, keepdims=True)"),
    *("{x}.T", "swapaxes({x}, {axis}, {other})", "{x}.reshape(-1)", "{x}.reshape(-1, {size})"),
    *("{x}.reshape({size}, -1)", "{x}.reshape(2, -1)", "{x}[None]", "flip({x}, {axis})"),
    *("{x}[1:]", "{x}[..., ::2]", "{x}[-1]", "{x}[..., ::-3]", "{x}[..., :-1]", "tril({x})"),
    *("concat([{x}, {y}], axis={axis})", "stack([{x}, {y}], axis={axis})", "pad({x}, 1)"),
    *(
        "pad({x}, (2, 0), constant_values=1)[..., :-2] * {x}",
        "pad({x}, 1)[1:] * 2",
        "roll({x}, 3, -1) - {x}",
    ),
    *("tanh(concat([-{x}[..., 3:], {y}[..., :3]], -1))", "pad({x}, (1, 3)).max({axis})"),
    *("roll({x}, 1, {axis})", "repeat({x}, 2, axis={axis})", "tile({x}, 2)"),
    *("take({x}, ids % {size}, axis={axis})", "{x}.at[ids % len({x})].add(1)"),
    *("{x}.at[0].set({x}[-1])", "{x}.at[..., 1::2].add({x}[..., 1::2])"),
    *("{x}[..., None] - {x}[..., None, :]", "{x} + tanh({x}).T", "{x} * {y}.T", "{x} - {x}[0]"),
    *("{x} * sum({x}, axis={axis})", "{y} / (1 + max(abs({x}), axis={axis}))[..., None]"),
    "scan(lambda c, row: (tanh(c + row), c * row), {x}[0], {x})[1]",
    "fori_loop(0, 2, lambda i, c: c.at[-i].add(0.5) * {y}, {x})",
    "cond(ids[{axis}] > 0, lambda: {x}, lambda: {x} * {y})",
    *("({x} @ weights({x}.shape[-1], 3) + weights(3)) / weights(3) - 1", "prod(tanh({x}) + 1, -1)"),
    *(
        "{x} ** 0",
        "broadcast_to(sum({x}), {y}.shape)",
        "ones_like({x}) * arange({size})[-1].astype({x}.dtype)",
    ),
    *("zeros_like({x}).at[..., ::2].set({x}[..., ::2])", "{x}.at[1:].set({x}[:-1])"),
    *("{x} * weights({size})", "{x} @ weights({x}.shape[-1], 10)"),
    "conv2d({x}.reshape(1, {size}, -1, 1), weights(3, 2, 1, 4), padding='same')",
    "conv2d({x}.reshape(1, {size}, -1, 2), weights(2, 1, 1, 4), stride=(2, 3), groups=2)",
    "conv2d({x}.reshape(-1, {size}, 1, 1), weights(2, 1, 1, 1), stride=2, dilation=2)",
    "max_pool2d({x}.reshape(1, {size}, -1, 1), (2, 1))",
    "max_pool2d({x}.reshape(1, {size}, -1, 1), 2, padding=1)",
    "avg_pool2d({x}.reshape(1, {size}, -1, 1), 2, 1)",
    "avg_pool2d({x}.reshape(1, {size}, -1, 1), 2, 1, dilation=(2, 3))",
    "{x} @ weights({x}.shape[-1], 256) @ weights(256, 128)",
    "conv2d({x}.reshape(1, {size}, -1, 16), weights(4, 2, 16, 256) / 8, (1, 2), 'same')",
    "relu({x}.reshape(2, {size}, -1, 2).transpose(0, 3, 1, 2) + weights(2, 1, 1))",
    "(abs({x}) > 1).astype(u8).astype(i16).cumsum({axis}, dtype=i8).astype({x}.dtype) * {x}",
)

# Openings that reach the CPU's tuned paths. {t} is a number of rows, {d} a depth and {n} a width.
MOTIFS = {
    "wide product": (("{t}, {d}", "{d}, {n}", "{n}"), "a @ b / {d} ** 0.5 + c"),
    "wide product of a reshape": (
        ("{t}, {h}, {d} // {h}", "{n}, {d}", "{t}, {n}"),
        "softmax(a).reshape({t}, {d}) @ b.T",
    ),
    "residuals": (
        ("{t}, 512", "512, {n}", "512, 512"),
        "(r := a + a @ c / 22) + relu(layer_norm(r) @ b / 22) @ b.T / 32",
    ),
    "attention after a reshape": (
        ("{t}, {d}", "{d}, 1536", "{t}, {t}"),
        "attention(*(a @ b / {d} ** 0.5).reshape(-1, 3, {h}, 512 // {h}).transpose(1, 2, 0, 3))",
    ),
    "packed weights": (
        ("{t}, {d}", "{t}, 512", "512"),
        "relu(a @ weights({d}, 512) + weights(512)) * c + b",
    ),
    "threads": (
        ("2 * {t}, {n}", "2 * {t}, {n}", "{n}"),
        "layer_norm(sin(a) * tanh(b) + exp(a * c) * erf(b) - cos(b))",
    ),
}
_MOTIF_SIZES = {
    "t": range(64, 145),
    "d": (64, 72, 96, 128, 200),
    "n": (1024, 1025, 1040, 1087, 1152),
    "h": (2, 4, 8),
}


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape) / math.sqrt(shape[0] or 1)


def build(source, target="cpu"):
    return run_cell(source, {"weights": weights}, target).entry(None)


def _result_shape(expression, shapes, dtype, most_elements):
    """None if the step does not fit its operands."""
    parameters = "".join(f"{name}: {dtype[shape]}, " for name, shape in shapes.items())
    try:
        graph = build(f"def probe({parameters}ids: i32[6]):\n    return {expression}")
        result = graph.ir.results[0].type
    except kl.KnokError:
        return None
    return result.shape if 0 < result.size <= most_elements else None


def _small_shapes(random):
    sizes = [random.choice(_SIZES) for _ in range(random.randint(1, 3))]
    shapes = {}
    for name in "abc":
        shape = [random.choice(sizes) for _ in range(random.choice((1, 2, 2, 2, 3)))]
        shapes[name] = tuple(shape[math.prod(shape) > _MOST_ELEMENTS :])
    return shapes


def _opening(random, motif):
    """The parameters' shapes, and the first step."""
    sizes = {name: random.choice(choices) for name, choices in _MOTIF_SIZES.items()}
    shapes, step = MOTIFS[motif]
    evaluated = (eval(f"({shape},)".format(**sizes)) for shape in shapes)
    return dict(zip("abc", evaluated, strict=True)), step.format(**sizes)


def random_type(random, target):
    lacking = (*target.lacks, kl.f64) if target.lacks_in_f64 else target.lacks
    return random.choice([dtype for dtype in _TYPES if dtype not in lacking])


def random_source(random, dtype, motif=None, most_steps=10):
    shapes, opening = _opening(random, motif) if motif else (_small_shapes(random), None)
    most_elements = 4 * _MOST_ELEMENTS if motif else _MOST_ELEMENTS
    parameters = "".join(f"{name}: {dtype[shape]}, " for name, shape in shapes.items())
    lines = [f"def random({parameters}ids: i32[6]):"]
    if opening:
        shapes["v1"] = _result_shape(opening, shapes, dtype, most_elements)
        lines.append(f"    v1 = {opening}")
    steps = random.randint(2, most_steps)
    for _ in range(4 * steps):
        names = list(shapes)
        x, y = random.choice(names[-2:] * 3 + names), random.choice(names)
        axis, other = (random.randrange(len(shapes[x]) or 1) for _ in range(2))
        size = (shapes[x] or (1,))[axis]
        step = random.choice(_STEPS).format(x=x, y=y, axis=axis, other=other, size=size)
        shape = _result_shape(step, shapes, dtype, most_elements) if len(lines) <= steps else None
        if shape is not None:
            shapes[f"v{len(lines)}"] = shape
            lines.append(f"    v{len(lines)} = {step}")
    results = [
        list(shapes)[-1],
        *(random.choice(list(shapes)) for _ in range(random.randint(0, 3))),
    ]
    if opening and "v1" not in results:
        results.append("v1")
    return "\n".join([*lines, f"    return {', '.join(results)}"])


def with_gradient(source):
    """The same graph's value and gradient, with each result reduced to one number."""
    head, _, results = source.rpartition("return ")
    loss = " + ".join(f"mean(sin({result}))" for result in results.split(", "))
    return f"{head}return {loss}\nboth = value_and_grad(random, wrt=(0, 1, 2))"


def arguments_for(graph, random):
    """Each in a layout of its own."""
    *floats, _ = (value.type for value in graph.ir.parameters)
    arrays = [kl.inputs.normal(t.shape, dtype=t.dtype, seed=n) for n, t in enumerate(floats)]
    arrays.append(np.array([5, -3, 0, 77, 5, 2], np.int32))
    return [random.choice(list(LAYOUTS.values()))(array) for array in arrays]
