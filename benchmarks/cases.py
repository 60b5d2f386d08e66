"""The 13 cases. Each has input shapes and one function for each library."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import knok_lab as kl


@dataclass(frozen=True)
class Case:
    name: str
    shapes: tuple[tuple[int, ...], ...]
    function: Callable  # of a library's ops, then the inputs

    def inputs(self):
        generator = np.random.default_rng(0)
        return [generator.standard_normal(shape, np.float32) for shape in self.shapes]

    def graph(self):
        types = [kl.f32[shape] for shape in self.shapes]
        parameters = ", ".join(f"x{n}: types[{n}]" for n in range(len(types)))
        arguments = ", ".join(f"x{n}" for n in range(len(types)))
        scope = {"types": types, "function": self.function, "kl": kl}
        exec(f"def case({parameters}): return function(kl, {arguments})", scope)
        return kl.graph(scope["case"])


def _mlp(m, x, w1, b1, w2, b2):
    return m.relu(x @ w1 + b1) @ w2 + b2


CASES = (
    Case("relu(x + 1), 2x2", ((2, 2),), lambda m, x: m.relu(x + 1)),
    Case("matmul 128", ((128, 128),) * 2, lambda m, a, b: a @ b),
    Case("batched matmul 16x128x128", ((16, 128, 128),) * 2, lambda m, a, b: a @ b),
    Case(
        "relu(exp + tanh / 2), 1024x1024",
        ((1024, 1024),) * 2,
        lambda m, a, b: m.relu(m.exp(a) + m.tanh(b) / 2),
    ),
    Case("row sums 512x512", ((512, 512),), lambda m, x: x.sum(axis=1)),
    Case("softmax 512x1024", ((512, 1024),), lambda m, x: m.softmax(x)),
    Case("transpose 512x256", ((512, 256),), lambda m, x: x.T),
    Case("MLP 64x128x256x64", ((64, 128), (128, 256), (256,), (256, 64), (64,)), _mlp),
    Case(
        "conv 8x32x32x3, 3x3 to 16", ((8, 32, 32, 3), (3, 3, 3, 16)), lambda m, *xs: m.conv2d(*xs)
    ),
    Case(
        "conv 58x58x64, 3x3 to 64", ((1, 58, 58, 64), (3, 3, 64, 64)), lambda m, *xs: m.conv2d(*xs)
    ),
    Case("matmul 1024", ((1024, 1024),) * 2, lambda m, a, b: a @ b),
    Case("layer norm 1024x768", ((1024, 768), (768,), (768,)), lambda m, *xs: m.layer_norm(*xs)),
    Case("attention 8x256x64", ((8, 256, 64),) * 3, lambda m, *xs: m.attention(*xs)),
)
