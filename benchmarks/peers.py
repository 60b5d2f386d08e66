"""Each `with_` function takes a case's number and a seed, and gives the call to time.

The call takes ordinary NumPy arrays and gives them, in row-major order.
"""

import math
from types import SimpleNamespace

import numpy as np
from workloads import all_cases


def each_result(results, convert):
    return tuple(map(convert, results)) if isinstance(results, tuple) else convert(results)


def with_knok_lab(number, seed=0):
    case = all_cases(seed)[number]
    graph, inputs = case.graph(), case.inputs()
    return lambda: graph(*inputs)


def with_numpy(number, seed=0):
    from scipy.special import erf

    def softmax(x):
        weights = x - x.max(-1, keepdims=True)
        np.exp(weights, out=weights)
        weights /= weights.sum(-1, keepdims=True)
        return weights

    def layer_norm(x, weight, bias):
        centred = x - x.mean(-1, keepdims=True)
        centred /= np.sqrt(np.vecdot(centred, centred)[..., None] / x.shape[-1] + 1e-5)
        return centred * weight + bias

    def conv2d(x, kernel):
        windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], (1, 2))
        return np.tensordot(windows.transpose(0, 1, 2, 4, 5, 3), kernel, 3)

    def max_pool2d(x):
        x = x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2]
        rows = np.maximum(x[:, ::2], x[:, 1::2])
        return np.maximum(rows[:, :, ::2], rows[:, :, 1::2])

    ops = SimpleNamespace(
        relu=lambda x: np.maximum(x, 0),
        gelu=lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
        attention=lambda q, k, v: softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v,
        **{
            f.__name__: f
            for f in (np.exp, np.tanh, np.sign, softmax, layer_norm, conv2d, max_pool2d)
        },
    )
    case = all_cases(seed)[number]
    inputs = case.inputs()
    return lambda: each_result(case.function(ops, *inputs), np.ascontiguousarray)


def with_jax(number, seed=0):
    import jax

    case = all_cases(seed)[number]
    jax.config.update("jax_default_device", jax.devices("cpu")[0])
    jax.config.update("jax_enable_x64", case.dtype == "float64")

    def conv2d(x, kernel):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)

    window = 1, 2, 2, 1
    ops = SimpleNamespace(
        relu=jax.nn.relu,
        exp=jax.numpy.exp,
        tanh=jax.numpy.tanh,
        sign=jax.numpy.sign,
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        softmax=jax.nn.softmax,
        conv2d=conv2d,
        max_pool2d=lambda x: jax.lax.reduce_window(
            x, -np.inf, jax.lax.max, window, window, "VALID"
        ),
        layer_norm=lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
        attention=lambda q, k, v: jax.nn.softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v,
    )
    jitted, inputs = jax.jit(lambda *xs: case.function(ops, *xs)), case.inputs()
    return lambda: each_result(jitted(*inputs), np.asarray)


def torch_function(case):
    """From tensors to tensors."""
    import torch
    from torch.nn import functional

    def on_images(op):
        return lambda x, *rest: op(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)

    ops = SimpleNamespace(
        relu=torch.relu,
        exp=torch.exp,
        tanh=torch.tanh,
        sign=torch.sign,
        gelu=functional.gelu,
        softmax=lambda x: torch.softmax(x, -1),
        conv2d=on_images(lambda x, kernel: functional.conv2d(x, kernel.permute(3, 2, 0, 1))),
        max_pool2d=on_images(lambda x: functional.max_pool2d(x, 2)),
        layer_norm=lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        attention=functional.scaled_dot_product_attention,
    )
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    return lambda *tensors: each_result(case.function(ops, *tensors), torch.Tensor.contiguous)


def with_torch(number, seed=0, *, compiles=False):
    import torch

    case = all_cases(seed)[number]
    function, inputs = torch_function(case), case.inputs()
    if compiles:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    return lambda: each_result(function(*map(torch.from_numpy, inputs)), torch.Tensor.numpy)


def with_torch_compile(number, seed=0):
    return with_torch(number, seed, compiles=True)


def with_onnx_runtime(number, seed=0):
    import onnxruntime
    from onnx_cases import model_of

    case = all_cases(seed)[number]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model_of(case).SerializeToString(), options)
    feed = {f"x{place}": array for place, array in enumerate(case.inputs())}
    if len(session.get_outputs()) > 1:
        return lambda: tuple(session.run(None, feed))
    return lambda: session.run(None, feed)[0]


CONTENDERS = {
    "knok-lab": with_knok_lab,
    "NumPy": with_numpy,
    "JAX jit": with_jax,
    "PyTorch": with_torch,
    "torch.compile": with_torch_compile,
    "ONNX Runtime": with_onnx_runtime,
}
