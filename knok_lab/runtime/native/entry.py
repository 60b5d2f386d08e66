"""The functions that Python calls. Native code: see `language.py`.

Each follows `METH_FASTCALL`, and its `self` is a tuple that begins with the array that holds the
Program. Each gives `NotImplemented` if an argument is not just the array that the kernels read.
"""

from knok_lab.runtime.native.blocks import keep_arena, take_arena
from knok_lab.runtime.native.language import (
    C_INT,
    WORD,
    CFunction,
    Words,
    call_at,
    copy_bytes,
    on_stack,
)
from knok_lab.runtime.native.pool import is_worth_using
from knok_lab.runtime.native.records import (
    MOST_BINDINGS,
    Call,
    Dispatch,
    NdArray,
    Process,
    Program,
    Tensor,
    Timing,
)
from knok_lab.runtime.native.signals import acquire_gil, now, release_gil
from knok_lab.runtime.native.steps import INTERRUPTED, run_steps

_IS_ROW_MAJOR, _IS_WRITABLE = 0x1, 0x400  # among an array's flags
_SMALLEST_RECYCLED = 2**14  # bytes
_CALL_BYTES, _DISPATCH_BYTES = Call.nbytes(), Dispatch.nbytes()
_BINDINGS_BYTES = WORD * MOST_BINDINGS

_hold = CFunction("Py_IncRef")
_drop = CFunction("Py_DecRef")
_new_tuple = CFunction("PyTuple_New")
_get_item = CFunction("PyTuple_GetItem")
_set_item = CFunction("PyTuple_SetItem")
_set_attribute = CFunction("PyObject_SetAttr")
_new_integer = CFunction("PyLong_FromLongLong")
_call_with = CFunction("PyObject_CallOneArg")
_raise_memory_error = CFunction("PyErr_NoMemory")


def _held(thing: int) -> int:
    _hold(thing)
    return thing


def _fits(process: Process, array: NdArray, wanted: Tensor) -> int:
    if array.type != process.array_type or array.rank & C_INT != wanted.rank:
        return 0
    for axis in range(wanted.rank):
        if array.shape[axis] != wanted.shape[axis]:
            return 0
    if not array.flags & _IS_ROW_MAJOR or (wanted.is_written and not array.flags & _IS_WRITABLE):
        return 0
    if array.dtype == wanted.dtype:
        return 1
    return call_at(process.are_equivalent, array.dtype, wanted.dtype) & 0xFF


def _overlaps_another(program: Program, arguments: Words, place: int) -> int:
    start = NdArray(arguments[place]).data
    for other in range(program.argument_count):
        other_start = NdArray(arguments[other]).data
        end = min(
            start + program.arguments[place].bytes, other_start + program.arguments[other].bytes
        )
        if other != place and max(start, other_start) < end:
            return 1
    return 0


def _all_fit(program: Program, arguments: Words) -> int:
    for place in range(program.argument_count):
        if not _fits(program.process, NdArray(arguments[place]), program.arguments[place]):
            return 0
    for place in range(program.argument_count):
        if program.arguments[place].is_written and _overlaps_another(program, arguments, place):
            return 0
    return 1


def _new_array(process: Process, wanted: Tensor) -> int:
    dtype = _held(wanted.dtype)
    return call_at(
        process.new_array, process.array_type, dtype, wanted.rank, wanted.shape, 0, 0, 0, 0
    )


def _new_result(process: Process, wanted: Tensor) -> int:
    """An ordinary array that owns its memory. NumPy gives that of a large one back to us."""
    if wanted.bytes < _SMALLEST_RECYCLED:
        return _new_array(process, wanted)
    usual_handler = call_at(process.set_handler, process.recycling_handler)
    if not usual_handler:
        return 0
    array = _new_array(process, wanted)
    _drop(call_at(process.set_handler, usual_handler))
    _drop(usual_handler)
    return array


def _new_results(program: Program) -> int:
    results = _new_tuple(program.result_count)
    for place in range(results and program.result_count):
        array = _new_result(program.process, program.results[place])
        if not array:
            _drop(results)
            return 0
        _set_item(results, place, array)
    return results


