"""Locks that a forked process can use, although the threads that held them are gone there."""

import os
import threading
from typing import Any
from weakref import WeakSet

_locks: WeakSet[Any] = WeakSet()
_awaited: WeakSet[Any] = WeakSet()
_held_for_fork = threading.local()


def new_lock() -> threading.RLock:
    """A lock that is free again in a forked process."""
    _locks.add(lock := threading.RLock())
    return lock


def lock_that_delays_fork() -> threading.RLock:
    """A lock that a fork waits for. Take no other lock while holding it.

    It is for native code, whose own locks would otherwise stay held in the new process.
    """
    _awaited.add(lock := new_lock())
    return lock


def _wait_before_fork() -> None:
    _held_for_fork.locks = []
    for lock in sorted(_awaited.copy(), key=id):
        lock.acquire()
        _held_for_fork.locks.append(lock)


def _release_after_fork() -> None:
    while _held_for_fork.locks:
        _held_for_fork.locks.pop().release()


def _free_in_child() -> None:
    _release_after_fork()
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # as the standard library does with its own locks


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_before_fork, after_in_parent=_release_after_fork, after_in_child=_free_in_child
    )
