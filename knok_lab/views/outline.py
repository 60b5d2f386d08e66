"""Groups a function's ops into the parts that a picture draws, folding those that repeat."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from knok_lab.analysis.ops import Ops

_MOST_UNFOLDED = 60  # a function with more boxes has its repeats folded
_MOST_DISTINCT = 300  # and with more than this left, stretches of them
_MOST_ROUNDS = 16  # in one opened repeat
_FEWEST_FOLDED = 8
_PERIODS = (2, 8, 32, 128, 512, 4096)
_TRIED_PERIODS = 8
_MODULUS, _BASE = 2**61 - 1, 1_000_003


@dataclass(frozen=True)
class Part:
    """One op that the user wrote or, if it has `parts`, a run of them."""

    numbers: Sequence[int]
    key: Hashable  # equal for parts that look alike
    title: str = ""
    parts: Sequence[Part] = ()
    weight: int = 1  # the ops in it


def _run(title: str, parts: Sequence[Part], key: Hashable = None) -> Part:
    numbers = [number for part in parts for number in part.numbers]
    return Part(numbers, key, title, parts, sum(part.weight for part in parts))


def _stretches(parts: Sequence[Part], noun: str, most: int, first: int = 1) -> list[Part]:
    """The parts themselves if they are few, and else about ten runs of them."""
    if len(parts) <= most:
        return list(parts)
    size = 10 ** (len(str(len(parts) - 1)) - 1)
    chunks = ((at + first, parts[at : at + size]) for at in range(0, len(parts), size))
    return [
        _run(f"{noun} {at:,} to {at + len(chunk) - 1:,}", _stretches(chunk, noun, most, at))
        if len(chunk) > 1
        else chunk[0]
        for at, chunk in chunks
    ]


def _repeat(parts: Sequence[Part], period: int) -> Part:
    count, starts = len(parts) // period, range(0, len(parts), period)
    rounds = [_run(f"round {n}", parts[at : at + period]) for n, at in enumerate(starts, 1)]
    what = parts[0].title if period == 1 and not parts[0].parts else f"{rounds[0].weight:,} ops"
    inside = _stretches(parts if period == 1 else rounds, "rounds", _MOST_ROUNDS)
    return _run(f"{count:,} × {what}", inside, (count, *(part.key for part in parts[:period])))


def _fold_repeats(parts: Sequence[Part], longest: int) -> list[Part]:
    """Rolling hashes compare two stretches in one step, which keeps this linear."""
    codes: dict[Hashable, int] = {}
    keys = [codes.setdefault(part.key, len(codes) + 1) for part in parts]
    sums = [0, *itertools.accumulate(keys, lambda total, key: (total * _BASE + key) % _MODULUS)]
    following = [len(keys)] * (len(keys) + 1)  # where each key comes next
    seen: dict[int, int] = {}
    for place in reversed(range(len(keys))):
        following[place], seen[keys[place]] = seen.get(keys[place], len(keys)), place

    def hashed(start: int, length: int) -> int:
        return (sums[start + length] - sums[start] * pow(_BASE, length, _MODULUS)) % _MODULUS

    def part_at(start: int) -> tuple[Part, int]:
        """The repeat that starts there or else the single part, and where it stops."""
        again = start
        for _ in range(_TRIED_PERIODS):
            if (again := following[again]) - start > longest:
                break
            period, stop = again - start, again
            while stop + period <= len(keys) and hashed(stop, period) == hashed(start, period):
                stop += period
            if stop > again and sum(part.weight for part in parts[start:stop]) >= _FEWEST_FOLDED:
                return _repeat(parts[start:stop], period), stop
        return parts[start], start + 1

    folded: list[Part] = []
    start = 0
    while start < len(parts):
        part, start = part_at(start)
        folded.append(part)
    return folded


def outline(ops: Ops, numbers: Sequence[int], *, by_node: bool) -> list[Part]:
    """A part for each op as written or, `by_node`, for each node. Captured arrays are left out."""
    numbers = [number for number in numbers if ops.nodes[number].op != "captured"]
    parts = []
    for _, run in itertools.groupby(numbers, lambda n: n if by_node else ops.nodes[n].origin):
        members = list(run)
        last = ops.nodes[members[-1]]
        key = last.op, last.origin.span, last.origin.is_backward, *(v.type for v in last.results)
        parts.append(Part(members, key, last.op if by_node else last.origin.op))
    if len(parts) > _MOST_UNFOLDED:
        for longest in _PERIODS:  # inner loops first, so that outer ones start where they should
            parts = _fold_repeats(parts, longest)
    return _stretches(parts, "ops", _MOST_DISTINCT)
