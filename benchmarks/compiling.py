"""From an edit to a result: knok-lab beside its release, JAX, torch.compile and bare iree-compile.

Each time is for an empty cache and for sizes that its process has not seen, after that process
has compiled once.
"""

import gc
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import peers
from released import RELEASE, as_released
from rounds import Contenders
from workloads import OTHERS, THIRTEEN

REPEATS = 7
CASES = THIRTEEN[7], OTHERS[0]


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
    from iree.compiler.tools.binaries import find_tool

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
    "picture and reference result": first_sight,
    "first call": lambda case: first_call(peers.with_knok_lab, case),
    "first call after editing one line": edited,
    "JAX: first call": lambda case: first_call(peers.with_jax, case),
    "torch.compile: first call": lambda case: first_call(peers.with_torch_compile, case),
    "`iree-compile` alone": bare,
}
COMPARED = "first call", "first call after editing one line"


def measuring(step, number, more_rows):
    case = CASES[number]
    os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()
    gc.collect()  # earlier graphs keep their kernels in memory
    return lambda: STEPS[step](replace(case, sizes=(case.sizes[0] + more_rows, *case.sizes[1:])))


if __name__ == "__main__":
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()
    ours, released = Contenders({"": measuring}), Contenders({RELEASE: as_released(measuring)})
    times = {}
    for repeat in range(1 + REPEATS):
        for place, step in enumerate(STEPS):
            for number in range(len(CASES)):
                for process in (ours, released) if step in COMPARED else (ours,):
                    found = process.prepare(step, number, repeat * len(STEPS) + place)
                    for name, taken in found.items():
                        times.setdefault((step, name), ([], []))[number].append(taken)
    medians = {key: [statistics.median(x[1:]) for x in cases] for key, cases in times.items()}
    print(f"| Step | MLP, ms | of {RELEASE}'s | Transformer block, ms | of {RELEASE}'s |")
    print("| --- | --: | --: | --: | --: |")
    for step in STEPS:
        pairs = zip(medians[step, ""], medians.get((step, RELEASE), (None, None)), strict=True)
        cells = (f"{new * 1e3:,.0f} | {f'{new / old:.2f}' if old else ''}" for new, old in pairs)
        print(f"| {step[0].upper()}{step[1:]} |".replace("Torch", "torch"), " | ".join(cells), "|")
