"""Everyday programs that `against_peers.py` lacks, small and large, beside JAX jit and PyTorch.

Each is written once, in terms of a library's ops `m`. Words on the command line choose some.
"""

import sys
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from peers import each_result
from workloads import graph_of


class Ids(NamedTuple):
    """In place of a shape: `count` integers below `limit`."""

    count: int
    limit: int


class Bytes(NamedTuple):
    """In place of a shape: a matrix of `i8`."""

    rows: int
    columns: int


class Program(NamedTuple):
    function: Callable
    shapes: Callable  # of the sizes
    small: tuple[int, ...]
    large: tuple[int, ...]


def _stencil(m, u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def _distances(m, x, y):
    return ((x[:, None] - y) ** 2).sum(-1)


def _k_means(m, x, centres):
    members = m.one_hot(_distances(m, x, centres).argmin(1), centres.shape[0])
    return members.T @ x / (members.sum(0)[:, None] + 1)


def _gravity(m, x):
    offsets = x[:, None] - x
    squares = (offsets * offsets).sum(-1) + 0.1
    return (offsets / (squares * m.sqrt(squares))[..., None]).sum(1)


def _batch_norm(m, x):
    centred = x - x.mean(0)
    return centred / m.sqrt((centred * centred).mean(0) + 1e-5)


def _rotary(m, x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + m.concatenate([-x[..., half:], x[..., :half]], -1) * sin


def _lstm(m, xs, w, u, start):
    def step(state, x):
        (hidden, cell), n = state, start.shape[1]
        gates = (x @ w + hidden @ u) * 0.1
        keep, admit, show = (m.sigmoid(gates[:, k * n : (k + 1) * n]) for k in range(3))
        cell = keep * cell + admit * m.tanh(gates[:, 3 * n :])
        return (show * m.tanh(cell), cell), None

    return m.scan(step, (start, start), xs)[0][0]


def _transformer_step(m, x, targets, *weights):
    """SGD on one block. It gives the new weights."""

    def loss(weights):
        (*projections, out, up, down), (batch, tokens, width) = weights, x.shape
        h, scale = m.layer_norm(x), width**-0.5
        heads = ((h @ w * scale).reshape(batch, tokens, -1, 32).swapaxes(1, 2) for w in projections)
        y = x + m.causal_attention(*heads).swapaxes(1, 2).reshape(x.shape) @ out * scale
        y = y + m.relu(m.layer_norm(y) @ up * scale) @ down * scale
        return ((y - targets) ** 2).mean()

    return tuple(w - 0.1 * g for w, g in zip(weights, m.grad(loss)(weights), strict=True))


def _block_shapes(batch, tokens, width):
    weights = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
    return [(batch, tokens, width)] * 2 + weights


def _one(*sizes):
    return [sizes]


def _image_and_kernel(side, channels, features, window):
    return [(1, side, side, channels), (window, window, channels, features)]


_MATRICES = _one, (90, 110), (1900, 2100)
PROGRAMS = {
    "stencil": Program(_stencil, *_MATRICES),
    "cumsum along rows": Program(lambda m, x: x.cumsum(1), *_MATRICES),
    "cumsum along columns": Program(lambda m, x: x.cumsum(0), *_MATRICES),
    "cumsum of a vector": Program(lambda m, x: x.cumsum(0), _one, (9000,), (3_000_000,)),
    "column sums": Program(lambda m, x: x.sum(0), *_MATRICES),
    "sum of squares": Program(lambda m, x: (x * x).sum(), *_MATRICES),
    "argmax of rows": Program(lambda m, x: x.argmax(1), *_MATRICES),
    "argmax of columns": Program(lambda m, x: x.argmax(0), *_MATRICES),
    "batch norm": Program(_batch_norm, *_MATRICES),
    "softmax of columns": Program(lambda m, x: m.softmax(x, 0), *_MATRICES),
    "softmax of short rows": Program(lambda m, x: m.softmax(x, 1), _one, (300, 10), (200_000, 10)),
    "sines": Program(lambda m, x: m.sin(3 * x) * m.cos(x), *_MATRICES),
    "matrix times vector": Program(
        lambda m, a, x: a @ x, lambda n, k: [(n, k), (k,)], (90, 110), (3000, 3100)
    ),
    "vector times matrix": Program(
        lambda m, x, a: x @ a, lambda k, n: [(k,), (k, n)], (90, 110), (3000, 3100)
    ),
    "covariance": Program(lambda m, x: x.T @ x, _one, (300, 20), (20_000, 120)),
    "distances": Program(
        _distances, lambda n, k, d: [(n, d), (k, d)], (100, 90, 3), (900, 700, 48)
    ),
    "k-means": Program(_k_means, lambda n, k, d: [(n, d), (k, d)], (500, 5, 2), (20_000, 24, 16)),
    "gravity": Program(_gravity, lambda n: [(n, 3)], (60,), (1100,)),
    "embedding": Program(
        lambda m, table, ids: table[ids],
        lambda rows, width, n: [(rows, width), Ids(n, rows)],
        (500, 32, 100),
        (30_000, 384, 4000),
    ),
    "embedding's gradient": Program(
        lambda m, table, ids, rows: m.add_rows(m.zeros_like(table), ids, rows),
        lambda rows, width, n: [(rows, width), Ids(n, rows), (n, width)],
        (500, 32, 100),
        (10_000, 384, 4000),
    ),
    "rotary positions": Program(
        _rotary, lambda h, n, d: [(h, n, d), (n, d), (n, d)], (4, 30, 32), (16, 1000, 128)
    ),
    "convolution": Program(
        lambda m, x, w: m.conv(x, w, 1, 1), _image_and_kernel, (28, 1, 4, 3), (500, 3, 3, 5)
    ),
    "strided convolution": Program(
        lambda m, x, w: m.conv(x, w, 2, 1), _image_and_kernel, (32, 8, 16, 3), (224, 3, 64, 7)
    ),
    "depthwise convolution": Program(
        lambda m, x, w: m.conv(x, w, 1, x.shape[-1]),
        lambda side, channels: [(1, side, side, channels), (3, 3, 1, channels)],
        (14, 32),
        (112, 96),
    ),
    "LSTM": Program(
        _lstm,
        lambda steps, batch, n: [(steps, batch, n), (n, 4 * n), (n, 4 * n), (batch, n)],
        (30, 1, 32),
        (100, 32, 256),
    ),
    "causal attention": Program(
        lambda m, q, k, v: m.causal_attention(q, k, v),
        lambda heads, tokens, size: [(1, heads, tokens, size)] * 3,
        (4, 100, 32),
        (8, 2048, 64),
    ),
    "transformer's training step": Program(
        _transformer_step, _block_shapes, (4, 32, 64), (8, 128, 256)
    ),
    "i8 product": Program(
        lambda m, a, b: m.wide_product(a, b), lambda n: [Bytes(n, n)] * 2, (96,), (1024,)
    ),
}
_SAME_EVERYWHERE = "sin", "cos", "sqrt", "tanh", "concatenate", "zeros_like"


def inputs_of(name, sizes):
    generator = np.random.default_rng(0)

    def drawn(shape):
        if isinstance(shape, Ids):
            return generator.integers(0, shape.limit, shape.count)
        if isinstance(shape, Bytes):
            return generator.integers(-128, 128, shape, np.int8)
        return generator.standard_normal(shape, np.float32)

    return list(map(drawn, PROGRAMS[name].shapes(*sizes)))


def _ops(library, **others):
    return SimpleNamespace(**{name: getattr(library, name) for name in _SAME_EVERYWHERE}, **others)


def with_knok_lab(name, sizes):
    import knok_lab as kl

    ops = _ops(
        kl,
        sigmoid=kl.sigmoid,
        softmax=kl.softmax,
        one_hot=kl.one_hot,
        scan=kl.scan,
        add_rows=kl.index_add,
        conv=lambda x, w, stride, groups: kl.conv2d(x, w, stride, len(w) // 2, groups=groups),
        causal_attention=partial(kl.attention, causal=True),
        relu=kl.relu,
        layer_norm=kl.layer_norm,
        grad=kl.grad,
        wide_product=partial(kl.matmul, dtype=kl.i32),
    )
    inputs = inputs_of(name, sizes)
    return partial(graph_of(partial(PROGRAMS[name].function, ops), inputs), *inputs)


def with_jax(name, sizes):
    import jax

    def conv(x, w, stride, groups):
        settings = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": groups}
        return jax.lax.conv_general_dilated(x, w, [stride] * 2, [[len(w) // 2] * 2] * 2, **settings)

    def causal_attention(*tensors):
        by_token = (x.swapaxes(1, 2) for x in tensors)
        return jax.nn.dot_product_attention(*by_token, is_causal=True).swapaxes(1, 2)

    ops = _ops(
        jax.numpy,
        sigmoid=jax.nn.sigmoid,
        softmax=jax.nn.softmax,
        one_hot=jax.nn.one_hot,
        scan=jax.lax.scan,
        add_rows=lambda table, ids, rows: table.at[ids].add(rows),
        conv=conv,
        causal_attention=causal_attention,
        relu=jax.nn.relu,
        layer_norm=jax.nn.standardize,
        grad=jax.grad,
        wide_product=partial(jax.numpy.matmul, preferred_element_type=np.int32),
    )
    jitted, inputs = jax.jit(partial(PROGRAMS[name].function, ops)), inputs_of(name, sizes)
    return lambda: each_result(jitted(*inputs), np.asarray)


def torch_function(name):
    """From tensors to tensors."""
    import torch
    from torch.nn import functional

    def conv(x, w, stride, groups):
        images, kernel = x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1)
        result = functional.conv2d(images, kernel, None, stride, len(w) // 2, groups=groups)
        return result.permute(0, 2, 3, 1)

    def grad(function):
        def gradients(weights):
            leaves = [w.detach().requires_grad_() for w in weights]
            return torch.autograd.grad(function(leaves), leaves)

        return gradients

    def scan(step, state, xs):
        for x in xs:
            state, _ = step(state, x)
        return state, None

    ops = _ops(
        torch,
        sigmoid=torch.sigmoid,
        softmax=torch.softmax,
        one_hot=lambda labels, count: functional.one_hot(labels, count).float(),
        scan=scan,
        add_rows=lambda table, ids, rows: table.index_add_(0, ids, rows),
        conv=conv,
        causal_attention=partial(functional.scaled_dot_product_attention, is_causal=True),
        relu=torch.relu,
        layer_norm=lambda x: functional.layer_norm(x, x.shape[-1:]),
        grad=grad,
        wide_product=torch._int_mm,
    )
    function = PROGRAMS[name].function
    return lambda *tensors: each_result(function(ops, *tensors), torch.Tensor.contiguous)


def with_torch(name, sizes):
    import torch

    function, inputs = torch_function(name), inputs_of(name, sizes)
    return lambda: each_result(function(*map(torch.from_numpy, inputs)), torch.Tensor.numpy)


def _measure(contenders, name, sizes):
    """Our time, and the better peer's as a multiple of it."""
    first, *others = contenders.prepare(name, sizes).values()
    for other in others:
        pairs = zip(first, other, strict=True) if isinstance(first, tuple) else [(first, other)]
        for result, expected in pairs:
            np.testing.assert_allclose(result, expected, atol=1e-3 * abs(expected).max())
    ours, *peers = contenders.seconds().values()
    return ours, min(peers) / ours


if __name__ == "__main__":
    from rounds import Contenders  # a GPU bundle uses the rest of this file without it

    contenders = Contenders({"knok-lab": with_knok_lab, "JAX": with_jax, "torch": with_torch})
    print("| Program | Small | µs | Ratio | Large | µs | Ratio |")
    print("| --- | --- | --: | --: | --- | --: | --: |")
    ratios = []
    for name, program in PROGRAMS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            cells = [name]
            for sizes in (program.small, program.large):
                seconds, ratio = _measure(contenders, name, sizes)
                cells += ["x".join(map(str, sizes)), f"{seconds * 1e6:,.0f}", f"{ratio:.2f}"]
                ratios.append(ratio)
            print("|", " | ".join(cells), "|", flush=True)
    small, large = geometric_mean(ratios[::2]), geometric_mean(ratios[1::2])
    print(f"| **Geometric mean** | | | **{small:.2f}** | | | **{large:.2f}** |")
