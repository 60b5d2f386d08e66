"""From an edit to a result: knok-lab beside JAX, torch.compile and bare iree-compile.

Each time is for sizes that its process has not seen, after that process has compiled once.
"""

import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()
os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()

import peers
from iree.compiler.tools.binaries import find_tool
from workloads import OTHERS, THIRTEEN

REPEATS = 5


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def first_call(prepare, case):
    peers.all_cases = lambda _: [case]
    return seconds(prepare(0))


def first_sight(case):
    """Until the card has the picture and the reference's result."""
    return seconds(lambda: case.graph().job({}, {}).draw())


def bare(case):
    program = case.graph().job({}, {}).instance.program
    path = Path(tempfile.mkdtemp(), "input.mlir")
    path.write_text(program.text("input"))
    command = [find_tool("iree-compile"), path, *program.flags, "-o", path.with_suffix(".vmfb")]
    return seconds(lambda: subprocess.run(command, check=True))


def edited(case):
    """After the case itself, the same with its last op changed."""
    first_call(peers.with_knok_lab, case)
    return first_call(
        peers.with_knok_lab, replace(case, function=lambda *xs: case.function(*xs) * 2)
    )


STEPS = {
    "knok-lab: picture and reference result": first_sight,
    "JAX: first call": lambda case: first_call(peers.with_jax, case),
    "knok-lab: first call": lambda case: first_call(peers.with_knok_lab, case),
    "knok-lab: first call after editing one line": edited,
    "`iree-compile` alone": bare,
    "torch.compile: first call": lambda case: first_call(peers.with_torch_compile, case),
}

if __name__ == "__main__":
    print("| Step | MLP, ms | Transformer block, ms |\n| --- | --: | --: |")
    times = {}
    for repeat in range(1 + REPEATS):
        for place, (step, measure) in enumerate(STEPS.items()):
            for case in (THIRTEEN[7], OTHERS[0]):
                rows = case.sizes[0] + repeat * len(STEPS) + place
                own = measure(replace(case, sizes=(rows, *case.sizes[1:])))
                times.setdefault(step, {}).setdefault(case, []).append(own)
    for step, cases in times.items():
        medians = (f"{statistics.median(own[1:]) * 1e3:,.0f}" for own in cases.values())
        print("| {} | {} | {} |".format(step, *medians))
