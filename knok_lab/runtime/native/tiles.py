"""Runs a chain of kernels on one tile. Native code: see `language.py`."""

from knok_lab.runtime.native.language import WORD, Words, on_stack
from knok_lab.runtime.native.pool import run_workgroup
from knok_lab.runtime.native.records import MOST_BINDINGS, Call, Chain, Dispatch, TileBinding
from knok_lab.runtime.native.signals import now

_DISPATCH_BYTES, _BINDINGS_BYTES = Dispatch.nbytes(), WORD * MOST_BINDINGS
_PLACE_BYTES = WORD * 64  # each axis of a grid has at least two steps, so there are fewer


def _find_tile(chain: Chain, number: int, place: Words) -> None:
    last = chain.rank - 1
    for axis in range(chain.rank):
        place[last - axis] = number % chain.counts[last - axis]
        number //= chain.counts[last - axis]
    place[last] = min(place[last] * chain.rows, chain.last_start)


def run_tile(_: int, given: Dispatch, workgroup: Words) -> None:
    """A kernel, whose bindings are the call and the number of its `TILES` step."""
    call = Call(given.bindings[0])
    tiles = call.program.steps[given.bindings[1]]
    chain = Chain(tiles.first)
    place = Words(on_stack(_PLACE_BYTES))
    _find_tile(chain, workgroup[0], place)
    dispatch = Dispatch(on_stack(_DISPATCH_BYTES))
    dispatch.bindings = Words(on_stack(_BINDINGS_BYTES))
    for link in range(tiles.third):
        launch = tiles[1 + link]
        for number in range(launch.third):
            binding = TileBinding(launch.second)[number]
            address = (
                call.slots[binding.slot] + binding.offset + workgroup[1] * binding.thread_stride
            )
            for axis in range(chain.rank):
                address += place[axis] * binding.strides[axis]
            dispatch.bindings[number] = address
        start = call.times and now()
        run_workgroup(launch.first, dispatch, 0, 0)
        if call.times:
            call.times[given.bindings[1] + 1 + link].nanoseconds += now() - start
