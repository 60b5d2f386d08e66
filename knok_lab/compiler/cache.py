"""Compiled kernels and modules on disk. Several processes may use the folder at once."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import platformdirs

MOST_BYTES = 512 * 2**20
_SUFFIX = ".knokcache"
_SWEEPS_IN_A_FILLING = 32  # a full folder has thousands of files, and is slow to list

_unswept: dict[Path, int] = {}  # the bytes that this process has stored since it last evicted


def folder() -> Path:
    chosen = os.environ.get("KNOK_LAB_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("knok-lab")


def key(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def has(key: str) -> bool:
    return os.path.exists(folder() / (key + _SUFFIX))


def load(key: str) -> bytes | None:
    """The entry, unless it is missing or damaged."""
    path = folder() / (key + _SUFFIX)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    seal, content = stored[:32], stored[32:]
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return content if seal == _seal(key, content) else None


def store(key: str, content: bytes) -> None:
    store_all({key: content})


def store_all(entries: Mapping[str, bytes]) -> None:
    """A cache that cannot be written only costs time, so that is no error."""
    with contextlib.suppress(OSError):
        for key, content in entries.items():
            folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            # A partial file has the suffix too, so one that a crash leaves is evicted in its turn.
            with tempfile.NamedTemporaryFile(dir=folder(), suffix=_SUFFIX, delete=False) as partial:
                partial.write(_seal(key, content) + content)
            os.replace(partial.name, folder() / (key + _SUFFIX))
            _unswept[folder()] = _unswept.get(folder(), MOST_BYTES) + len(content)
        if _unswept.get(folder(), 0) > MOST_BYTES // _SWEEPS_IN_A_FILLING:
            _unswept[folder()] = 0
            _evict()


def _evict() -> None:
    entries = []
    for entry in os.scandir(folder()):
        if entry.name.endswith(_SUFFIX):
            with contextlib.suppress(OSError):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    excess = sum(size for _, size, _ in entries) - MOST_BYTES
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess -= size
