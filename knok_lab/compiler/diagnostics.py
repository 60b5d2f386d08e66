"""Turns what the compiler printed into a short error at the user's line."""

import re
import signal
from collections.abc import Sequence
from typing import Any

from knok_lab.ir.errors import CompileError, IreeFailure, KnokError, OptionError
from knok_lab.ir.locations import nodes_in
from knok_lab.ir.nodes import Node
from knok_lab.process import Worker, WorkerFailure

LONGEST_DIAGNOSTIC = 300


def checked_call(worker: Worker, job: str, *arguments: Any) -> Any:
    """IREE reports a malformed pass pipeline, and then carries on without it. Here that fails."""
    result = worker.call(job, *arguments)
    if re.search(r"^(?!.*warning:).*\berror:", worker.log, re.MULTILINE | re.IGNORECASE):
        raise WorkerFailure(worker.log, None)
    return result


def is_irees_failure(failure: WorkerFailure) -> bool:
    """Whether IREE refused the module or crashed, as opposed to our own code raising."""
    return failure.raised in ("", IreeFailure.__name__)


def explain(failure: WorkerFailure, name: str, target: str, nodes: Sequence[Node]) -> KnokError:
    lines = [line.strip() for line in failure.log.splitlines() if line.strip()] or [""]
    if lines[0].startswith("iree-compile:"):
        reason = lines[0].removeprefix("iree-compile: ").partition("  Try:")[0]
        hint = next((line.partition(": ")[2] for line in lines if "Did you mean" in line), "")
        return OptionError(f"IREE refused a flag: {reason}", hint or "See iree-compile --help.")
    if ":" in target and re.search(
        "subtarget|recognized processor|Unknown \\w+ target", failure.log
    ):
        hint = "docs/targets.md lists some that IREE knows."
        return OptionError(f"unknown architecture in {target}", hint)
    cause = next((line for line in lines if "error" in line.lower()), lines[0])
    if lines[0].startswith("Traceback"):
        cause = lines[-1]
    blamed = nodes_in(cause)
    path = nodes[blamed[0] - 1].origin.path if blamed else ()
    reason = cause.partition("error: ")[2] or cause
    title = f"IREE could not compile {name} for {target}"
    if not is_irees_failure(failure):
        title = f"a fault in knok-lab stopped the compile of {name} for {target}"
        reason = next((line for line in lines[::-1] if failure.raised in line), reason)
    if failure.exit_code is not None:
        how = signal.strsignal(-failure.exit_code) if failure.exit_code < 0 else None
        title = f"the compiler crashed on {name} ({how or 'it exited'})"
    return CompileError(title, reason[:LONGEST_DIAGNOSTIC], path)
