"""Mistakes of people who know NumPy, PyTorch or JAX. Each hint is followed to the letter."""

import math
import re

import numpy as np
import pytest
from helpers import normal

import knok_lab as kl
from knok_lab.frontends.cell import run_cell, type_check

X = normal(4, 4)
SOFTMAX = np.exp(X) / np.exp(X).sum(1, keepdims=True)
RELU, JOINED = np.maximum(X, 0), np.concatenate([X, X], 1)

# What was written, and the type that was meant.
TYPES = {
    "float32[4]": "f32[4]",
    "np.float32[4]": "f32[4]",
    "torch.float32[4]": "f32[4]",
    "jnp.int32[4]": "i32[4]",
    "int64[4]": "i64[4]",
    "float[4]": "f32[4]",
    "F32[4]": "f32[4]",
    "f32(4, 4)": "f32[4, 4]",
    "f32[4][4]": "f32[4, 4]",
    "f32[[4, 4]]": "f32[4, 4]",
    "f32[N, 4]": 'f32["N", 4]',
    "f32[None, 4]": 'f32["N", 4]',
    "f32[-1, 4]": 'f32["N", 4]',
    "Tensor": "f32[4, 4]",
}
# What was written, and the value that was meant.
EXPRESSIONS = {
    "softmax(x, dim=1)": SOFTMAX,
    "jax.nn.softmax(x)": SOFTMAX,
    "x.softmax(-1)": SOFTMAX,
    "x.sum(dim=0)": X.sum(0),
    "x.sum(axes=0)": X.sum(0),
    "x.mean(dim=1, keepdim=True)": X.mean(1, keepdims=True),
    "x.argmax(dim=-1)": X.argmax(-1),
    "concatenate(x, x)": np.concatenate([X, X]),
    "concatenate(x, x, axis=1)": JOINED,
    "concatenate(x, x, 1)": JOINED,
    "torch.cat([x, x], dim=1)": JOINED,
    "cat([x, x], 1)": JOINED,
    "stack(x, x)": np.stack([X, X]),
    "zeros(4, 4) + x": X,
    "torch.ones(4, 4) * x": X,
    "full(4, 4, 2.0) * x": 2 * X,
    "reshape(x, 2, 8)": X.reshape(2, 8),
    "x.view(16)": X.ravel(),
    "x.flatten(1)": X,
    "x.expand(2, 4, 4)": np.stack([X, X]),
    "transpose(x, 0, 1)": X.T,
    "x.t()": X.T,
    "x.T()": X.T,
    "torch.relu(x)": RELU,
    "F.relu(x, inplace=True)": RELU,
    "nn.ReLU()(x)": RELU,
    "x.relu()": RELU,
    "clamp(x, min=0)": RELU,
    "x if x > 0 else 0": RELU,
    "x.masked_fill(x < 0, 0)": RELU,
    "x.clamp(0, 1)": X.clip(0, 1),
    "jnp.exp(x)": np.exp(X),
    "math.exp(x)": np.exp(X),
    "x.mm(x)": X @ X,
    "torch.matmul(x, x)": X @ X,
    "x.pow(2)": X * X,
    "x ^ 2": X * X,
    "x.half()": np.float16(X),
    "x.to(torch.float16)": np.float16(X),
    "x.astype(float64)": np.float64(X),
    "x.detach().contiguous()": X,
    "x.size(0) * x": 4 * X,
    "x / x.numel()": X / 16,
    "(x > 0) and (x < 1)": (X > 0) & (X < 1),
    "not (x > 0)": X <= 0,
}


def traced(code, **variables):
    cell = run_cell(code, {"np": np, "math": math, **variables}, "cpu")
    type_check(cell, {})
    return cell.entry(None)


def hint_for(code, **variables):
    with pytest.raises(kl.KnokError) as caught:
        traced(code, **variables)
    return caught.value.hint


def after_following_hints(code):
    """The new code replaces what the error underlines. A line may hold two mistakes."""
    for attempt in range(3):
        try:
            graph = traced(code)
        except kl.KnokError as error:
            (better,), span = re.fullmatch(r"Write `(.*)`\.", error.hint).groups(), error.path[0]
            line = span.line_text
            code = code.replace(line, line[: span.column] + better + line[span.end_column :])
        else:
            assert attempt, "it was no mistake"
            return graph
    raise AssertionError(code)


@pytest.mark.parametrize(("written", "meant"), TYPES.items())
def test_a_mistaken_type(written, meant):
    graph = after_following_hints(f"def g(x: {written}):\n    return x")
    assert str(graph.definition.signature.parameters[0].annotation) == meant


@pytest.mark.parametrize("written", EXPRESSIONS)
def test_a_mistaken_expression(written):
    graph = after_following_hints(f"def g(x: f32[4, 4]):\n    return {written}")
    np.testing.assert_allclose(graph(X), EXPRESSIONS[written], rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(("name", "value"), [("sum", "3.0"), ("exp", "__import__('math').exp")])
def test_a_notebook_variable_that_hides_an_op(notebook, name, value):
    notebook.run(f"{name} = {value}")
    cell = f"def g(x: f32[4, 4]):\n    return {name}(x)"
    with pytest.raises(kl.KnokError, match="hides the op") as caught:
        notebook.graph(cell)
    notebook.run(re.search("`(.*)`", caught.value.hint)[1])
    notebook.graph(cell)
    np.testing.assert_allclose(notebook["g"](X), getattr(np, name)(X), rtol=1e-5)


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        ("x if flga else -x", "Did you mean flag?"),
        ("flga.float()", "Did you mean flag?"),
        ("torch.var(x, 0)", "The op is var("),
        ("torch.fft.fft(x)", "Other libraries"),
        ("arcsin(x)", "no op called arcsin"),
        ("where(x > 0)", "The op is where(condition, x, y)."),
        ("concatenate([x, x.astype(f16)], flag)", "astype"),
    ],
)
def test_no_code_is_offered_that_would_mean_something_else(written, hint):
    found = hint_for(f"def g(x: f32[4, 4]):\n    return {written}", flag=0)
    assert hint in found and "Write `" not in found


def test_outside_a_cell_the_hint_names_the_module():
    def g(x: kl.f32[4]):
        return x.relu()

    with pytest.raises(kl.SourceError, match=r"Write `kl\.relu\(x\)`"):
        kl.graph(g)(X[0])
