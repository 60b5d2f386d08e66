"""Whole models, each written in one cell, against float64 NumPy."""

import numpy as np
import oracles
import pytest
from helpers import needs_vulkan, normal

import knok_lab as kl

BLOCK = """
def block(x: T["B", 24, 64], gains: T[2, 64], qkv: T[64, 192], out: T[64, 64],
          up: T[64, 256], down: T[256, 64]):
    heads = (layer_norm(x, gains[0]) @ qkv).reshape(len(x), 24, 3, 4, 16)
    q, k, v = heads.transpose(2, 0, 3, 1, 4)
    mixed = attention(q, k, v, causal=True)
    x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ out
    return x + gelu(layer_norm(x, gains[1]) @ up) @ down
"""
CNN = """
def cnn(images: T["B", 14, 14, 3], first: T[3, 3, 3, 16], bias: T[16], second: T[3, 3, 8, 32],
        head: T[32, 10]):
    h = max_pool2d(relu(conv2d(images, first, padding="same") + bias))
    h = silu(conv2d(h, second, stride=2, padding=1, groups=2))
    return log_softmax(avg_pool2d(h).mean(axis=(1, 2)) @ head)
"""


def numpy_block(x, gains, qkv, out, up, down):
    parts = np.split(oracles.layer_norm(x, gains[0]) @ qkv, 12, axis=-1)
    mask = oracles.causal(24, 24)
    x = x + np.concatenate([oracles.attention(*parts[h::4], mask) for h in range(4)], -1) @ out
    return x + oracles.gelu(oracles.layer_norm(x, gains[1]) @ up) @ down


def numpy_cnn(images, first, bias, second, head):
    border = (1, 1), (1, 1)
    h = np.maximum(oracles.conv2d(images, first, padding=border) + bias, 0)
    h = oracles.conv2d(oracles.pool(np.max, h, (2, 2), (2, 2)), second, (2, 2), border, groups=2)
    scores = (h / (1 + np.exp(-h))).mean((1, 2)) @ head
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


MODELS = {"block": (BLOCK, numpy_block), "cnn": (CNN, numpy_cnn)}


def model_and_arguments(notebook, name, dtype, target="cpu"):
    notebook.shell.user_ns["T"] = dtype
    notebook.graph(MODELS[name][0], f"-q --target {target}")
    graph = notebook[name]
    data, *weights = (value.type.shape for value in graph.specialize(B=3).ir.parameters)
    scaled = [normal(*s, seed=n) / np.sqrt(np.prod(s[:-1])) for n, s in enumerate(weights, 1)]
    return graph, [array.astype(dtype.dtype) for array in (normal(*data), *scaled)]


@pytest.mark.parametrize("dtype", [kl.f32, kl.f16, kl.bf16], ids=str)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("target", ["cpu", pytest.param("vulkan", marks=needs_vulkan)])
def test_a_model_matches_float64_numpy(notebook, name, dtype, target):
    graph, arguments = model_and_arguments(notebook, name, dtype, target)
    expected = MODELS[name][1](*(array.astype(np.float64) for array in arguments))
    result = graph(*arguments)
    last_places = 2 if dtype.is_half else 8
    assert result.dtype == dtype.dtype
    kl.assert_close(result, expected, rtol=0, atol=last_places * dtype.eps * abs(expected).max())
    assert graph.check(*arguments).passed


@pytest.mark.parametrize("turn", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_a_model_compiles_for_each_gpu(notebook, name, turn):
    """Each model pairs the types with the GPUs in another way."""
    dtype, gpu = (
        (kl.f32, kl.f16, kl.bf16)[turn],
        ("cuda", "hip", "metal")[(turn + list(MODELS).index(name)) % 3],
    )
    artifact = model_and_arguments(notebook, name, dtype)[0].specialize(B=3).compile(gpu)
    assert [variant.driver for variant in artifact.variants] == [gpu]
