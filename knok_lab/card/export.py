"""Saves a card as one offline HTML file."""

import sys
import time
from pathlib import Path

from knok_lab.card.job import Job
from knok_lab.card.keeping import keep_everything
from knok_lab.ir.errors import cannot_write
from knok_lab.views.card import Card, as_page

_PATIENCE = 2.0  # seconds, after which each step is named


def save_page(job: Job, card: Card, path: Path) -> None:
    start = time.monotonic()

    def report(step: str) -> None:
        if time.monotonic() - start > _PATIENCE:
            print(f"Saving {path.name}, step {step}", file=sys.stderr, flush=True)

    keep_everything(card, job.explorer, report)
    page = as_page(card)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise cannot_write(path, error) from None
