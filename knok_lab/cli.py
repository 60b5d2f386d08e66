"""The `knok-lab` command."""

import argparse
import io
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from knok_lab.ir.errors import KnokError
from knok_lab.workers import compiler_worker

_FOLDER = "knok-lab-notebooks"
_TOUR = "tour.ipynb"


def copy_notebooks(destination: Path) -> None:
    """Copy the notebooks that are missing there. One that exists may hold the user's work."""
    package = Path(__file__).parent
    shipped = package / "notebooks"
    notebooks = (shipped if shipped.is_dir() else package.parent / "notebooks").glob("*.ipynb")
    try:
        destination.mkdir(parents=True, exist_ok=True)
        for notebook in notebooks:
            if not (destination / notebook.name).exists():
                shutil.copyfile(notebook, destination / notebook.name)
    except OSError as error:
        raise KnokError(f"cannot write to {destination}", error.strerror or "") from None


def _notebooks(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("knok-lab notebooks", description="Copy the missing lessons.")
    parser.add_argument("folder", type=Path, nargs="?", default=Path(_FOLDER))
    copy_notebooks(parser.parse_args(arguments).folder)
    return 0


def _open_lab(arguments: Sequence[str]) -> int:
    from jupyterlab.labapp import main as launch

    folder = Path(_FOLDER).resolve()
    copy_notebooks(folder)
    os.chdir(folder)
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as in most containers
    start = f"--LabApp.default_url=/lab/tree/{_TOUR}"
    launch([start, *(["--allow-root"] if is_root else []), *arguments])
    return 0


def _run(arguments: Sequence[str]) -> int:
    compiler_worker.start()  # it loads while this process does

    from knok_lab.card.export import save_page
    from knok_lab.frontends.cell import type_check
    from knok_lab.frontends.options import add_shared_options
    from knok_lab.frontends.reading import SUFFIXES, read_file
    from knok_lab.views.card import as_text

    parser = argparse.ArgumentParser("knok-lab run", description="Run a file's last graph.")
    parser.add_argument("file", type=Path, help=" ".join(SUFFIXES))
    parser.add_argument("--html", type=Path, metavar="OUT", help="also save the card as a page")
    add_shared_options(parser)
    options = parser.parse_args(arguments)
    cell = read_file(options.file, options)
    type_check(cell, dict(options.dim))
    entry = cell.entry(options.entry)
    entry = entry.to(options.target or entry.target, options.flag or None)
    job = entry.job(cell.variables, dict(options.dim))
    job.runs, job.is_pictured = not options.no_run, options.html is not None
    card = job.draw()
    try:
        job.complete(card)
    finally:
        print(as_text(card))
    if options.html:
        save_page(job, card, options.html)
    return int(card.tone == "bad")


def _doctor(arguments: Sequence[str]) -> int:
    argparse.ArgumentParser("knok-lab doctor", description="Say what runs here.").parse_args(
        arguments
    )

    from knok_lab.doctor import examine

    report, is_healthy = examine()
    print(report)
    return int(not is_healthy)


def _grade(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("knok-lab grade", description="Score students' notebooks.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each notebook")
    options = parser.parse_args(arguments)

    from knok_lab.course.grading import grade_notebook, submissions, write_csv

    folder, seconds = options.folder, options.timeout
    paths = submissions(folder)
    write_csv((grade_notebook(p, str(p.relative_to(folder)), seconds) for p in paths), sys.stdout)
    return 0


_COMMANDS = {"run": _run, "notebooks": _notebooks, "grade": _grade, "doctor": _doctor}
_USAGE = f"""usage: knok-lab [JUPYTER OPTIONS]   open the tour, copied to ./{_FOLDER}
       knok-lab run FILE [OPTIONS]  compile, run, check and time a file's last graph
       knok-lab notebooks [FOLDER]  only copy the tour and the lessons
       knok-lab grade FOLDER        run students' notebooks, and print their scores as CSV
       knok-lab doctor              show versions, targets and devices, and what is missing"""


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has → and µ
    try:
        if words and words[0] in _COMMANDS:
            return _COMMANDS[words[0]](words[1:])
        if words[:1] in (["-h"], ["--help"]):
            print(_USAGE)
            return 0
        if words and not words[0].startswith("-"):
            print(f"unknown command {words[0]!r}\n{_USAGE}", file=sys.stderr)
            return 2
        return _open_lab(words)
    except KnokError as error:
        print(error.report(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
