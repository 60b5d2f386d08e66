"""Keeps timings on one machine apart from each other, and from the work that prepares them."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def _locked(mode: int) -> Iterator[None]:
    path = os.path.join(tempfile.gettempdir(), f"knok-lab-timing-{os.getuid()}.lock")
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def preparing() -> contextlib.AbstractContextManager[None]:
    """Any number of threads and processes may prepare at once, but not while one times."""
    return _locked(fcntl.LOCK_SH)


def timing() -> contextlib.AbstractContextManager[None]:
    return _locked(fcntl.LOCK_EX)
