import csv
import io
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from knok_lab.cli import main
from knok_lab.course import EXERCISES, check
from knok_lab.course.exercises import MIME_TYPE
from knok_lab.views.card import MIME_TYPE as CARD

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
LESSONS = sorted(NOTEBOOKS.glob("lesson-*.ipynb"))
SOLUTIONS = dict(
    re.findall(
        r"## (\S+)\s+```python\n(.*?)```", (NOTEBOOKS / "solutions.md").read_text(), re.DOTALL
    )
)


def outputs(cells, kind):
    found = (own.get("data", {}) for cell in cells for own in cell.get("outputs", ()))
    return [data[kind] for data in found if kind in data]


def verdicts(cells):
    return {name: passed for own in outputs(cells, MIME_TYPE) for name, passed in own.items()}


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_and_its_exercises_pass_only_when_solved(path, tmp_path):
    lesson, number = nbformat.read(path, 4), path.stem.split("-")[1]
    shipped = list(lesson.cells)
    calls = re.findall(r'^check\("(.*?)"', "\n".join(c.source for c in shipped), re.MULTILINE)
    names = [name for name in EXERCISES if name.startswith(f"{number}.")]
    assert names and calls == names
    for name in names:
        call = next(c.source.splitlines()[-1] for c in shipped if f'check("{name}"' in c.source)
        lesson.cells.append(nbformat.v4.new_code_cell(SOLUTIONS[name] + call))
    NotebookClient(lesson).execute(cwd=tmp_path)
    own, solved = lesson.cells[: len(shipped)], lesson.cells[len(shipped) :]
    assert verdicts(own) == dict.fromkeys(names, False)
    assert verdicts(solved) == dict.fromkeys(names, True), outputs(solved, "text/plain")
    assert "bad" not in [card["tone"] for card in outputs(own, CARD)]


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_shipped_notebook_has_its_pictures_and_is_small(path):
    notebook = nbformat.read(path, 4)
    assert any("graph" in card["answers"] for card in outputs(notebook.cells, CARD))
    assert path.stat().st_size < 500_000 and "widgets" not in notebook.metadata


@pytest.mark.parametrize(
    ("name", "answer", "hint"),
    [
        ("1.1", (128, 64), "as many axes"),
        ("1.2", lambda x: 1 / 0, "ZeroDivisionError"),
        ("1.3", lambda q, k: None, "does not return tensors"),
        (
            "2.1",
            lambda t: t.operands[0] * (1 / t.operands[1].number) if t.op == "divide" else None,
            "last bits",
        ),
        ("4.3", 2 * 4096**2 / 100e9, "That is the arithmetic"),
        ("6.2", (4, 4), "spill"),
        ("6.2", "four", "raised"),
        ("8.1", lambda group, thread, size, count: group * size + thread, "spare threads"),
    ],
)
def test_a_wrong_answer_gets_its_own_hint(name, answer, hint):
    verdict = check(name, answer)
    assert not verdict.passed and hint in verdict.hint


def test_grading_counts_any_right_try_however_it_is_shown(tmp_path, capsys):
    code, markdown = nbformat.v4.new_code_cell, nbformat.v4.new_markdown_cell
    cells = [
        markdown('As in lesson 7, call `check("7.1", f)`.'),
        code("from knok_lab.course import check\nfrom helper import BLOCK  # check('3.1')"),
        code('print(check("6.2", BLOCK))\nopen("helper.py", "w").close()'),
        code('verdict = check("6.2", (4, 4))\nverdict'),
        code('%%capture\nname = "4" + ".3"\ncheck(name, 0)'),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "WORK.IPYNB")
    (tmp_path / "helper.py").write_text("BLOCK = 4, 3")
    assert main(["grade", str(tmp_path)]) == 0
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    marks = {name: mark for name, mark in row.items() if name in EXERCISES and mark}
    assert marks == {"4.1": "0", "4.2": "0", "4.3": "0", "6.1": "0", "6.2": "1"}
    assert (row["file"], row["score"], row["out_of"], row["problem"]) == (
        "WORK.IPYNB",
        "1",
        "5",
        "",
    )
    assert list(row)[4:] == sorted(EXERCISES) and (tmp_path / "helper.py").read_text()


def test_grading_survives_any_one_notebook(tmp_path, capsys):
    def submit(name, *sources):
        start = "from knok_lab.course import check"
        cells = list(map(nbformat.v4.new_code_cell, (start, *sources)))
        cells[0].outputs = [nbformat.v4.new_output("display_data", {MIME_TYPE: {"6.1": True}})]
        (tmp_path / name).parent.mkdir(exist_ok=True)
        text = nbformat.writes(nbformat.v4.new_notebook(cells=cells))
        (tmp_path / name).write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())

    right = 'check("6.2", (4, 3))'
    submit("=größe, b.ipynb", "1 / 0", right)
    submit("dies/6.ipynb", "import os; os._exit(1)", right)
    submit("hangs.ipynb", right, "while True: pass")
    submit(".ipynb_checkpoints/old.ipynb", right)
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    assert main(["grade", str(tmp_path), "--timeout", "12"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(r["file"], r["score"], r["out_of"], r["6.1"], r["problem"][:18]) for r in rows] == [
        ("'=größe, b.ipynb", "1", "2", "0", "cell 2 raised Zero"),
        ("cut.ipynb", "0", "0", "", "cannot run it: Not"),
        ("dies/6.ipynb", "0", "2", "0", "its kernel died"),
        ("hangs.ipynb", "1", "2", "0", "stopped after 12 s"),
    ]
