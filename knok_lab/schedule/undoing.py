"""Adds the steps that let a failed call put back what it overwrote in its arguments."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from knok_lab.schedule.drafts import Draft, DraftLaunch, DraftStep
from knok_lab.schedule.kernels import written_runs
from knok_lab.schedule.plan import Branch, Commit, Copy, Origins, Repeat, Save, walk
from knok_lab.schedule.tiles import Registers


def _written_argument(draft: Draft, step: DraftStep) -> int | None:
    if not isinstance(step, DraftLaunch | Copy):
        return None
    target = draft.find(step.target if isinstance(step, Copy) else step.buffers[0])
    return target if draft.buffers[target].role == "argument" else None


def with_saves(draft: Draft, steps: Sequence[DraftStep], registers: Registers) -> list[DraftStep]:
    """Each part is saved before it is written. If they add up to half, the whole is, once."""
    risky = list(itertools.takewhile(lambda step: not isinstance(step, Commit), steps))
    written: Counter[int] = Counter()
    step: DraftStep
    for step, repeats in walk(risky):
        if (argument := _written_argument(draft, step)) is not None:
            size = draft.buffers[argument].type.size
            is_part = isinstance(step, DraftLaunch) and step.use.fused.nodes[0].op != "cumsum"
            written[argument] += repeats * (step.use.kernel.formula.size if is_part else size)
    wholes = [b for b, count in written.items() if 2 * count >= draft.buffers[b].type.size]

    def saving(steps: Sequence[DraftStep]) -> Iterator[DraftStep]:
        for step in steps:
            argument = _written_argument(draft, step)
            if isinstance(step, Repeat):
                step = step._replace(body=tuple(saving(step.body)))
            elif isinstance(step, Branch):
                step = Branch(step.condition, *(tuple(saving(side)) for side in step[1:]))
            elif argument is not None and argument not in wholes:
                listing, length = written_runs(step.use, registers)
                held = dict(zip(step.use.tensors, step.buffers, strict=True))
                held[listing.tensors[0]] = starts = draft.temporary(listing.tensors[0].type)
                chain = step.origins.nodes[0]
                terms = (chain,) * len(listing.kernel.formula.terms)
                origins = Origins(terms, (chain,), listing.fused.reason)
                yield DraftLaunch(listing, tuple(held[x] for x in listing.tensors), origins)
                yield Save(argument, starts, length)
            yield step

    first = [Save(argument, None, draft.buffers[argument].type.size) for argument in wholes]
    return [*first, *saving(risky), *steps[len(risky) :]]
