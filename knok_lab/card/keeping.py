"""Which of the explorer's answers a card carries, so that they show with no kernel."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from knok_lab.card.explorer import Explorer
from knok_lab.ir.errors import KnokError
from knok_lab.views.card import Card, pack
from knok_lab.views.phases import TIMELINE

OPENED_BYTES = 180_000  # a card keeps the views that were opened, up to this
_CHEAP_OPS = 2000
_CHEAP_FOLDS = 4
_CHEAP_DIFFED_LINES = 3000
_MOST_DETAILS = {"folds": 200, "values": 2000, "rewrites": 500}
_FIRST_VIEWS = {"assembly": "text/assembly", "profile": "profile"}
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
    elif card.view == "rewrites" and card.rewrites:
        _try_to_keep(card, explorer, f"rewrite/{card.first_rewrite}")
    if len(explorer.ops.nodes) <= _CHEAP_OPS:
        for question in ("source", "text/ir", "text/rewrites", "text/input", "kernels", "memory"):
            keep(card, explorer, question)
        for _ in zip(range(1 + _CHEAP_FOLDS), _pictures(card, explorer), strict=False):
            pass


def keep_cheap_diffs(card: Card, explorer: Explorer) -> None:
    for kind, text in explorer.earlier_texts.items():
        if text.count("\n") <= _CHEAP_DIFFED_LINES:
            keep(card, explorer, f"change/{kind}")


def _keep_passes(card: Card, explorer: Explorer, stage: str) -> None:
    for number, _ in enumerate(_try_to_keep(card, explorer, f"passes/{stage}") or ()):
        keep(card, explorer, f"diff/{stage}/{number}")


def _first(card: Card, kind: str, items: Iterable[Any]) -> list[Any]:
    """Up to the limit for that kind of detail. The card says so if there are more."""
    most = _MOST_DETAILS[kind]
    first = list(itertools.islice(items, most + 1))
    note = f"Only the first {most:,} {kind} are saved. The rest need a kernel."
    if len(first) > most and note not in card.notes:
        card.notes.append(note)
    return first[:most]


def _keep_details(card: Card, explorer: Explorer) -> None:
    pictures = _first(card, "folds", _pictures(card, explorer))
    marks = (mark for picture in pictures for mark in picture["marks"].values())
    ops = dict.fromkeys(mark["op"] for mark in marks if "op" in mark)
    with explorer.remembering_values():
        for number in _first(card, "values", ops):
            _try_to_keep(card, explorer, f"op/{number}")
    for number in _first(card, "rewrites", range(len(card.rewrites))):
        _try_to_keep(card, explorer, f"rewrite/{number}")


def keep_everything(
    card: Card, explorer: Explorer, report: Callable[[str], None] = lambda _: None
) -> None:
    """Every view and every pass, and the details of the graph up to their limits.

    `report` is told of each step as it begins.
    """
    stages = [step["name"] for step in TIMELINE[3:-1]]
    views = [f"{kind}/{step['name']}" for step in card.timeline for kind in ("text", "picture")]
    views += ["source", "kernels", "memory", *(f"change/{x}" for x in explorer.earlier_texts)]

    def keep_each(questions: list[str]) -> None:
        for question in questions:
            _try_to_keep(card, explorer, question)

    def start_passes() -> None:
        for stage in stages:
            explorer.instance.program.start_passes(stage)

    steps: dict[str, Callable[[], None]] = {
        "the profile": partial(keep_each, ["profile"] if card.timing else []),  # on a quiet machine
        "the compiler": start_passes,
        "the stages": partial(keep_each, views),
        "values and folds": partial(_keep_details, card, explorer),
        **{f"the passes of {x}": partial(_keep_passes, card, explorer, x) for x in stages},
    }
    for number, (title, step) in enumerate(steps.items(), 1):
        report(f"{number} of {len(steps)}: {title}")
        step()
