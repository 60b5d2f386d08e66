"""Lays the temporary buffers out in one arena, where those with separate lifetimes share room."""

from collections.abc import Mapping, Sequence

from knok_lab.schedule.plan import Branch, Check, Copy, Launch, Repeat, Save, Setup, Step, Tiles

CACHE_LINE = 64

Lifetime = tuple[int, int]  # the first and the last moment


def whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


class Timeline:
    """When each buffer is in use. Each step is one moment."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.lifetimes: dict[int, Lifetime] = {}
        self.launches_by: list[int] = [0]  # how many have begun by each moment
        self._swapped: list[tuple[int, int]] = []
        self._visit(steps)
        for pair in self._swapped:  # either may end up in the other's memory
            firsts, lasts = zip(*(self.lifetimes[buffer] for buffer in pair), strict=True)
            self.lifetimes.update(dict.fromkeys(pair, (min(firsts), max(lasts))))

    def _touch(self, *buffers: int | None, is_launch: bool = False) -> set[int]:
        now = len(self.launches_by)
        self.launches_by.append(self.launches_by[-1] + is_launch)
        touched = {buffer for buffer in buffers if buffer is not None}
        for buffer in touched:
            self.lifetimes[buffer] = self.lifetimes.get(buffer, (now, now))[0], now
        return touched

    def _visit(self, steps: Sequence[Step]) -> set[int]:
        touched: set[int] = set()
        for step in steps:
            match step:
                case Launch(buffers=buffers) | Setup(Launch(buffers=buffers)):
                    touched |= self._touch(*buffers, is_launch=True)
                case Tiles(launches=launches):
                    together = self._touch(*(b for launch in launches for b in launch.buffers))
                    touched |= self._visit(launches) | self._touch(*together)
                case Copy(first, second) | Save(first, second):
                    touched |= self._touch(first, second)
                case Check(flag):
                    touched |= self._touch(flag)
                case Branch(condition, if_true, if_false):
                    touched |= self._touch(condition) | self._visit(if_true + if_false)
                case Repeat():
                    touched |= self._visit_loop(step)
        return touched

    def _visit_loop(self, loop: Repeat) -> set[int]:
        """What exists before a loop's first step has to last until its final one."""
        self._swapped += loop.swapped
        start = len(self.launches_by)
        touched = self._touch(
            *(b for pair in loop.read + loop.written + loop.swapped for b in pair)
        )
        touched |= self._visit(loop.body)
        return touched | self._touch(*(b for b in touched if self.lifetimes[b][0] <= start))


def lay_out(sizes: Mapping[int, int], lifetimes: Mapping[int, Lifetime]) -> dict[int, int]:
    """An offset for each buffer: the lowest at which it meets no other that is alive."""
    offsets: dict[int, int] = {}
    alive: list[tuple[int, int, int]] = []  # a start, an end, and a last moment
    for buffer in sorted(sizes, key=lambda buffer: (lifetimes[buffer][0], -sizes[buffer])):
        (first, last), size = lifetimes[buffer], whole_lines(sizes[buffer])
        alive, offset = sorted(block for block in alive if block[2] >= first), 0
        for start, end, _ in alive:
            if start - offset >= size:
                break
            offset = max(offset, end)
        offsets[buffer] = offset
        alive.append((offset, offset + size, last))
    return offsets
