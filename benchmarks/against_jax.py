"""knok-lab beside JAX jit, with ordinary NumPy arrays in and out. Words pick cases by name."""

import statistics
import sys

import numpy as np
from rounds import Contenders
from workloads import CASES, with_jax, with_knok_lab

import knok_lab as kl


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
