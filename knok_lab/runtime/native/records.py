"""The memory that Python fills in and the native code reads, and the records of other libraries."""

from knok_lab.runtime.native.language import Record, Shared, Words

# The kinds of step. `encoding.py` says what each finds in its fields.
LAUNCH, COPY, CHECK, JUMP, JUMP_UNLESS, BEGIN_LOOP, NEXT, POINT, SWAP, SAVE, TILES, COMMIT = range(
    12
)

MOST_BINDINGS = 32
MOST_EVENTS = 2000  # on one thread's track


class NdArray(Record):
    """The start of NumPy's `PyArrayObject_fields`. `rank` and `flags` are C `int`s."""

    references: int
    type: int
    data: int
    rank: int
    shape: Words
    strides: Words
    base: int
    dtype: int
    flags: int


class Dispatch(Record):
    """IREE's `iree_hal_executable_dispatch_state_v0_t`, of which our kernels read one field."""

    sizes: int
    counts: int
    more_counts: int
    constants: int
    bindings: Words
    lengths: int


class Seat(Record):
    """One thread's place in the pool. It fills a cache line."""

    share: Shared  # its workgroups: the first in the high half, and the end in the low
    is_asleep: Shared
    alarm: int  # the lock that it sleeps on
    number: int
    pool: Pool
    unused_1: int
    unused_2: int
    unused_3: int


class Pool(Record):
    """Its first cache line says what to run, and its second how that is going."""

    seats: Seat  # the caller has the first
    size: int
    kernel: int
    dispatch: Dispatch
    seated: Shared  # how many threads have a share of this kernel
    is_cancelled: Shared
    is_started: int
    unused: int

    unfinished: Shared  # workgroups
    is_taken: Shared
    alone_until: Shared  # the time at which threads are worth trying again
    last_call: Shared  # the time at which it ended


class Blocks(Record):
    """Memory that is kept for later calls. Only a thread that holds the GIL may touch it."""

    allocator: Allocator  # NumPy's own
    arena: int
    kept: Words  # freed results, the oldest first
    count: int
    bytes: int


class Allocator(Record):
    """NumPy's `PyDataMemAllocator`."""

    context: int
    malloc: int
    calloc: int
    realloc: int
    free: int


class Process(Record):
    """What all programs share. The second half holds Python objects and NumPy's functions."""

    pool: Pool
    blocks: Blocks
    none: int
    not_implemented: int
    contents: int  # the name of a Variable's attribute
    array_type: int
    recycling_handler: int
    new_array: int
    are_equivalent: int
    set_handler: int


class Tensor(Record):
    """An argument or a result."""

    slot: int
    dtype: int
    rank: int
    shape: Words
    bytes: int
    is_written: int  # an argument that the call updates
    replaces: int  # for a result, the place of the argument whose new value it is, or -1


class Step(Record):
    kind: int
    first: int
    second: int
    third: int
    workgroups: int
    nanoseconds: int  # an estimate, for each workgroup
    threads: int  # the most that are worth using


class Binding(Record):
    slot: int
    offset: int  # in bytes


class Chain(Record):
    """The grid of a `TILES` step. Its launches are the steps after it."""

    rank: int
    counts: Words
    rows: int
    last_start: int


class TileBinding(Record):
    """Sizes are in bytes."""

    slot: int
    offset: int
    strides: Words  # along each axis of the grid
    thread_stride: int  # for a scratch buffer


class Timing(Record):
    nanoseconds: Shared
    runs: Shared
    tracks: Track  # one for each thread, if a timeline is wanted


class Event(Record):
    """Times are in nanoseconds."""

    step: int
    launched: int  # when this run of the step began, which tells it from the next
    start: int
    stop: int


class Track(Record):
    events: Event
    count: int


class Recorded(Record):
    """A launch whose workgroups are noted on their threads' tracks."""

    kernel: int
    step: int
    launched: int
    tracks: Track


class Row(Record):
    """Where a loop's current row lies in its whole. Sizes are in bytes."""

    whole: int
    counter: int
    first: int
    stride: int


class Parts(Record):
    """Parts to save. The slot `starts` lists the first element of each."""

    starts: int
    count: int
    itemsize: int


class Program(Record):
    """A slot holds the address of one of the plan's buffers, or the step that a loop is at."""

    process: Process
    arguments: Tensor
    argument_count: int
    results: Tensor
    result_count: int
    steps: Step
    step_count: int
    weights: Binding  # each with its address
    weight_count: int
    temporaries: Binding  # each with its offset in the arena
    temporary_count: int
    slot_count: int
    arena_bytes: int
    saved_bytes: int  # the most that `SAVE` steps can need
    threaded_nanoseconds: int  # of the steps that threads could share
    fail: int  # a Python function that raises the error of a range check


class Call(Record):
    """The state of one call."""

    program: Program
    slots: Words
    dispatch: Dispatch
    saved: int  # the end of what has been saved
    thread_state: int  # Python's, while the GIL is released
    may_use_threads: int
    is_committed: int
    is_interrupted: int
    unchecked_nanoseconds: int  # estimated work since the clock was last read
    next_signal_check: int
    times: Timing  # of each step, for a profile
