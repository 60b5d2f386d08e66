"""What the card says of a plan's kernels: their loops, and why each one's result is stored."""

import itertools
from collections.abc import Iterator
from typing import Any

from knok_lab.analysis.kernels import Kernels, Link
from knok_lab.schedule.plan import Copy, Launch, Plan, Repeat, walk
from knok_lab.schedule.printer import loop_nest


def _tensor_names(plan: Plan, arguments: list[str]) -> Iterator[list[str]]:
    """For each launch, its buffers: an argument's name, or `out3` for what kernel 3 wrote."""
    names, numbers = dict(enumerate(arguments)), itertools.count(1)

    def name_of(buffer: int) -> str:
        return names.get(buffer, f"buffer{buffer}")

    for step, _ in walk(plan.schedule.steps):
        if isinstance(step, Copy) and step.target >= len(arguments):
            names[step.target] = name_of(step.source)
        elif isinstance(step, Repeat):
            names |= {row: f"row_of_{name_of(whole)}" for row, whole in step.read}
            launches = (x for x, _ in walk(step.body) if isinstance(x, Launch))
            changed = (buffer for launch in launches for buffer in plan.targets(launch))
            carries = {*changed, *(carry for carry, _ in step.swapped)}
            names |= {buffer: f"carry{buffer}" for buffer in carries if buffer >= len(arguments)}
        elif isinstance(step, Launch):
            targets, number = plan.targets(step), next(numbers)
            read_names = list(map(name_of, step.buffers[len(targets) :]))
            for place, target in enumerate(targets):
                if target >= len(arguments):
                    names[target] = f"out{number}" + (f"_{place + 1}" if place else "")
            yield [*map(name_of, targets), *read_names]


def plan_text(kernels: Kernels, plan: Plan) -> str:
    """Each launch's loops, under the reason that its result is stored."""
    launches = plan_documents(kernels, plan)
    blocks = ([f"# {x['reason']}", *(line["text"] for line in x["nest"])] for x in launches)
    return "\n\n".join(map("\n".join, blocks))


def plan_documents(kernels: Kernels, plan: Plan) -> Iterator[dict[str, Any]]:
    """For each launch, `nest` and `reason` of `Kernel` in document.ts."""
    parameters = enumerate(kernels.provenance.program.function.parameters)
    arguments = [value.name or f"array{place}" for place, value in parameters]
    launches = zip(plan.launches, plan.origins, _tensor_names(plan, arguments), strict=True)
    for (launch, _), origins, names in launches:
        nest = []
        for text, terms in loop_nest(plan.kernels[launch.kernel], names, launch.starts):
            chains = filter(None, (origins.terms[term] for term in terms))
            nest.append({"text": text, "link": Link(kernels.ops_of(chains)).as_document()})
        is_scratch = plan.schedule.buffers[launch.buffers[0]].role == "scratch"
        kept = "One tile of {} is kept in the cache" if is_scratch else "{} is stored"
        reasons = zip(names, origins.reasons, strict=False)
        sentences = (f"{kept.format(name)}, because {reason.value}." for name, reason in reasons)
        yield {"nest": nest, "reason": " ".join(sentences)}
