"""An RNN written with scan, beside JAX's, and its cold compile time."""

import os
import tempfile
import time

import numpy as np
from rounds import Contenders

import knok_lab as kl
from knok_lab import f32


def inputs(steps, batch, width):
    generator = np.random.default_rng(0)
    xs = generator.standard_normal((steps, batch, width), np.float32)
    return xs, generator.standard_normal((width, width), np.float32) / width


def states(m, scan, xs, w):
    return scan(lambda h, x: (m.tanh(h @ w + x),) * 2, m.zeros(xs.shape[1:]), xs)[1]


@kl.graph
def rnn(xs: f32["T", "B", "H"], w: f32["H", "H"]):
    return states(kl, kl.scan, xs, w)


def with_knok_lab(*sizes):
    arrays = inputs(*sizes)
    return lambda: rnn(*arrays)


def with_jax(*sizes):
    import jax

    jitted, arrays = jax.jit(lambda *xs: states(jax.numpy, jax.lax.scan, *xs)), inputs(*sizes)
    return lambda: np.asarray(jitted(*arrays))


if __name__ == "__main__":
    os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()
    rnn.specialize(T=3, B=3, H=3).compile()  # starts the compiler
    contenders = Contenders({"knok-lab": with_knok_lab, "JAX": with_jax})
    print("| Steps, batch, width | Compile, s | knok-lab, µs | JAX jit, µs | Ratio |")
    print("| --- | --: | --: | --: | --: |")
    for sizes in ((2, 8, 64), (1000, 8, 64), (1000, 1, 8), (1000, 64, 256)):
        start = time.perf_counter()
        rnn.specialize(**dict(zip("TBH", sizes, strict=True))).compile()
        compiling = time.perf_counter() - start
        kl.assert_close(*contenders.prepare(*sizes).values(), atol=1e-5)
        ours, theirs = contenders.seconds().values()
        times = f"{compiling:.2f} | {ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | {theirs / ours:.2f}"
        print("| {:,}, {}, {} |".format(*sizes), times, "|")
