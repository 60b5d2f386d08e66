"""The cost of a call that does almost nothing, for each way of giving its arguments."""

import timeit

import numpy as np

import knok_lab as kl
from knok_lab import InOut, f32


@kl.graph
def scaled(x: f32[4], scale: f32):
    return x * scale


@kl.graph
def add_to(total: InOut[f32[4]], x: f32[4]):
    total += x


if __name__ == "__main__":
    x, scale = np.ones(4, np.float32), np.array(2, np.float32)
    total, variable, doubles = x.copy(), kl.Variable(x), x.astype(np.float64)
    engine, artifact = kl.Engine(), scaled.compile()
    calls = {
        "Arrays of the declared types": lambda: scaled(x, scale),
        "The same, through an `Engine`": lambda: engine.run(artifact, x, scale),
        "A `Variable`": lambda: scaled(variable, scale),
        "An `InOut` array": lambda: add_to(total, x),
        "A Python number": lambda: scaled(x, 2.0),
        "A keyword": lambda: scaled(x, scale=scale),
        "An array of another type": lambda: scaled(doubles, scale),
    }
    print("| Arguments | µs |\n| --- | --: |")
    for title, call in calls.items():
        call()
        print(f"| {title} | {min(timeit.repeat(call, number=2000)) / 2e-3:.1f} |")
