"""A plan and its kernels, loaded and ready to call."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from knok_lab.compiler.binary import NativeBinary, RangeCheck
from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.nodes import Layout, flat
from knok_lab.ir.types import Array
from knok_lab.locks import lock_that_delays_fork, new_lock
from knok_lab.machine_code import Library
from knok_lab.runtime.memory import ALWAYS_FITS
from knok_lab.runtime.native import entry
from knok_lab.runtime.native.encoding import Encoding
from knok_lab.runtime.native.loading import runtime
from knok_lab.runtime.native.records import MOST_EVENTS, Event, Timing, Track
from knok_lab.runtime.native.weights import packed_weight
from knok_lab.runtime.timing import Samples, measure
from knok_lab.runtime.variables import Variable
from knok_lab.schedule.memory import Timeline
from knok_lab.schedule.plan import Schedule, Setup, symbol_of

_LARGEST_FORGOTTEN = 2**24  # bytes that may stay reserved after their graph has gone
_UNREAD: Array = np.empty(0)  # in place of a weight of which calls read only the panels

# Graphs that have a kernel in common share its code.
_libraries: weakref.WeakValueDictionary[bytes, Library] = weakref.WeakValueDictionary()
_lock = new_lock()


def _library(code: bytes) -> Library:
    with _lock:
        library = _libraries[code] = _libraries.get(code) or Library(code, [symbol_of(0)])
        return library


def _read_in_calls(schedule: Schedule) -> set[int]:
    """The buffers that any step but a `Setup` touches."""
    steps = [step for step in schedule.steps if not isinstance(step, Setup)]
    return set(Timeline(steps).lifetimes)


def _fail(checks: Mapping[int, RangeCheck], number: int) -> NoReturn:
    raise checks[number].error()


class NativeExecutable:
    """Safe to call from several threads."""

    def __init__(self, binary: NativeBinary, driver: str) -> None:
        binary.require_hardware(driver)
        self.binary, self.driver = binary, driver
        schedule, self._runtime = binary.schedule, runtime()
        libraries = [_library(code.binary) for code in binary.codes]
        kernels = [library.address(symbol_of(0)) for library in libraries]
        captured = dict(enumerate(binary.weights, len(binary.inputs)))
        read = {buffer: captured[buffer] for buffer in _read_in_calls(schedule) & captured.keys()}
        originals = [weight.storage.read() for weight in read.values()]  # held, to be shared
        setups = (step.launch for step in schedule.steps if isinstance(step, Setup))
        packed = {x.buffers[0]: packed_weight(binary, x, libraries[x.kernel]) for x in setups}
        weights = dict.fromkeys(captured, _UNREAD)
        weights |= {buffer: weight.in_row_major_order() for buffer, weight in read.items()}
        weights |= {buffer: weight.panels for buffer, weight in packed.items()}
        encoding = Encoding(schedule, kernels, weights, is_threaded=driver == "local-task")
        fail = partial(_fail, binary.checks)
        program = encoding.program(self._runtime.process, self._runtime.threads, fail)
        self._holdings = program, encoding.tables, libraries, weights, originals, packed, fail
        self._update = self._runtime.function(entry.update, self._holdings)
        self._launches, self._step_count = encoding.launches, encoding.step_count
        self._chains = encoding.chains
        self._writes, self._returned = schedule.writes, len(binary.outputs) - binary.written
        self._no_variables: tuple[Variable | None, ...] = (None,) * len(binary.inputs)
        # A forked process must not find an argument half updated.
        self._writing = lock_that_delays_fork() if self._writes else None
        if schedule.reserved_bytes > _LARGEST_FORGOTTEN:
            weakref.finalize(self, self._runtime.free_memory).atexit = False

    def shortcut(self, layout: Layout) -> Callable[..., Any] | None:
        """A user's whole call as one builtin. It gives `NotImplemented` for odd arguments."""
        if self._writes or self.binary.schedule.reserved_bytes > ALWAYS_FITS:
            return None
        if layout == 0:
            return self._runtime.function(entry.call_for_array, self._holdings)
        if layout == flat(self._returned):
            return self._runtime.function(entry.call_for_tuple, self._holdings)
        return None

    def place(self, given: Any, type: object) -> Array:
        return np.asarray(given)

    def _run(self, arguments: Sequence[Any], times: Array | None = None) -> tuple[Array, ...]:
        arrays, variables = arguments, self._no_variables
        if Variable in map(type, arguments):
            arrays = [x.on(self) if type(x) is Variable else x for x in arguments]
            variables = tuple([x if type(x) is Variable else None for x in arguments])
        results: tuple[Array, ...] = self._update(*arrays, variables, times)
        if results is NotImplemented:
            return self._run_on_copies(arguments, arrays, times)
        return results

    def _run_on_copies(
        self, arguments: Sequence[Any], arrays: Sequence[Array], times: Array | None
    ) -> tuple[Array, ...]:
        """Arrays that are strided are copied, and so are those that overlap a written one."""
        arrays, usable = list(map(np.asarray, arrays)), []
        for place, array in enumerate(arrays):
            is_written = place in self._writes
            others = (arrays[k] for k in self._writes if k != place)
            is_apart = not any(np.may_share_memory(array, other) for other in others)
            is_plain = array.flags.c_contiguous and (array.flags.writeable or not is_written)
            usable.append(array if is_plain and is_apart else aligned_copy(array))
        results: tuple[Array, ...] = self._update(*usable, self._no_variables, times)
        assert results is not NotImplemented
        for place in self._writes:
            if type(arguments[place]) is Variable:
                arguments[place].contents = usable[place]
            elif usable[place] is not arrays[place]:
                arrays[place][...] = usable[place]
        return results

    def update(self, arguments: Sequence[Any]) -> Sequence[Array]:
        """Run, and write to the arguments. They are arrays and Variables of the right types."""
        if self._writing is None:
            return self._run(arguments)
        with self._writing:
            return self._run(arguments)

    def _with_own_written(self, arguments: Sequence[Any]) -> list[Any]:
        return [Variable(x) if k in self._writes else x for k, x in enumerate(arguments)]

    def __call__(self, arguments: Sequence[Any]) -> list[Array]:
        """The results and then the new values of written arguments, which are left as they are."""
        arguments = self._with_own_written(arguments)
        returned = self._run(arguments)[: self._returned]
        return [*returned, *(arguments[place].contents for place in self._writes)]

    def _trial(self, arguments: Sequence[Array]) -> tuple[list[Any], Callable[[], None]]:
        """Arguments to run on again and again, and what to do before each run."""
        copies = self._with_own_written(arguments)

        def reset() -> None:
            for place in self._writes:
                copies[place].contents[...] = arguments[place]

        return copies, reset

    def time(
        self, arguments: Sequence[Any], budget: float, first: float | None = None
    ) -> dict[str, Samples]:
        copies, reset = self._trial(arguments)
        return {"run": measure(partial(self._run, copies), budget, first, reset)}

    def launch_times(self, arguments: Sequence[Array], calls: int) -> tuple[Array, Array]:
        """For each launch in the plan: its seconds in each of the calls, and its runs in one."""
        copies, reset = self._trial(arguments)
        times = np.zeros((calls, self._step_count + 1, len(Timing.fields())), np.int64)
        for row in times:
            reset()
            self._run(copies, row)
        seconds, runs = times[:, :, 0].T * 1e-9, times[0, :, 1]
        # In a chain, each kernel gets its share of the time that all the threads took together.
        for whole, *links in self._chains:
            seconds[links] *= seconds[whole] / np.maximum(seconds[links].sum(0), 1e-12)
            runs[links] = runs[whole]
        return seconds[self._launches], runs[self._launches]

    def launch_events(self, arguments: Sequence[Array]) -> list[list[tuple[range, int, int]]]:
        """For each thread, in one call: which of the plan's launches it ran, from when until when.

        The launches of a chain take turns, so they share an event. Times are in nanoseconds.
        """
        events = np.zeros((self._runtime.threads, MOST_EVENTS, len(Event.fields())), np.int64)
        times = np.zeros((self._step_count + 1, len(Timing.fields())), np.int64)
        copies, reset = self._trial(arguments)
        for _ in range(2):  # the first call wakes the threads
            tracks = np.array([Track.words(events=track.ctypes.data) for track in events], np.int64)
            times[:] = Timing.words(tracks=tracks.ctypes.data)
            reset()
            self._run(copies, times)
        launches = {step: range(n, n + 1) for n, step in enumerate(self._launches)}
        for whole, *links in self._chains:
            launches[whole] = range(launches[links[0]].start, launches[links[-1]].stop)
        return [
            [(launches[step], start, stop) for step, _, start, stop in track[:count].tolist()]
            for track, (_, count) in zip(events, tracks, strict=True)
        ]
