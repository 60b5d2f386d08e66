"""Why a graph takes the time that it does, in plain words."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from knok_lab.analysis.kernels import Kernels
from knok_lab.analysis.profile import Kernel, Profile
from knok_lab.analysis.roofline import Peaks
from knok_lab.runtime.memory import format_bytes
from knok_lab.runtime.timing import format_seconds

_NOTABLE_SHARE = 0.15  # of the kernels' time
_NEAR_THE_ROOF = 0.45
_LARGE_TENSOR = 2**20
_MOST_TENSORS = 3
_ARITHMETIC = re.compile(r"\tv?(?:add|sub|mul|div|max|min|sqrt|fn?m(?:add|sub)\d+)([sp])[sd]\t")


@dataclass(frozen=True)
class Finding:
    kind: str  # overhead, memory-bound, compute-bound, not vectorized, below the roof or not fused
    text: str
    kernels: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return self.text


def _title(kernel: Kernel) -> str:
    return f"Kernel {kernel.numbers[0]} ({kernel.name})"


def _scalar_kernels(kernels: Kernels) -> set[int]:
    """Those whose x86 code does its floating-point arithmetic one number at a time."""
    counts: Counter[tuple[str, str]] = Counter()
    for line, _, symbol in kernels.provenance.program.code_lines():
        if found := _ARITHMETIC.match(line):
            counts[symbol, found[1]] += 1
    symbols = {symbol for symbol, _ in counts if counts[symbol, "s"] > 4 * counts[symbol, "p"]}
    return {number for symbol in symbols for number in kernels.link_code("", symbol).kernels}


def _limit(kernel: Kernel, share: float, peaks: Peaks, is_scalar: bool) -> Finding:
    rate, traffic = kernel.flops / kernel.seconds, kernel.bytes / kernel.seconds
    computing, moving = rate / peaks.flops, traffic / peaks.bandwidth(kernel.bytes / kernel.runs)
    if moving >= max(computing, _NEAR_THE_ROOF):
        kind = "memory-bound"
        text = f"is memory-bound: it moves {traffic / 1e9:.0f} GB/s, {moving:.0%} of the roof."
    elif computing >= _NEAR_THE_ROOF:
        kind = "compute-bound"
        text = f"is compute-bound: it does {rate / 1e9:.0f} GFLOP/s, {computing:.0%} of the roof."
    elif is_scalar:
        kind, text = "not vectorized", "was not vectorized: its instructions take one number each."
    else:
        kind = "below the roof"
        text = f"reaches {computing:.0%} of the FLOP rate and {moving:.0%} of the bandwidth."
    return Finding(kind, f"{_title(kernel)}, with {share:.0%} of the time, {text}", kernel.numbers)


def _unfused(kernels: Kernels) -> Iterator[Finding]:
    report = kernels.provenance.program.compilation.report
    by_mark = {launch.mark: launch for launch in kernels.launches}
    passed = (x for x in report.tensors if x.role == "temporary" and x.first < x.last)
    large = (tensor for tensor in passed if tensor.bytes >= _LARGE_TENSOR)
    for tensor in sorted(large, key=lambda tensor: -tensor.bytes)[:_MOST_TENSORS]:
        maker, reader = by_mark.get(tensor.first), by_mark.get(tensor.last)
        if (
            maker
            and maker.flops
            and reader
            and kernels.link(tensor.location).kernels == {maker.number}
        ):
            yield Finding(
                "not fused",
                f"Kernels {maker.number} ({kernels.name([maker])}) and {reader.number} "
                f"({kernels.name([reader])}) did not fuse, so an intermediate of "
                f"{format_bytes(tensor.bytes)} is written out and read back.",
                (maker.number, reader.number),
            )


def find(profile: Profile, kernels: Kernels, peaks: Peaks | None) -> Sequence[Finding]:
    """`peaks` are known only for the CPU."""
    found = []
    if profile.overhead > profile.seconds / 2:
        outside, whole = map(format_seconds, (profile.overhead, profile.seconds))
        text = f"This call is mostly overhead: {outside} of its {whole} pass outside the kernels."
        found.append(Finding("overhead", f"{text} Give it more work at a time."))
    elif peaks:
        total = sum(kernel.seconds for kernel in profile.kernels)
        scalar = _scalar_kernels(kernels)
        for kernel in sorted(profile.kernels, key=lambda kernel: -kernel.seconds):
            if kernel.seconds > _NOTABLE_SHARE * total:
                found.append(
                    _limit(kernel, kernel.seconds / total, peaks, kernel.numbers[0] in scalar)
                )
    return [*found, *_unfused(kernels)]
