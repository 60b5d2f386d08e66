"""The cases, each written once in terms of a library's ops."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    title: str
    sizes: tuple[int, ...]
    shapes: Callable  # of the sizes
    function: Callable  # of a library's ops, then the inputs
    dtype: str = "float32"
    is_scaled: bool = False  # whether the inputs after the first are weights of a deep model

    @property
    def name(self):
        return f"{self.title} {'x'.join(map(str, self.sizes))}"

    def inputs(self):
        generator, arrays = np.random.default_rng(0), []
        for shape in self.shapes(*self.sizes):
            fan_in = math.prod(shape[:-1]) if self.is_scaled and arrays else 1
            scale = 100 if self.dtype.startswith("int") else fan_in**-0.5
            arrays.append((scale * generator.standard_normal(shape)).astype(self.dtype))
        return arrays

    def graph(self):
        import knok_lab as kl  # a GPU bundle uses the rest of this file without it

        return graph_of(lambda *tensors: self.function(kl, *tensors), self.inputs())


def graph_of(function, arrays):
    """A graph with a parameter of each array's type."""
    import knok_lab as kl
    from knok_lab.ir.types import as_dtype

    scope = {"types": [as_dtype(x.dtype)[x.shape] for x in arrays], "function": function}
    parameters = ", ".join(f"x{n}: types[{n}]" for n in range(len(arrays)))
    arguments = ", ".join(f"x{n}" for n in range(len(arrays)))
    exec(f"def case({parameters}): return function({arguments})", scope)
    return kl.graph(scope["case"])


def _mlp(m, x, w1, b1, w2, b2):
    return m.relu(x @ w1 + b1) @ w2 + b2


def _block(m, x, gain, bias, wq, wk, wv, out, up, down):
    (tokens, width), h = x.shape, m.layer_norm(x, gain, bias)
    q, k, v = ((h @ w).reshape(1, tokens, width // 64, 64).swapaxes(1, 2) for w in (wq, wk, wv))
    x = x + m.attention(q, k, v).swapaxes(1, 2).reshape(tokens, width) @ out
    return x + m.gelu(m.layer_norm(x, gain, bias) @ up) @ down


def _cnn(m, images, first, second, head):
    h = m.max_pool2d(m.relu(m.conv2d(images, first)))
    h = m.max_pool2d(m.relu(m.conv2d(h, second)))
    return h.reshape(h.shape[0], math.prod(h.shape[1:])) @ head


def _step(m, x, targets, w1, w2):
    """SGD on an MLP. The gradient is written out, since two of the peers cannot derive one."""
    h = m.relu(x @ w1)
    error = (m.softmax(h @ w2) - targets) * (0.1 / x.shape[0])
    return w1 - x.T @ ((error @ w2.T) * m.sign(h)), w2 - h.T @ error


def _one(*sizes):
    return [sizes]


def _two(*sizes):
    return [sizes] * 2


def _product(*sizes):
    *batch, rows, terms, columns = sizes
    return [(*batch, rows, terms), (*batch, terms, columns)]


def _convolution(images, side, channels, features):
    return [(images, side + 2, side + 2, channels), (3, 3, channels, features)]


def _mlp_shapes(rows, first, second, third):
    return [(rows, first), (first, second), (second,), (second, third), (third,)]


def _block_shapes(tokens, n):
    return [(tokens, n), (n,), (n,), *[(n, n)] * 4, (n, 4 * n), (4 * n, n)]


def _matmul(_, a, b):
    return a @ b


def _elementwise(m, a, b):
    return m.relu(m.exp(a) + m.tanh(b) / 2)


THIRTEEN = (
    Case("relu(x + 1)", (2, 2), _one, lambda m, x: m.relu(x + 1)),
    Case("matmul", (128, 128, 128), _product, _matmul),
    Case("batched matmul", (16, 128, 128, 128), _product, _matmul),
    Case("relu(exp + tanh / 2)", (1024, 1024), _two, _elementwise),
    Case("row sums", (512, 512), _one, lambda m, x: x.sum(1)),
    Case("softmax", (512, 1024), _one, lambda m, x: m.softmax(x)),
    Case("transpose", (512, 256), _one, lambda m, x: x.T),
    Case("MLP", (64, 128, 256, 64), _mlp_shapes, _mlp),
    Case("conv 3x3", (8, 30, 3, 16), _convolution, lambda m, *xs: m.conv2d(*xs)),
    Case("conv 3x3", (1, 56, 64, 64), _convolution, lambda m, *xs: m.conv2d(*xs)),
    Case("matmul", (1024, 1024, 1024), _product, _matmul),
    Case(
        "layer norm",
        (1024, 768),
        lambda n, k: [(n, k), (k,), (k,)],
        lambda m, *xs: m.layer_norm(*xs),
    ),
    Case("attention", (8, 256, 64), lambda *n: [(1, *n)] * 3, lambda m, *xs: m.attention(*xs)),
)
OTHERS = (
    Case("transformer block", (128, 256), _block_shapes, _block, is_scaled=True),
    Case(
        "CNN",
        (16, 28, 32, 64),
        lambda n, side, a, b: [(n, side, side, 1), (3, 3, 1, a), (3, 3, a, b), (25 * b, 10)],
        _cnn,
        is_scaled=True,
    ),
    Case(
        "training step",
        (128, 784, 256, 10),
        lambda n, a, b, c: [(n, a), (n, c), (a, b), (b, c)],
        _step,
        is_scaled=True,
    ),
    Case("f64 matmul", (256, 256, 256), _product, _matmul, "float64"),
    Case("f64 softmax", (256, 512), _one, lambda m, x: m.softmax(x), "float64"),
    Case("f16 MLP", (64, 128, 256, 64), _mlp_shapes, _mlp, "float16", is_scaled=True),
    Case("i32 a * b + a", (512, 512), _two, lambda m, a, b: a * b + a, "int32"),
)


def drawn_cases(seed):
    """Each of the 13 with less work in odd sizes, and with more in any sizes."""
    generator, cases = random.Random(seed), []
    for case in THIRTEEN:
        for (low, high), parity in (((0.03, 0.3), 1), ((1.5, 5), 0)):
            scale = generator.uniform(low, high) ** (1 / len(case.sizes))
            sizes = (round(n * scale * generator.uniform(0.8, 1.25)) for n in case.sizes)
            cases.append(
                Case(
                    case.title, tuple(max(1, n | parity) for n in sizes), case.shapes, case.function
                )
            )
    return tuple(cases)


def all_cases(seed=0):
    return (*THIRTEEN, *OTHERS, *drawn_cases(seed))
