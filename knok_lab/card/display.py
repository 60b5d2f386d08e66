"""Shows a job's card in IPython, and answers the live card's requests."""

from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from knok_lab.card.job import Job
from knok_lab.card.keeping import OPENED_BYTES, keep_everything
from knok_lab.compiler.targets import find_target
from knok_lab.ir.errors import KnokError
from knok_lab.language.sites import describe_exception
from knok_lab.views.card import MIME_TYPE, Card, as_document, as_html, as_text, pack

if TYPE_CHECKING:
    from knok_lab.views.widget import CardWidget

_MOST_LIVE_CARDS = 100

# A live card holds its graph and inputs, so rerunning a cell has to release the one before.
_live: dict[tuple[str, str], CardWidget] = {}


def _bundle(card: Card) -> dict[str, Any]:
    return {"text/plain": as_text(card), "text/html": as_html(card), MIME_TYPE: as_document(card)}


class _NotebookCard:
    """Two outputs: a static card that is saved with the notebook, and a widget that hides it.

    One output with both would show "model not found" after a restart. A notebook that was opened
    again ignores updates to the first, so the widget also hands them to the extension.
    """

    def __init__(self, job: Job, cell: str) -> None:
        self.job, self.cell = job, cell
        self.card = job.draw()
        self.handle = display(_bundle(self.card), raw=True, display_id=True)
        self.widget: CardWidget | None = None

    def go_live(self) -> None:
        """This waits for the cell's end. Until then the kernel could answer nothing, and a
        browser that is loading the widget draws the picture later."""
        from knok_lab.views.widget import CardWidget  # slow to import

        self.widget = CardWidget(_bundle(self.card), self.answer)
        display(self.widget)
        key = self.cell, self.job.instance.function.name
        if key in _live:
            _live.pop(key).close()
        _live[key] = self.widget
        if len(_live) > _MOST_LIVE_CARDS:
            _live.pop(next(iter(_live))).close()

    def update(self) -> None:
        bundle = _bundle(self.card)
        self.handle.update(bundle, raw=True)
        if self.widget:
            self.widget.bundle = bundle

    def complete(self) -> Any:
        try:
            return self.job.complete(self.card, self.update)
        finally:
            self.update()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Whatever goes wrong is for the card to show, since no cell is running."""
        try:
            if "question" in request:
                return {"answer": self._look_up(request["question"])}
            if "target" in request:
                self._retarget(request["target"])
            else:
                keep_everything(self.card, self.job.explorer)
                self.update()
        except (Exception, KeyboardInterrupt) as error:
            message = error.report() if isinstance(error, KnokError) else describe_exception(error)
            if "target" in request:
                self.card.error = message
                self.update()
            return {"error": message}
        return {}

    def _look_up(self, question: str) -> str:
        card = self.card  # the target may change meanwhile
        packed = pack(self.job.explorer.answer(question))
        if len(packed) + sum(map(len, card.answers.values())) <= OPENED_BYTES:
            card.answers[question] = packed
            self.update()
        return packed

    def _retarget(self, name: str) -> None:
        job = self.job.on(find_target(name))
        self.job, self.card = job, job.draw()
        self.update()
        self.complete()


def show_job(job: Job) -> Any:
    """Run the job with its card as the output, and give the graph's result."""
    shell = get_ipython()
    if getattr(shell, "kernel", None) is not None:
        cell = shell.parent_header.get("metadata", {}).get("cellId", "")  # type: ignore[union-attr]
        shown = _NotebookCard(job, cell)
        try:
            return shown.complete()
        finally:
            shown.go_live()
    card = job.draw()
    try:
        return job.complete(card)
    finally:
        display(_bundle(card), raw=True)
