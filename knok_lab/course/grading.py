"""Runs a folder of students' notebooks afresh, and scores their exercises."""

import csv
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, TextIO

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from knok_lab.course.exercises import EXERCISES, RECORD_VARIABLE
from knok_lab.ir.errors import SourceError
from knok_lab.language.sites import describe_exception

_CHECK = re.compile(r"""check\(\s*["'](\d+\.\d+)""")
_COMMENT = re.compile("#.*")
_VERDICT = re.compile(r"^(\S+) ([01])$", re.MULTILINE)
_HIDDEN = ".", "__MACOSX"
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
        if msg["msg_type"] == "error" and not grade.problem:
            grade.problem = f"cell {cell_index + 1} raised {content['ename']}: {content['evalue']}"


def _lesson_of(exercise: str) -> str:
    return exercise.partition(".")[0]


def _notebooks_in(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*.ipynb", case_sensitive=False):
        parts = path.relative_to(folder).parts
        if path.is_file() and not any(part.startswith(_HIDDEN) for part in parts):
            yield path


def _copy_helpers(source: Path, destination: Path) -> None:
    """What lies beside a notebook, apart from other submissions and virtual environments."""
    destination.mkdir()
    for path in source.iterdir():
        if path.name.startswith(_HIDDEN) or path.suffix.lower() == ".ipynb":
            continue
        if path.is_file() or not ((path / "pyvenv.cfg").exists() or any(_notebooks_in(path))):
            path.copy_into(destination, follow_symlinks=False)


def _execute(notebook: Any, grade: Grade, folder: Path, record: Path, seconds: float) -> None:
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
    environment = os.environ | {RECORD_VARIABLE: str(record)}
    try:
        run.execute(cwd=folder, env=environment, stdout=DEVNULL, stderr=DEVNULL)
    except CellTimeoutError:
        grade.problem = f"stopped after {seconds:g} seconds"
    except DeadKernelError:
        grade.problem = "its kernel died"


def _verdicts(notebook: Any, path: Path, grade: Grade, seconds: float) -> list[tuple[str, str]]:
    """Each exercise that a fresh run checks, with 1 or 0. It runs in a copy of its folder."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder, record = Path(scratch, "work"), Path(scratch, "verdicts")
        _copy_helpers(path.parent, folder)
        record.touch()
        _execute(notebook, grade, folder, record, seconds)
        return _VERDICT.findall(record.read_text(encoding="utf-8"))


def grade_notebook(path: Path, name: str, seconds: float) -> Grade:
    """One right try passes an exercise. The notebook's saved outputs count for nothing."""
    grade = Grade(name)
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
        code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
        verdicts = _verdicts(notebook, path, grade, seconds) if "check" in code else []
    except Exception as error:  # whatever is wrong with one file must not cost the others
        return Grade(name, problem=f"cannot run it: {describe_exception(error)}")
    named = _CHECK.findall(_COMMENT.sub("", code))
    lessons = {_lesson_of(exercise) for exercise in (*named, *dict(verdicts))}
    for exercise in EXERCISES:
        if _lesson_of(exercise) in lessons:
            grade.passed[exercise] = (exercise, "1") in verdicts
    if not grade.passed:
        grade.problem = grade.problem or "it has no exercises"
    return grade


def submissions(folder: Path) -> list[Path]:
    if not (found := sorted(_notebooks_in(folder))):
        raise SourceError(f"there are no notebooks in {folder}", "Give the folder that holds them.")
    return found


def _as_text(cell: str) -> str:
    """A spreadsheet would take a student's file name for a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_csv(grades: Iterable[Grade], file: TextIO) -> None:
    """Each row is written as it comes."""
    writer, exercises = csv.writer(file), sorted(EXERCISES, key=float)
    writer.writerow(["file", "score", "out_of", "problem", *exercises])
    for grade in grades:
        marks = {name: int(passed) for name, passed in grade.passed.items()}
        problem = grade.problem.partition("\n")[0][:_LONGEST_PROBLEM]
        total = [_as_text(grade.file), sum(marks.values()), len(marks), _as_text(problem)]
        writer.writerow([*total, *(marks.get(name, "") for name in exercises)])
        file.flush()
