import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import knok_lab as kl
from knok_lab.compiler.targets import find_target
from knok_lab.ir.types import as_dtype
from knok_lab.runtime.calls import load_module

# In CI a missing device fails the tests instead.
needs_vulkan = pytest.mark.skipif(
    "CI" not in os.environ and bool(find_target("vulkan").obstacle), reason="no Vulkan device"
)


def misaligned(array, offset=4):
    memory = np.zeros(array.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    view = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


# The same values, as they may lie in memory.
LAYOUTS = {
    "plain": np.array,
    "column-major": lambda x: np.array(x, order="F"),
    "column of a table": lambda x: np.stack([x, x], -1)[..., 1],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "misaligned": lambda x: misaligned(x, x.itemsize),
    "off the cache line": lambda x: misaligned(x, 16),
}


def program_of(graph):
    return graph.with_inputs((), {})[0].program


def run_on_irees_runtime(instance, arguments):
    """The same plan and kernels, in the module that `export` writes."""
    results = load_module(instance.program.iree_binary, "local-task")(arguments)
    return list(map(np.asarray, results))


def type_of(array):
    return as_dtype(array.dtype)[array.shape]


def graph_for(function, *arrays, target="cpu"):
    """`function` as a graph whose parameters have these arrays' types."""

    def body(*tensors):
        return function(*tensors)

    names = [f"x{number}" for number in range(len(arrays))]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    body.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    body.__annotations__ = dict(zip(names, map(type_of, arrays), strict=True))
    return kl.graph(body, target=target)


def run(function, *arrays, target="cpu"):
    arrays = [np.asarray(array) for array in arrays]
    return graph_for(function, *arrays, target=target)(*arrays)


def normal(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def numbers_of_every_size(dtype):
    """Of both signs, with many of ordinary size."""
    generator = np.random.default_rng(0)
    info = np.finfo(dtype)
    sizes = 2.0 ** generator.uniform(info.minexp + 2, info.maxexp - 1, 3000)
    ordinary = [generator.uniform(-reach, reach, 2000) for reach in (1, 8, 100, 700)]
    near = [1 + generator.normal(size=500) * 1e-4, np.arange(1, 500) * np.pi / 2]
    return np.concatenate([sizes, -sizes, *ordinary, *near, [1e-30, 1e6, 1e10]]).astype(dtype)


_SCRIPT_START = """
import gc, os, signal, threading, time
import numpy as np
import knok_lab as kl
from knok_lab import InOut, f32
"""


def run_script(code):
    """In a process of its own. Gives what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", _SCRIPT_START + code], capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()
