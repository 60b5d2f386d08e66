"""The 13 cases. Each `with_` function takes a case's number, and gives the call to time."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np


@dataclass(frozen=True)
class Case:
    name: str
    shapes: tuple[tuple[int, ...], ...]
    function: Callable  # of a library's ops, then the inputs

    def inputs(self):
        generator = np.random.default_rng(0)
        return [generator.standard_normal(shape, np.float32) for shape in self.shapes]

    def graph(self):
        import knok_lab as kl  # a GPU bundle uses the rest of this file without it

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


def with_knok_lab(number):
    graph, inputs = CASES[number].graph(), CASES[number].inputs()
    return lambda: graph(*inputs)


def with_jax(number, platform="cpu"):
    import jax

    jax.config.update("jax_default_device", jax.devices(platform)[0])
    jax.config.update("jax_default_matmul_precision", "highest")  # not TF32

    def conv2d(x, kernel):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)

    ops = SimpleNamespace(
        relu=jax.nn.relu,
        exp=jax.numpy.exp,
        tanh=jax.numpy.tanh,
        softmax=jax.nn.softmax,
        conv2d=conv2d,
        layer_norm=lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
        attention=lambda q, k, v: jax.nn.softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v,
    )
    jitted, inputs = jax.jit(lambda *xs: CASES[number].function(ops, *xs)), CASES[number].inputs()
    return lambda: np.asarray(jitted(*inputs))


def with_torch(number, platform="cpu"):
    import torch
    from torch.nn import functional

    def conv2d(x, kernel):
        channels_first = functional.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1))
        return channels_first.permute(0, 2, 3, 1)

    ops = SimpleNamespace(
        relu=torch.relu,
        exp=torch.exp,
        tanh=torch.tanh,
        softmax=lambda x: torch.softmax(x, -1),
        conv2d=conv2d,
        layer_norm=lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        attention=functional.scaled_dot_product_attention,
    )
    torch.backends.cudnn.allow_tf32 = False
    device, inputs = "cuda" if platform == "gpu" else "cpu", CASES[number].inputs()

    def run():
        tensors = (torch.from_numpy(array).to(device) for array in inputs)
        return CASES[number].function(ops, *tensors).contiguous().cpu().numpy()

    return run
