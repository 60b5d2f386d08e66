"""Tries the compile choices for a graph, and remembers the fastest that is right."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from knok_lab.analysis.check import MEMORY_COPIES, check_results
from knok_lab.analysis.contest import contest
from knok_lab.compiler.native import NativeProgram
from knok_lab.compiler.tuning import Choices, remember
from knok_lab.ir.errors import CompileError, OptionError, no_reference
from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import format_seconds

_TIMING_SHARE = 0.3  # of the budget
_LONGEST_TIMING = 0.3  # seconds for each choice


@dataclass(frozen=True, repr=False)
class Tuning:
    seconds: dict[Choices, float]  # of each that was tried and right, from the one it began with
    winner: Choices
    speedup: float
    untried: int

    def __repr__(self) -> str:
        lines = [
            f"{'→' if choices == self.winner else ' '} {format_seconds(seconds):>8}  {choices}"
            for choices, seconds in self.seconds.items()
        ]
        verdict = f"It is now {self.speedup:.2f}× as fast." if self.speedup > 1 else ""
        lines.append(verdict or "No other choice was faster beyond noise.")
        return "\n".join(
            lines + ([f"{self.untried} choices did not fit the budget."] if self.untried else [])
        )


def _candidates(program: NativeProgram) -> list[Choices]:
    """From the current choices outward, with those that need no new compile first."""
    start = program.choices
    distinct: dict[tuple[str, ...], Choices] = {}  # by the kernels that they give
    for packs, chains in itertools.product(
        (start.packs, None, True, False), (start.chains, not start.chains)
    ):
        choices = replace(start, packs=packs, chains=chains)
        distinct.setdefault(tuple(x.key for x in program.plan_with(choices).kernels), choices)
    turns = itertools.product(distinct.values(), (start.is_threaded, not start.is_threaded))
    return [replace(choices, is_threaded=is_threaded) for choices, is_threaded in turns]


def tune(instance: Instance, arguments: Sequence[Array], budget: float) -> Tuning:
    if instance.target.kind.backend != "llvm-cpu":
        raise OptionError(
            f"{instance.target.name} has no choices to tune", "Compare flags with kl.sweep."
        )
    if not isinstance(program := instance.program, NativeProgram):
        raise no_reference()
    instance.require_memory("tuning", MEMORY_COPIES)
    deadline = time.perf_counter() + (1 - _TIMING_SHARE) * budget
    expected, candidates = instance.baseline.reference(arguments), _candidates(program)
    tried: dict[Choices, Instance] = {}
    while candidates and (not tried or time.perf_counter() < deadline):
        variant = replace(instance, choices=(choices := candidates.pop(0)))
        try:
            results = variant.run(arguments)
        except CompileError:
            if not tried:
                raise
            continue
        if not tried or check_results(variant, arguments, expected, results, budget / 10).passed:
            tried[choices] = variant
    each = min(_LONGEST_TIMING, _TIMING_SHARE * budget / len(tried))
    rounds = dict(
        zip(
            tried,
            contest([(instance, arguments) for instance in tried.values()], each),
            strict=True,
        )
    )
    winner, speedup = next(iter(rounds)), 1.0
    for choices, timed in rounds.items():
        ratio, is_real = timed.against(next(iter(rounds.values())))
        winner, speedup = (choices, ratio) if is_real and ratio > speedup else (winner, speedup)
    remember(instance.program.function, instance.target, instance.flags, winner)
    seconds = {choices: timed.whole.median for choices, timed in rounds.items()}
    return Tuning(seconds, winner, speedup, len(candidates))
