"""Runs a program's steps, without the GIL. Native code: see `language.py`."""

from typing import Any

from knok_lab.runtime.native.language import WORD, Record, Words, copy_bytes, load_byte, on_stack
from knok_lab.runtime.native.pool import run_kernel
from knok_lab.runtime.native.recording import run_recorded
from knok_lab.runtime.native.records import (
    BEGIN_LOOP,
    CHECK,
    COPY,
    JUMP,
    JUMP_UNLESS,
    LAUNCH,
    NEXT,
    POINT,
    SAVE,
    SWAP,
    TILES,
    Binding,
    Call,
    Dispatch,
    Parts,
    Recorded,
    Row,
    Step,
)
from knok_lab.runtime.native.signals import check_signals, now, should_stop
from knok_lab.runtime.native.tiles import run_tile

COPIED_PART = 2**16  # bytes that one workgroup copies
INTERRUPTED = -1
_LOOP_STEP_NANOSECONDS = 20
SAVED_NOTE_BYTES = 2 * WORD
_RECORDED_BYTES = Recorded.nbytes()


class _Note(Record):
    """It follows the bytes that were saved."""

    address: int
    bytes: int


def _run_timed(call: Call, kernel: Any, place: int) -> None:
    start = call.times and now()
    if call.times and call.times[place].tracks:
        recorded = Recorded(on_stack(_RECORDED_BYTES))
        recorded.kernel = kernel
        recorded.step = place
        recorded.launched = start
        recorded.tracks = call.times[place].tracks
        call.dispatch.constants = recorded
        kernel = run_recorded
    run_kernel(call, kernel, call.program.steps[place])
    if call.times:
        call.times[place].nanoseconds += now() - start
        call.times[place].runs += 1


def _launch(call: Call, step: Step, place: int) -> None:
    for number in range(step.third):
        binding = Binding(step.second)[number]
        call.dispatch.bindings[number] = call.slots[binding.slot] + binding.offset
    _run_timed(call, step.first, place)


def _launch_tiles(call: Call, place: int) -> None:
    call.dispatch.bindings[0] = call
    call.dispatch.bindings[1] = place
    _run_timed(call, run_tile, place)


def _copy_part(_: int, dispatch: Dispatch, workgroup: Words) -> None:
    """A kernel, whose bindings are the target, the source, and how many bytes they hold."""
    start = workgroup[0] * COPIED_PART
    size = min(COPIED_PART, dispatch.bindings[2] - start)
    copy_bytes(dispatch.bindings[0] + start, dispatch.bindings[1] + start, size)


def _copy(call: Call, target: int, source: int, step: Step) -> None:
    if step.workgroups == 1:
        copy_bytes(target, source, step.third)
        should_stop(call, step.nanoseconds)
        return
    call.dispatch.bindings[0] = target
    call.dispatch.bindings[1] = source
    call.dispatch.bindings[2] = step.third
    run_kernel(call, _copy_part, step)


def _save(call: Call, address: int, step: Step) -> None:
    _copy(call, call.saved, address, step)
    if not call.is_interrupted:
        note = _Note(call.saved + ((step.third + WORD - 1) & -WORD))
        note.address = address
        note.bytes = step.third
        call.saved = note + SAVED_NOTE_BYTES


def _save_parts(call: Call, step: Step) -> None:
    if not step.second:
        _save(call, call.slots[step.first], step)
        return
    parts = Parts(step.second)
    for number in range(parts.count):
        start = Words(call.slots[parts.starts])[number]
        _save(call, call.slots[step.first] + start * parts.itemsize, step)


def _put_back(call: Call, first_saved: int) -> None:
    while call.saved > first_saved:
        note = _Note(call.saved - SAVED_NOTE_BYTES)
        call.saved = note - ((note.bytes + WORD - 1) & -WORD)
        copy_bytes(note.address, call.saved, note.bytes)


def _run(call: Call) -> int:
    slots = call.slots
    place = 0
    while place < call.program.step_count and not call.is_interrupted:
        step = call.program.steps[place]
        place += 1
        if step.kind == LAUNCH:
            _launch(call, step, place - 1)
        elif step.kind == TILES:
            _launch_tiles(call, place - 1)
            place += step.third
        elif step.kind == COPY:
            _copy(call, slots[step.second], slots[step.first], step)
        elif step.kind == CHECK:
            if load_byte(slots[step.first]):
                return step.second
        elif step.kind == JUMP or step.kind == JUMP_UNLESS:
            if step.kind == JUMP or not load_byte(slots[step.first]):
                place = step.second
        elif step.kind == BEGIN_LOOP:
            slots[step.first] = 0
        elif step.kind == NEXT:
            slots[step.first] += 1
            if slots[step.first] < step.third:
                place = step.second
            should_stop(call, _LOOP_STEP_NANOSECONDS)
        elif step.kind == POINT:
            row = Row(step.second)
            slots[step.first] = slots[row.whole] + row.first + slots[row.counter] * row.stride
        elif step.kind == SWAP:
            other = slots[step.first]
            slots[step.first] = slots[step.second]
            slots[step.second] = other
        elif step.kind == SAVE:
            _save_parts(call, step)
        else:
            if call.next_signal_check:  # the last chance for a call that has taken some time
                check_signals(call)
            call.is_committed = 1
    if call.is_interrupted:
        return INTERRUPTED
    return 0


def run_steps(call: Call) -> int:
    """0, or else the number of a range check or `INTERRUPTED`, with the arguments as they were."""
    first_saved = call.saved
    outcome = _run(call)
    if outcome:
        _put_back(call, first_saved)
    return outcome
