"""Writes a schedule out as the records that the native code reads."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from knok_lab.ir.types import Array
from knok_lab.runtime.native import records
from knok_lab.runtime.native.language import WORD
from knok_lab.runtime.native.steps import COPIED_PART, SAVED_NOTE_BYTES
from knok_lab.schedule.memory import whole_lines
from knok_lab.schedule.plan import (
    Branch,
    Check,
    Commit,
    Copy,
    Launch,
    Repeat,
    Save,
    Schedule,
    Setup,
    Step,
    Tiles,
    Work,
)

_SHORTEST_SHARE = 1.5e-6  # seconds of work that repay handing them to another core
_COPIED_BYTES_A_SECOND = 20e9


def _copying(size: int) -> Work:
    return Work(max(1, -(-size // COPIED_PART)), size / _COPIED_BYTES_A_SECOND, False)


class Encoding:
    """`kernels` are the addresses of their code. A buffer's slot has the buffer's number.

    `weights` are the arrays of the buffers that never change.
    """

    def __init__(
        self,
        schedule: Schedule,
        kernels: Sequence[int],
        weights: Mapping[int, Array],
        is_threaded: bool,
    ) -> None:
        self._schedule, self._kernels, self._weights = schedule, kernels, weights
        self._is_threaded = is_threaded
        self._steps: list[dict[str, int]] = []
        self._slots = len(schedule.buffers)
        self._saved_bytes, self._threaded_seconds = 0, 0.0
        self.launches: list[int] = []  # the place of each among the steps, or -1
        self.chains: list[range] = []  # the places of each `TILES` step and of its launches
        ends = (b.place + b.type.nbytes for b in schedule.buffers if b.role == "scratch")
        self._scratch_bytes = whole_lines(max(ends, default=0))  # for each thread
        self.tables: list[Array] = []  # the memory that the records point to
        self._encode(schedule.steps, 1)

    def _table(self, rows: Iterable[Sequence[int] | int]) -> int:
        self.tables.append(table := np.array(list(rows), np.int64))
        return int(table.ctypes.data)

    def _add(self, kind: int, first: int = 0, second: int = 0, third: int = 0) -> dict[str, int]:
        self._steps.append({"kind": kind, "first": first, "second": second, "third": third})
        return self._steps[-1]

    def _shares(self, work: Work, repeats: int) -> dict[str, int]:
        threads = min(work.workgroups, int(work.seconds / _SHORTEST_SHARE))
        threads = threads if self._is_threaded and not work.is_ordered else 1
        self._threaded_seconds += repeats * work.seconds if threads > 1 else 0
        each = math.ceil(1e9 * work.seconds / work.workgroups)
        return {"workgroups": work.workgroups, "nanoseconds": each, "threads": threads}

    def _encode(self, steps: Sequence[Step], repeats: int) -> None:
        buffers = self._schedule.buffers
        for step in steps:
            match step:
                case Launch(kernel):
                    added = self._add_launch(
                        step, zip(step.buffers, self._offsets(step), strict=True)
                    )
                    added |= self._shares(self._schedule.work[kernel], repeats)
                case Tiles():
                    self._encode_tiles(step, repeats)
                case Setup():
                    self.launches.append(-1)
                case Copy(source, target):
                    added = self._add(records.COPY, source, target, buffers[source].type.nbytes)
                    added |= self._shares(_copying(added["third"]), repeats)
                case Check(flag, number):
                    self._add(records.CHECK, flag, number)
                case Branch(condition, if_true, if_false):
                    to_other_side = self._add(records.JUMP_UNLESS, condition)
                    self._encode(if_true, repeats)
                    to_end = self._add(records.JUMP)
                    to_other_side["second"] = len(self._steps)
                    self._encode(if_false, repeats)
                    to_end["second"] = len(self._steps)
                case Repeat():
                    self._encode_loop(step, repeats)
                case Save():
                    self._encode_save(step, repeats)
                case Commit():
                    self._add(records.COMMIT)

    def _offsets(self, launch: Launch) -> list[int]:
        pairs = zip(launch.starts, launch.buffers, strict=True)
        return [start * self._schedule.buffers[slot].type.dtype.itemsize for start, slot in pairs]

    def _add_launch(self, launch: Launch, bindings: Iterable[Sequence[int]]) -> dict[str, int]:
        """A kernel takes the buffer that it writes last."""
        assert len(launch.buffers) <= records.MOST_BINDINGS
        written, *read = bindings
        self.launches.append(len(self._steps))
        kernel, table = self._kernels[launch.kernel], self._table([*read, written])
        return self._add(records.LAUNCH, kernel, table, len(launch.buffers))

    def _encode_tiles(self, tiles: Tiles, repeats: int) -> None:
        grid, buffers = tiles.grid, self._schedule.buffers
        chain = records.Chain.words(
            rank=len(grid.lengths),
            counts=self._table(grid.counts),
            rows=grid.rows,
            last_start=grid.lengths[-1] - grid.rows,
        )
        seconds = grid.tiles * sum(self._schedule.work[x.kernel].seconds for x in tiles.launches)
        self.chains.append(range(len(self._steps), len(self._steps) + 1 + len(tiles.launches)))
        added = self._add(records.TILES, self._table(chain), 0, len(tiles.launches))
        added |= self._shares(Work(grid.tiles, seconds, False), repeats)

        def binding(slot: int, offset: int, strides: Sequence[int]) -> Sequence[int]:
            return records.TileBinding.words(
                slot=slot,
                offset=offset,
                strides=self._table(n * buffers[slot].type.dtype.itemsize for n in strides),
                thread_stride=self._scratch_bytes if buffers[slot].role == "scratch" else 0,
            )

        for launch, strides in zip(tiles.launches, tiles.strides, strict=True):
            offsets = self._offsets(launch)
            self._add_launch(launch, map(binding, launch.buffers, offsets, strides, strict=True))

    def _encode_loop(self, loop: Repeat, repeats: int) -> None:
        counter, self._slots = self._slots, self._slots + 1
        self._add(records.BEGIN_LOOP, counter)
        start = len(self._steps)
        for row, whole in loop.read + loop.written:
            size = self._schedule.buffers[row].type.nbytes
            offset, stride = ((loop.length - 1) * size, -size) if loop.is_reversed else (0, size)
            where = records.Row.words(whole=whole, counter=counter, first=offset, stride=stride)
            self._add(records.POINT, row, self._table(where))
        self._encode(loop.body, repeats * loop.length)
        for pair in loop.swapped:
            self._add(records.SWAP, *pair)
        self._add(records.NEXT, counter, start, loop.length)

    def _encode_save(self, save: Save, repeats: int) -> None:
        buffers, count, parts = self._schedule.buffers, 1, 0
        itemsize = buffers[save.buffer].type.dtype.itemsize
        if save.starts is not None:
            count = buffers[save.starts].type.size
            parts = self._table(
                records.Parts.words(starts=save.starts, count=count, itemsize=itemsize)
            )
        added = self._add(records.SAVE, save.buffer, parts, size := save.length * itemsize)
        added |= self._shares(_copying(size), repeats * count)
        self._saved_bytes += repeats * count * (size + WORD + SAVED_NOTE_BYTES)

    def _tensor(self, slot: int, **more: int) -> Sequence[int]:
        type = self._schedule.buffers[slot].type
        shape, rank, dtype = self._table(type.shape), len(type.shape), id(type.dtype.dtype)
        return records.Tensor.words(
            slot=slot, dtype=dtype, rank=rank, shape=shape, bytes=type.nbytes, **more
        )

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def program(self, process: int, threads: int, fail: object) -> Array:
        schedule = self._schedule
        buffers, writes = schedule.buffers, schedule.writes
        given = sum(b.role == "argument" and n not in self._weights for n, b in enumerate(buffers))
        replaced = [-1] * (len(schedule.results) - len(writes)) + list(writes)
        results = [
            self._tensor(slot, replaces=argument)
            for slot, argument in zip(schedule.results, replaced, strict=True)
            if slot != argument
        ]
        temporaries = [(n, b.place) for n, b in enumerate(buffers) if b.role == "temporary"]
        shared = whole_lines(schedule.arena_bytes)
        temporaries += [(n, shared + b.place) for n, b in enumerate(buffers) if b.role == "scratch"]
        words = records.Program.words(
            process=process,
            arguments=self._table(self._tensor(n, is_written=n in writes) for n in range(given)),
            argument_count=given,
            results=self._table(results),
            result_count=len(results),
            steps=self._table(records.Step.words(**step) for step in self._steps),
            step_count=len(self._steps),
            weights=self._table((n, x.ctypes.data) for n, x in self._weights.items()),
            weight_count=len(self._weights),
            temporaries=self._table(temporaries),
            temporary_count=len(temporaries),
            slot_count=self._slots,
            arena_bytes=shared + threads * self._scratch_bytes,
            saved_bytes=self._saved_bytes,
            threaded_nanoseconds=math.ceil(1e9 * min(self._threaded_seconds, 1)),
            fail=id(fail),
        )
        return np.array(words, np.int64)
