"""Runs a folder of students' notebooks afresh, and scores their exercises."""

import csv
import re
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, TextIO

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from knok_lab.course.exercises import EXERCISES, MIME_TYPE
from knok_lab.ir.errors import SourceError
from knok_lab.language.sites import describe_exception

_CHECK = re.compile(r"""check\(\s*["'](\d+)\.""")
_LONGEST_PROBLEM = 200


@dataclass
class Grade:
    file: str
    passed: dict[str, bool] = field(default_factory=dict)  # for each exercise of its lessons
    problem: str = ""


class _Run(NotebookClient):
    """It keeps no output, so one that never ends fills no memory."""

    grade: Grade

    def output(self, outs: Any, msg: dict[str, Any], display_id: Any, cell_index: int) -> None:
        content, grade = msg["content"], self.grade
        verdicts = content.get("data", {}).get(MIME_TYPE, {})
        grade.passed |= {name: verdicts[name] is True for name in grade.passed if name in verdicts}
        if msg["msg_type"] == "error" and not grade.problem:
            grade.problem = f"cell {cell_index + 1} raised {content['ename']}: {content['evalue']}"


def grade_notebook(path: Path, name: str, seconds: float) -> Grade:
    """What the notebook's saved outputs say counts for nothing."""
    grade = Grade(name)
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
        lessons = {own for cell in notebook.cells for own in _CHECK.findall(cell.source)}
        grade.passed = {own: False for own in EXERCISES if own.partition(".")[0] in lessons}
        deadline = time.monotonic() + seconds
        run = _Run(
            notebook,
            kernel_name="python3",
            allow_errors=True,
            store_widget_state=False,
            shutdown_kernel="immediate",
            timeout_func=lambda _: max(1, round(deadline - time.monotonic())),
        )
        run.grade = grade
        with tempfile.TemporaryDirectory() as folder:
            if grade.passed:
                run.execute(cwd=folder, stdout=DEVNULL, stderr=DEVNULL)
            else:
                grade.problem = "it has no exercises"
    except CellTimeoutError:
        grade.problem = f"stopped after {seconds:g} seconds"
    except DeadKernelError:
        grade.problem = "its kernel died"
    except Exception as error:  # whatever is wrong with one file must not cost the others
        grade.problem = f"cannot run it: {describe_exception(error)}"
    return grade


def submissions(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.rglob("*.ipynb")) if path.is_file())
    hidden = (".", "__MACOSX")
    kept = [
        p for p in found if not any(part.startswith(hidden) for part in p.relative_to(folder).parts)
    ]
    if not kept:
        raise SourceError(f"there are no notebooks in {folder}", "Give the folder that holds them.")
    return kept


def _as_text(cell: str) -> str:
    """A spreadsheet would take a student's file name for a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_csv(grades: Iterable[Grade], file: TextIO) -> None:
    """Each row is written as it comes."""
    writer = csv.writer(file)
    writer.writerow(["file", "score", "out_of", "problem", *EXERCISES])
    for grade in grades:
        marks = {name: int(passed) for name, passed in grade.passed.items()}
        problem = grade.problem.partition("\n")[0][:_LONGEST_PROBLEM]
        total = [_as_text(grade.file), sum(marks.values()), len(marks), _as_text(problem)]
        writer.writerow([*total, *(marks.get(name, "") for name in EXERCISES)])
        file.flush()
