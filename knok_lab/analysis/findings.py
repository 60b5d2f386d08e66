"""Why a graph takes the time that it does, in plain words."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from knok_lab.analysis.kernels import Kernels, Launch
from knok_lab.analysis.layers import unnumbered
from knok_lab.analysis.profile import Kernel, Profile
from knok_lab.analysis.roofline import Peaks
from knok_lab.analysis.totals import equal_kernels, shared_name
from knok_lab.compiler.planned import PlannedProgram
from knok_lab.runtime.memory import format_bytes
from knok_lab.runtime.timing import format_seconds
from knok_lab.schedule.plan import Plan
from knok_lab.schedule.reasons import Reason
from knok_lab.schedule.tiles import Tiling

_NOTABLE_SHARE = 0.15  # of the kernels' time
_MANY_GROUPS, _SLOWEST_OF_MANY = 8, 4  # of equal kernels, where none need have such a share
_NOTABLE_PACKING = 0.05
_NEAR_THE_ROOF = 0.45
_LARGE_TENSOR = 2**20
_MOST_TENSORS = 3
_ARITHMETIC = re.compile(r"\tv?(?:add|sub|mul|div|max|min|sqrt|fn?m(?:add|sub)\d+)([sp])[sd]\t")


@dataclass(frozen=True)
class Finding:
    kind: str  # as docs/tuning.md lists them
    text: str
    seconds: float  # at stake: the most that a call could gain
    kernels: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return self.text


def _scalar_kernels(kernels: Kernels) -> set[int]:
    """Those whose code does its floating-point arithmetic one number at a time."""
    program = kernels.provenance.program
    if isinstance(program, PlannedProgram):  # which says so without a listing
        tilings = (
            program.plan.kernels[launch.kernel].tiling for launch, _ in program.plan.launches
        )
        return {n for n, x in enumerate(tilings, 1) if isinstance(x, Tiling) and x.lanes == 1}
    counts: Counter[tuple[str, str]] = Counter()
    for line, _, symbol in program.code_lines():
        if found := _ARITHMETIC.match(line):
            counts[symbol, found[1]] += 1
    symbols = {symbol for symbol, _ in counts if counts[symbol, "s"] > 4 * counts[symbol, "p"]}
    return {number for symbol in symbols for number in kernels.link_code("", symbol).kernels}


def _limit(
    group: Sequence[Kernel], whole: float, peaks: Peaks, scalar_kernels: Callable[[], set[int]]
) -> Finding:
    first, seconds = group[0], sum(kernel.seconds for kernel in group)
    rate, traffic = (len(group) * amount / seconds for amount in (first.flops, first.bytes))
    computing = min(1, rate / peaks.flops)
    moving = min(1, traffic / peaks.bandwidth(first.bytes / first.runs))
    if moving >= max(computing, _NEAR_THE_ROOF):
        kind = "memory-bound"
        text = f"is memory-bound: it moves {traffic / 1e9:.0f} GB/s, {moving:.0%} of the roof."
    elif computing >= _NEAR_THE_ROOF:
        kind = "compute-bound"
        text = f"is compute-bound: it does {rate / 1e9:.0f} GFLOP/s, {computing:.0%} of the roof."
    elif first.numbers[0] in scalar_kernels():
        kind, text = "not vectorized", "was not vectorized: its instructions take one number each."
    else:
        kind = "below the roof"
        text = f"reaches {computing:.0%} of the FLOP rate and {moving:.0%} of the bandwidth."
    name = shared_name([kernel.name for kernel in group])
    times = f" ×{len(group)}" if len(group) > 1 else ""
    text = (
        f"Kernel {first.numbers[0]} ({name}){times}, with {seconds / whole:.0%} of the time, {text}"
    )
    numbers = tuple(number for kernel in group for number in kernel.numbers)
    return Finding(kind, text, seconds * (1 - max(computing, moving)), numbers)


def _limits(profile: Profile, kernels: Kernels, peaks: Peaks) -> Iterator[Finding]:
    whole, groups = (
        sum(kernel.seconds for kernel in profile.kernels),
        equal_kernels(profile.kernels),
    )
    scalar_kernels = functools.cache(lambda: _scalar_kernels(kernels))  # it may list the code
    for place, group in enumerate(groups):
        seconds = sum(kernel.seconds for kernel in group)
        is_among_slowest = len(groups) > _MANY_GROUPS and place < _SLOWEST_OF_MANY
        if seconds > _NOTABLE_SHARE * whole or (is_among_slowest and seconds):
            yield _limit(group, whole, peaks, scalar_kernels)


def _packed_arguments(profile: Profile, plan: Plan) -> Iterator[Finding]:
    """A captured weight is packed once, but an argument may have changed since the last call."""
    packings = {
        number
        for number, ((launch, _), origins) in enumerate(
            zip(plan.launches, plan.origins, strict=True), 1
        )
        if origins.reasons[0] is Reason.PACKED
        and plan.schedule.buffers[launch.buffers[1]].role == "argument"
    }
    timed = [kernel for kernel in profile.kernels if kernel.numbers[0] in packings]
    seconds, whole = (sum(kernel.seconds for kernel in each) for each in (timed, profile.kernels))
    if seconds > _NOTABLE_PACKING * whole:
        text = (
            f"Packing arguments for products takes {seconds / whole:.0%} of the time. If they "
            "never change, read them from around the graph instead, and they are packed once."
        )
        yield Finding("packing", text, seconds, tuple(kernel.numbers[0] for kernel in timed))


def _unfused(kernels: Kernels, peaks: Peaks | None) -> Iterator[Finding]:
    report = kernels.provenance.program.compilation.report
    by_mark = {launch.mark: launch for launch in kernels.launches}
    alike: dict[tuple[int, str, str], list[tuple[Launch, Launch]]] = defaultdict(list)
    for tensor in report.tensors:
        maker, reader = by_mark.get(tensor.first), by_mark.get(tensor.last)
        is_passed = tensor.role == "temporary" and tensor.first < tensor.last
        if not (is_passed and tensor.bytes >= _LARGE_TENSOR and maker and maker.flops and reader):
            continue
        if kernels.link(tensor.location).kernels == {maker.number}:
            first, second = (unnumbered(kernels.name([launch])) for launch in (maker, reader))
            alike[tensor.bytes, first, second].append((maker, reader))
    largest = sorted(alike.items(), key=lambda item: -item[0][0] * len(item[1]))
    for (size, *_), pairs in largest[:_MOST_TENSORS]:
        maker, reader = pairs[0]
        times = f" in each of {len(pairs)} places" if len(pairs) > 1 else ""
        yield Finding(
            "not fused",
            f"Kernels {maker.number} ({kernels.name([maker])}) and {reader.number} "
            f"({kernels.name([reader])}) did not fuse, so an intermediate of "
            f"{format_bytes(size)} is written out and read back{times}.",
            2 * size * len(pairs) / peaks.bandwidth(size) if peaks else 0.0,
            tuple(launch.number for pair in pairs for launch in pair),
        )


def find(profile: Profile, kernels: Kernels, peaks: Peaks | None) -> Sequence[Finding]:
    """Those with the most time at stake come first. `peaks` are known only for the CPU."""
    found, program = list(_unfused(kernels, peaks)), kernels.provenance.program
    if profile.overhead > profile.seconds / 2:
        outside, whole = map(format_seconds, (profile.overhead, profile.seconds))
        text = f"This call is mostly overhead: {outside} of its {whole} pass outside the kernels."
        found.append(Finding("overhead", f"{text} Give it more work at a time.", profile.overhead))
    elif peaks:
        found += _limits(profile, kernels, peaks)
        if isinstance(program, PlannedProgram):
            found += _packed_arguments(profile, program.plan)
    return sorted(found, key=lambda finding: -finding.seconds)
