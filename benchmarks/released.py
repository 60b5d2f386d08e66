"""Lets a contender's process run the released version, taken from this checkout's history."""

import atexit
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache, partial
from pathlib import Path

RELEASE, _COMMIT = "0.1.0", "90e59d6"


@cache
def _folder():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    command = ["git", "archive", _COMMIT, "knok_lab"]
    with (
        subprocess.Popen(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE) as git,
        tarfile.open(fileobj=git.stdout, mode="r|") as archive,
    ):
        archive.extractall(folder)
    return folder


def _prepare_there(folder, prepare, *key):
    if folder not in sys.path:
        sys.path.insert(0, folder)
    import knok_lab

    assert knok_lab.__file__.startswith(folder), "the script imports knok_lab too early"
    return prepare(*key)


def as_released(prepare):
    """The same preparer, on the release."""
    return partial(_prepare_there, _folder(), prepare)
