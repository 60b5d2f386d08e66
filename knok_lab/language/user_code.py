"""What a trace knows of the user's code, for the sake of names, places and error messages."""

from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

from knok_lab.ir.errors import LimitError
from knok_lab.ir.nodes import Function
from knok_lab.ir.source import Origin
from knok_lab.language.lost_updates import Updates
from knok_lab.language.sites import Sites
from knok_lab.language.tensor import Tensor


class UserCode:
    def __init__(self) -> None:
        self.depth = 0  # of loop and branch bodies
        self.arguments: Sequence[Any] = ()  # of the op that is running, as the user passed them
        self.time = 0  # counts the ops that the user has called, and the bodies that have ended
        self.updates = Updates()
        self.sites = Sites()
        self.root: FrameType | None = None  # the frame that began the trace
        self.body_frame: FrameType | None = None  # that of the graph's function

    def note_read(self, arguments: Iterable[Any]) -> None:
        self.time += 1
        for tensor in tensors_in(arguments):
            tensor.last_read = self.time

    def note_end(self, function: Function, results: Sequence[Tensor]) -> None:
        """A function or a body has been traced."""
        self.note_read(results)
        self.updates.note_unused(function)


def tensors_in(items: Iterable[Any]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif type(item) in (tuple, list):
            yield from tensors_in(item)


def holds_tensor(items: Any) -> bool:
    return next(tensors_in(items), None) is not None


def too_many_nodes(origin: Origin, limit: int) -> LimitError:
    loops = [loop for span in origin.path if (loop := span.enclosing_loop())]
    culprit = "this loop takes the graph" if loops else "the graph is"
    return LimitError(
        f"{culprit} past the limit of {limit:,} nodes",
        "Python loops and calls are unrolled. Use scan or fori_loop, or work on whole tensors.",
        loops[-1:],
    )
