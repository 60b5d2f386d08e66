"""What changed since a cell's last run."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from knok_lab.analysis.contest import ROUNDS, contest, contest_of_single_calls, footprint
from knok_lab.analysis.edits import changed_ops
from knok_lab.analysis.ops import as_ranges
from knok_lab.card.job import Job
from knok_lab.card.keeping import keep_cheap_diffs
from knok_lab.ir.errors import KnokError
from knok_lab.runtime.memory import format_bytes
from knok_lab.runtime.timing import format_seconds
from knok_lab.views.card import Card, Change, Difference

_SHORT_CALL, _LONGEST_CONTEST = 0.001, 3.0  # in seconds
_SECONDS_FOR_SHORT_CALLS = 0.03


class Run(NamedTuple):
    job: Job
    card: Card


def has_same_code(before: Run, after: Run) -> bool:
    return before.job.instance.program.module_key == after.job.instance.program.module_key


def _in_turns(before: Run, after: Run, is_short: bool) -> Difference:
    """Both are timed again, since the machine's speed drifts between two runs of a cell."""
    entries = [(run.job.instance, run.job.arguments()) for run in (before, after)]
    old, new = (
        contest(entries, _SECONDS_FOR_SHORT_CALLS) if is_short else contest_of_single_calls(entries)
    )
    speedup, is_beyond_noise = new.against(old)
    earlier, later = map(format_seconds, (new.whole.median * speedup, new.whole.median))
    if not is_beyond_noise:
        return Difference("time", earlier, later, "within noise")
    word, tone = ("faster", "good") if speedup > 1 else ("slower", "bad")
    return Difference("time", earlier, later, f"{max(speedup, 1 / speedup):.2f}× {word}", tone)


def _time(before: Run, after: Run) -> Iterator[Difference]:
    if before.card.timing is None or after.card.timing is None:
        return
    is_same_code = has_same_code(before, after)
    medians = before.card.timing.median, after.card.timing.median
    if not is_same_code and ROUNDS * sum(medians) < _LONGEST_CONTEST:
        with contextlib.suppress(KnokError):  # the old inputs may no longer fit
            yield _in_turns(before, after, max(medians) < _SHORT_CALL)
            return
    remark = "the same code" if is_same_code else "timed apart, so it may be noise"
    yield Difference("time", format_seconds(medians[0]), format_seconds(medians[1]), remark)


def _differences(before: Run, after: Run) -> Iterator[Difference]:
    if before.card.target != after.card.target:
        yield Difference("target", before.card.target, after.card.target)
    yield from _time(before, after)
    kernels, peaks = zip(*(footprint(run.job.instance) for run in (before, after)), strict=True)
    yield Difference("kernels", *map(str, kernels))
    yield Difference("peak memory", *map(format_bytes, peaks))
    if before.card.largest_error is not None and after.card.largest_error is not None:
        yield Difference("error", *(f"{run.card.largest_error:.2g}" for run in (before, after)))


def note_changes(before: Run, after: Run) -> None:
    """Both must have compiled. The card keeps only text of the earlier run."""
    explorer, earlier = after.job.explorer, before.job.explorer
    ops = changed_ops(earlier.ops, explorer.ops)
    differences = list(_differences(before, after))
    after.card.change = Change(differences, as_ranges(ops))
    explorer.earlier_texts = {kind: earlier.whole_text(kind) for kind in ("ir", "plan", "mlir")}
    keep_cheap_diffs(after.card, explorer)
