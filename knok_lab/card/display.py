"""Shows a job's card in IPython, and answers the live card's requests."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from knok_lab.card.changes import Run, has_same_code, note_changes
from knok_lab.card.job import Job
from knok_lab.card.keeping import OPENED_BYTES, keep_everything
from knok_lab.compiler.targets import find_target
from knok_lab.ir.errors import KnokError
from knok_lab.language.sites import describe_exception
from knok_lab.views.card import MIME_TYPE, Card, as_document, as_html, as_text, pack

if TYPE_CHECKING:
    from knok_lab.views.widget import CardWidget

_MOST_LIVE_CARDS, _MOST_WITHOUT_A_CELL = 100, 12
_MOST_WIDGETS = 4  # for one card, if they fail to load

# A live card holds its graph and inputs, so rerunning a cell has to release the one before.
_live: list[_NotebookCard] = []


def _close_old_cards(newest: _NotebookCard) -> None:
    """Not every front end says which cell is running. Then no card can tell that it is replaced."""
    _live.append(newest)
    replaced = [x for x in _live[:-1] if x.cell and (x.cell, x.name) == (newest.cell, newest.name)]
    homeless = [card for card in _live if not card.cell]
    for card in {*replaced, *homeless[:-_MOST_WITHOUT_A_CELL], *_live[:-_MOST_LIVE_CARDS]}:
        _live.remove(card)
        card.close()


def _bundle(card: Card) -> dict[str, Any]:
    return {"text/plain": as_text(card), "text/html": as_html(card), MIME_TYPE: as_document(card)}


class _NotebookCard:
    """Two outputs: a static card that is saved with the notebook, and a widget that hides it.

    One output with both would show "model not found" after a restart. A notebook that was opened
    again ignores updates to the first, so the widget also hands them to the extension.
    """

    def __init__(self, job: Job, cell: str) -> None:
        self.job, self.cell, self.name = job, cell, job.instance.function.name
        self.card = job.draw()
        self.handle = display(_bundle(self.card), raw=True, display_id=True)
        self.widget: CardWidget | None = None
        self.widgets: list[CardWidget] = []
        self.last_run: Run | None = None  # the cell's last that succeeded, whatever the card shows

    def go_live(self) -> None:
        """This waits for the cell's end. Until then the kernel could answer nothing, and a
        browser that is loading the widget draws the picture later."""
        self.live_handle = display(self._new_widget(), display_id=True)
        _close_old_cards(self)

    def _new_widget(self) -> CardWidget:
        from knok_lab.views.widget import CardWidget  # slow to import

        # One that this replaces stays open, or JupyterLab would hide the output that they share.
        self.widget = CardWidget(_bundle(self.card), self.answer)
        self.widgets.append(self.widget)
        return self.widget

    def close(self) -> None:
        for widget in self.widgets:
            widget.close()

    def _earlier_run(self) -> Run | None:
        """Of a graph with this name, in this cell if that is known."""
        same = (x for x in reversed(_live) if (x.cell, x.name) == (self.cell, self.name))
        return next((card.last_run for card in same), None)

    def update(self) -> None:
        bundle = _bundle(self.card)
        self.handle.update(bundle, raw=True)
        if self.widget:
            self.widget.bundle = bundle

    def run_cell(self) -> Any:
        """Fill in the card, with what has changed since the last run."""
        self.last_run = self._earlier_run()
        try:
            result = self.job.complete(self.card, self.update)
            earlier, self.last_run = self.last_run, Run(self.job, self.card)
            # With no cell to go by, the same code is more likely shown twice than run again.
            if earlier and (self.cell or not has_same_code(earlier, self.last_run)):
                note_changes(earlier, self.last_run)
            return result
        finally:
            self.update()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Whatever goes wrong is for the card to show, since no cell is running."""
        try:
            if "question" in request:
                return {"answer": self._look_up(request["question"])}
            if "stalled" in request:
                if len(self.widgets) < _MOST_WIDGETS:
                    self.live_handle.update(self._new_widget())
            elif "target" in request:
                self._retarget(request["target"])
            else:
                keep_everything(self.card, self.job.explorer, self._report)
                self.update()
        except (Exception, KeyboardInterrupt) as error:
            message = error.report() if isinstance(error, KnokError) else describe_exception(error)
            if "target" in request:
                self.card.error = message
                self.update()
            return {"error": message}
        return {}

    def _report(self, step: str) -> None:
        if self.widget:
            self.widget.send({"progress": step})

    def _look_up(self, question: str) -> str:
        card = self.card  # the target may change meanwhile
        packed = pack(self.job.explorer.answer(question))
        if len(packed) + sum(map(len, card.answers.values())) <= OPENED_BYTES:
            card.answers[question] = packed
            self.update()
        return packed

    def _retarget(self, name: str) -> None:
        job = self.job.on(find_target(name))
        self.job, self.card = job, replace(job.draw(), key=self.card.key)
        self.update()
        try:
            job.complete(self.card, self.update)
        finally:
            self.update()


def show_job(job: Job) -> Any:
    """Run the job with its card as the output, and give the graph's result."""
    shell = get_ipython()
    if getattr(shell, "kernel", None) is not None:
        cell = shell.parent_header.get("metadata", {}).get("cellId", "")  # type: ignore[union-attr]
        shown = _NotebookCard(job, cell)
        try:
            return shown.run_cell()
        finally:
            shown.go_live()
    card = job.draw()
    try:
        return job.complete(card)
    finally:
        display(_bundle(card), raw=True)
