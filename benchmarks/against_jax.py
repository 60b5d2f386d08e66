"""knok-lab beside JAX jit, with ordinary NumPy arrays in and out. Words pick cases by name."""

import statistics
import sys
from types import SimpleNamespace

import numpy as np
from cases import CASES
from rounds import Contenders

import knok_lab as kl


def with_knok_lab(number):
    graph, inputs = CASES[number].graph(), CASES[number].inputs()
    return lambda: graph(*inputs)


def with_jax(number):
    import jax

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


def main(words):
    contenders = Contenders({"knok-lab": with_knok_lab, "JAX": with_jax})
    print("| Case | knok-lab, µs | JAX jit, µs | Ratio |\n| --- | --: | --: | --: |")
    ratios = []
    for number, case in enumerate(CASES):
        if not words or any(word in case.name for word in words):
            ours, theirs = contenders.prepare(number).values()
            kl.assert_close(ours, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).max())
            ours, theirs = contenders.seconds().values()
            ratios.append(theirs / ours)
            print(f"| {case.name} | {ours * 1e6:,.1f} | {theirs * 1e6:,.1f} | {ratios[-1]:.2f} |")
    print(f"| **Geometric mean** | | | **{statistics.geometric_mean(ratios):.2f}** |")


if __name__ == "__main__":
    main(sys.argv[1:])