def _fill_slots(program: Program, slots: Words, arena: int, arguments: Words, results: int) -> None:
    for place in range(program.argument_count):
        slots[program.arguments[place].slot] = NdArray(arguments[place]).data
    for place in range(program.result_count):
        slots[program.results[place].slot] = NdArray(_get_item(results, place)).data
    for place in range(program.weight_count):
        slots[program.weights[place].slot] = program.weights[place].offset
    for place in range(program.temporary_count):
        slots[program.temporaries[place].slot] = arena + program.temporaries[place].offset


def _run_in(arena: int, program: Program, arguments: Words, results: int, times: Timing) -> int:
    """After the temporaries, the arena holds the slots, and then what is saved."""
    call = Call(on_stack(_CALL_BYTES))
    call.program = program
    call.slots = Words(arena + program.arena_bytes)
    call.saved = call.slots + WORD * program.slot_count
    call.dispatch = Dispatch(on_stack(_DISPATCH_BYTES))
    call.dispatch.bindings = Words(on_stack(_BINDINGS_BYTES))
    call.times = times
    call.is_committed = call.is_interrupted = 0
    call.unchecked_nanoseconds = call.next_signal_check = 0
    _fill_slots(program, call.slots, arena, arguments, results)
    pool = program.process.pool
    shared_work = program.threaded_nanoseconds
    call.may_use_threads = shared_work and is_worth_using(pool, shared_work)
    call.thread_state = release_gil()
    outcome = run_steps(call)
    if shared_work:
        pool.last_call = now()
    acquire_gil(call.thread_state)
    return outcome


def _perform(program: Program, arguments: Words, times: Timing) -> int:
    """The tuple of results, or `NotImplemented`, or 0 with an exception set."""
    if not _all_fit(program, arguments):
        return _held(program.process.not_implemented)
    results = _new_results(program)
    if not results:
        return 0
    blocks = program.process.blocks
    arena = take_arena(
        blocks, program.arena_bytes + WORD * program.slot_count + program.saved_bytes
    )
    if not arena:
        _drop(results)
        return _raise_memory_error()
    outcome = _run_in(arena, program, arguments, results, times)
    keep_arena(blocks, arena)
    if not outcome:
        return results
    _drop(results)
    if outcome != INTERRUPTED and (number := _new_integer(outcome)):
        _call_with(program.fail, number)
        _drop(number)
    return 0


def _program_of(self: int) -> Program:
    return Program(NdArray(_get_item(self, 0)).data)


def call_for_tuple(self: int, arguments: Words, count: int) -> int:
    """For a graph that writes no argument."""
    program = _program_of(self)
    if count != program.argument_count:
        return _held(program.process.not_implemented)
    return _perform(program, arguments, Timing(0))


def call_for_array(self: int, arguments: Words, count: int) -> int:
    """For such a graph with one result."""
    results = call_for_tuple(self, arguments, count)
    if not results or results == _program_of(self).process.not_implemented:
        return results
    array = _held(_get_item(results, 0))
    _drop(results)
    return array


def update(self: int, arguments: Words, count: int) -> int:
    """After the arrays come a tuple of each one's Variable or None, and times or None.

    A new value that was not computed in place is put there now, before any signal's handler runs.
    """
    program = _program_of(self)
    process = program.process
    times = Timing(0)
    if arguments[count - 1] != process.none:
        times = Timing(NdArray(arguments[count - 1]).data)
    results = _perform(program, arguments, times)
    if not results or results == process.not_implemented:
        return results
    for place in range(program.result_count):
        result = program.results[place]
        if result.replaces < 0:
            continue
        new = NdArray(_get_item(results, place))
        variable = _get_item(arguments[count - 2], result.replaces)
        if variable == process.none:
            copy_bytes(NdArray(arguments[result.replaces]).data, new.data, result.bytes)
        else:
            _set_attribute(variable, process.contents, new)
    return results
