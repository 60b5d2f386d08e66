"""Saves a card as one offline HTML file."""

from pathlib import Path

from knok_lab.card.job import Job
from knok_lab.card.keeping import keep_everything
from knok_lab.ir.errors import KnokError
from knok_lab.views.card import Card, as_page


def save_page(job: Job, card: Card, path: Path) -> None:
    keep_everything(card, job.explorer)
    page = as_page(card)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise KnokError(f"cannot write {path}", error.strerror or "") from None
