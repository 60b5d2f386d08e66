"""When each thread ran each kernel, in one call."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from knok_lab.analysis.kernels import Kernels
from knok_lab.ir.types import Array
from knok_lab.runtime.native.executable import NativeExecutable
from knok_lab.runtime.native.records import MOST_EVENTS


class Event(NamedTuple):
    name: str
    thread: int
    start: float  # seconds after the call's first event
    seconds: float
    kernels: tuple[int, ...]  # several, if they take turns in a chain


class Timeline(NamedTuple):
    threads: Sequence[str]
    events: Sequence[Event]
    remark: str = ""


def recorded(code: NativeExecutable, kernels: Kernels, arguments: Sequence[Array]) -> Timeline:
    tracks = code.launch_events(arguments)
    first = min((start for track in tracks for _, start, _ in track), default=0)

    @cache
    def described(places: range) -> tuple[str, tuple[int, ...]]:
        launches = kernels.launches[places.start : places.stop]
        return kernels.name(launches), tuple(launch.number for launch in launches)

    threads, events = [], []
    for number, track in enumerate(tracks):
        if track or not number:
            threads.append(f"thread {number + 1}" if number else "caller")
        for places, start, stop in track:
            (name, numbers), thread = described(places), len(threads) - 1
            events.append(Event(name, thread, (start - first) / 1e9, (stop - start) / 1e9, numbers))
    is_cut = any(len(track) == MOST_EVENTS for track in tracks)
    remark = f"Only each thread's first {MOST_EVENTS:,} launches are shown." if is_cut else ""
    return Timeline(threads, events, remark)


def end_to_end(timed: Sequence[tuple[str, float, tuple[int, ...]]]) -> Timeline:
    """From each kernel's name, seconds and numbers, where IREE's runtime has the threads."""
    starts = itertools.accumulate((seconds for _, seconds, _ in timed), initial=0.0)
    pairs = zip(timed, starts, strict=False)
    events = [Event(name, 0, start, seconds, numbers) for (name, seconds, numbers), start in pairs]
    return Timeline(["kernels, end to end"], events, "These are median times, not one call's.")
