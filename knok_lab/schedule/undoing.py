"""Adds the steps that let a failed call put back what it overwrote in its arguments."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from knok_lab.schedule.cores import Core
from knok_lab.schedule.drafts import Draft, DraftLaunch, DraftStep
from knok_lab.schedule.kernels import written_runs
from knok_lab.schedule.plan import Branch, Commit, Copy, Origins, Repeat, Save, walk


def _written_arguments(draft: Draft, step: DraftStep) -> list[int]:
    targets: Sequence[int] = [step.target] if isinstance(step, Copy) else []
    if isinstance(step, DraftLaunch):
        targets = step.buffers[: step.use.kernel.written]
    return [x for x in map(draft.find, targets) if draft.buffers[x].role == "argument"]


def with_saves(draft: Draft, steps: Sequence[DraftStep], core: Core) -> list[DraftStep]:
    """Each part is saved before it is written. If they add up to half, the whole is, once."""
    risky = list(itertools.takewhile(lambda step: not isinstance(step, Commit), steps))
    written: Counter[int] = Counter()
    step: DraftStep
    for step, repeats in walk(risky):
        for argument in _written_arguments(draft, step):
            size = draft.buffers[argument].type.size
            is_part = isinstance(step, DraftLaunch) and step.use.fused.nodes[0].op != "cumsum"
            written[argument] += repeats * (step.use.kernel.formula.size if is_part else size)
    wholes = [b for b, count in written.items() if 2 * count >= draft.buffers[b].type.size]

    def saving(steps: Sequence[DraftStep]) -> Iterator[DraftStep]:
        for step in steps:
            if isinstance(step, Repeat):
                step = step._replace(body=tuple(saving(step.body)))
            elif isinstance(step, Branch):
                step = Branch(step.condition, *(tuple(saving(side)) for side in step[1:]))
            for argument in set(_written_arguments(draft, step)).difference(wholes):
                listing, length = written_runs(step.use, core)
                held = dict(zip(step.use.tensors, step.buffers, strict=True))
                held[listing.tensors[0]] = starts = draft.temporary(listing.tensors[0].type)
                chain = step.origins.nodes[0]
                terms = (chain,) * len(listing.kernel.formula.terms)
                origins = Origins(terms, (chain,), listing.fused.reasons)
                yield DraftLaunch(listing, tuple(held[x] for x in listing.tensors), origins)
                yield Save(argument, starts, length)
            yield step

    first = [Save(argument, None, draft.buffers[argument].type.size) for argument in wholes]
    return [*first, *saving(risky), *steps[len(risky) :]]
