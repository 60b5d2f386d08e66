"""What a card says when its cell is run again."""

import numpy as np
import pytest

from knok_lab.analysis.edits import changed_ops
from knok_lab.analysis.ops import Ops
from knok_lab.card import display
from knok_lab.card.changes import Run, note_changes
from knok_lab.frontends.cell import run_cell

CELL = """
def g(x: f32[64, 64], w: f32[64, 64]):
    h = x @ w + 1
    for _ in range(3):
        h = tanh(h @ w)
    return h - x"""


def graph_of(code):
    return run_cell(code, {}, "cpu").entry(None)


def run_of(code):
    job = graph_of(code).job({}, {})
    job.complete(card := job.draw())
    return Run(job, card)


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("+ 1", "+ 2", ["add"]),
        ("tanh", "sin", ["sin"] * 3),
        ("h - x", "x - h", ["subtract"]),
        ("range(3)", "range(4)", ["matmul", "tanh"]),
        ("h - x", "tanh(h) - x", ["tanh", "subtract"]),
        ("    for", "    # a remark\n    for", []),
    ],
)
def test_only_the_edited_ops_are_marked(old, new, changed):
    before, after = (Ops(graph_of(code).ir) for code in (CELL, CELL.replace(old, new)))
    origins = {after.nodes[number].origin for number in changed_ops(before, after)}
    assert sorted(origin.op for origin in origins) == sorted(changed)


def test_the_card_says_what_an_edit_did_and_keeps_its_diffs():
    before, after = run_of(CELL), run_of(CELL.replace("range(3)", "range(60)"))
    note_changes(before, after)
    time, kernels, _, error = after.card.change.differences
    assert (kernels.before, kernels.after, error.label) == ("4", "61", "error")
    assert time.remark.endswith("× slower") and "kernels 4 → 61" in str(after.card.change)
    for kind, added in (("ir", "tanh"), ("plan", "out61"), ("mlir", "linalg.matmul")):
        lines = after.job.explorer.answer(f"change/{kind}").splitlines()
        assert any(added in line for line in lines if line.startswith("+"))
        assert f"change/{kind}" in after.card.answers


def test_the_same_code_is_never_called_faster():
    before, after = run_of(CELL), run_of(CELL.replace("h", "hidden").replace("tanhidden", "tanh"))
    note_changes(before, after)
    assert after.card.change.differences[0].remark == "the same code"


@pytest.mark.parametrize(("cells", "still_live"), [("aa", 1), ("ab", 2), (["", ""], 2)])
def test_only_a_rerun_of_a_known_cell_closes_a_card(notebook, monkeypatch, cells, still_live):
    monkeypatch.setattr(display, "_live", [])
    cards = [display._NotebookCard(graph_of(CELL).job({}, {}), cell) for cell in cells]
    for card in cards:
        assert np.isfinite(card.run_cell()).all()
        card.go_live()
    assert sum(card.widget.comm is not None for card in cards) == still_live
    assert (cards[1].card.change is None) == (cells != "aa")
