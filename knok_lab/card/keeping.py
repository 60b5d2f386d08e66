"""Which of the explorer's answers a card carries, so that they show with no kernel."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from knok_lab.card.explorer import Explorer
from knok_lab.ir.errors import KnokError
from knok_lab.views.card import Card, pack
from knok_lab.views.phases import TIMELINE

OPENED_BYTES = 180_000  # a card keeps the views that were opened, up to this
_CHEAP_OPS = 2000
_CHEAP_FOLDS = 4
_SECONDS_FOR_DETAILS = 4  # for each of: folds, values, rewrites and passes
_SLOWEST_PHASES = "executable-targets", "hal"
_FIRST_VIEWS = {"assembly": "text/assembly", "profile": "profile", "rewrites": "rewrite/0"}
_FIRST_VIEWS["mlir"] = "picture/input"


def keep(card: Card, explorer: Explorer, question: str) -> Any:
    card.answers[question] = pack(answer := explorer.answer(question))
    return answer


def _try_to_keep(card: Card, explorer: Explorer, question: str) -> Any:
    """A view that fails is left out. Opened with a kernel, it shows its error."""
    with contextlib.suppress(KnokError):
        return keep(card, explorer, question)


def _pictures(card: Card, explorer: Explorer) -> Iterator[dict[str, Any]]:
    """The graph, and then the graph with each fold toggled inside those that hold it."""
    pending: deque[tuple[str, ...]] = deque([()])
    seen: set[str] = set()
    while pending:
        folds = pending.popleft()
        question = "/".join(filter(None, ("graph", ",".join(sorted(folds)))))
        yield (picture := keep(card, explorer, question))
        inside = {mark["fold"]: None for mark in picture["marks"].values() if "fold" in mark}
        pending += [(*folds, fold) for fold in inside if fold not in seen]
        seen.update(inside)


def keep_cheap_views(card: Card, explorer: Explorer) -> None:
    """Those that cost no further compiling, and the one that the card opens on."""
    if card.view in _FIRST_VIEWS:
        _try_to_keep(card, explorer, _FIRST_VIEWS[card.view])
    if len(explorer.ops.nodes) <= _CHEAP_OPS:
        for question in ("source", "text/ir", "text/rewrites", "text/input", "kernels", "memory"):
            keep(card, explorer, question)
        for _ in zip(range(1 + _CHEAP_FOLDS), _pictures(card, explorer), strict=False):
            pass


def _for_a_while(work: Iterator[Any]) -> list[Any]:
    deadline, done = time.monotonic() + _SECONDS_FOR_DETAILS, []
    for item in work:
        done.append(item)
        if time.monotonic() > deadline:
            break
    return done


def _passes(card: Card, explorer: Explorer) -> Iterator[Any]:
    names = [step["name"] for step in TIMELINE[3:-1]]
    for stage in sorted(names, key=lambda name: name in _SLOWEST_PHASES):
        for number, _ in enumerate(_try_to_keep(card, explorer, f"passes/{stage}") or ()):
            yield keep(card, explorer, f"diff/{stage}/{number}")


def keep_everything(card: Card, explorer: Explorer) -> None:
    """Every view, and of the details that grow with the graph, as many as a few seconds give."""
    questions = [f"{kind}/{step['name']}" for step in card.timeline for kind in ("text", "picture")]
    for question in ("source", "kernels", "memory", *questions, *["profile"] * bool(card.timing)):
        _try_to_keep(card, explorer, question)
    with ThreadPoolExecutor(1) as beside:  # passes keep the compiler busy, and the rest does not
        passes = beside.submit(_for_a_while, _passes(card, explorer))
        pictures = _for_a_while(_pictures(card, explorer))
        marks = (mark for picture in pictures for mark in picture["marks"].values())
        ops = dict.fromkeys(mark["op"] for mark in marks if "op" in mark)
        with explorer.remembering_values():
            _for_a_while(_try_to_keep(card, explorer, f"op/{number}") for number in ops)
        rewrites = range(len(card.rewrites))
        _for_a_while(_try_to_keep(card, explorer, f"rewrite/{number}") for number in rewrites)
        passes.result()
