"""What `knok-lab doctor` reports."""

import platform
from importlib.metadata import version

from knok_lab.compiler import cache
from knok_lab.frontends.cell import run_cell
from knok_lab.hardware import processor
from knok_lab.ir.errors import KnokError
from knok_lab.views.machine import targets

_PACKAGES = (
    "knok-lab",
    "iree-base-compiler",
    "iree-base-runtime",
    "llvmlite",
    "numpy",
    "jupyterlab",
    "pygraphviz",
)
_TRIAL = "def trial(x: f32[8, 8]):\n    return softmax(x @ x)"


def _trial(target: str) -> tuple[str, bool]:
    try:
        job = run_cell(_TRIAL, {}, target).entry(None).job({}, {})
        job.complete(card := job.draw())
    except KnokError as error:
        return error.report(), False
    return card.status, card.tone == "good"


def examine() -> tuple[str, bool]:
    """The report, and whether a small graph gave the right result on every target that runs."""
    available = targets()
    trials = {
        item.name: _trial(item.name) for item in available if item.can_run and item.name != "gpu"
    }
    sections = {
        "Versions": [
            f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
            *(f"{package} {version(package)}" for package in _PACKAGES),
        ],
        "Targets": repr(available).splitlines(),
        "A small graph": [f"{name:7} {outcome}" for name, (outcome, _) in trials.items()],
        "Threads": [str(processor.cores())],
        "Cache": [str(cache.folder())],
    }
    report = "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())
    return report, all(passed for _, passed in trials.values())
