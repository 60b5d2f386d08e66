"""A child process for native code that may crash, or that would ignore Ctrl-C.

This module imports very little, so that a worker starts quickly.
"""

import atexit
import importlib
import io
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from typing import IO, Any

from knok_lab.locks import new_lock

_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


class WorkerFailure(Exception):
    """The call raised, or the process died. `log` is what it printed meanwhile."""

    def __init__(self, log: str, exit_code: int | None, raised: str = "") -> None:
        super().__init__(log)
        self.log = log
        self.exit_code = exit_code
        self.raised = raised  # the name of the exception's class


class Worker:
    """Calls the functions of one module in a process that lives as long as this one."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, module, *arguments]
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes]
        self._lock = new_lock()
        self.log = ""  # what the last call printed
        _workers.add(self)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> subprocess.Popen[bytes]:
        """Start the process if it is not running. This does not wait for its imports."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by stop)
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    start_new_session=True,  # Ctrl-C is for the parent, which then decides
                )
            return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.communicate()
            self._log.close()

    def kill(self) -> None:
        """From another thread. A call that is under way then fails."""
        if process := self._process:
            process.kill()

    def retire(self) -> None:
        """Stop, once any call under way is done."""
        with self._lock:
            self.stop()

    def call(self, function: str, *arguments: Any) -> Any:
        request = pickle.dumps(pickle.dumps((function, arguments)))
        with self._lock:
            process = self.start()
            assert process.stdin is not None and process.stdout is not None
            try:
                process.stdin.write(request)
                process.stdin.flush()
                succeeded, result = pickle.load(process.stdout)
            except EOFError, OSError, pickle.UnpicklingError:
                exit_code = process.wait()
                failure = WorkerFailure(self._read_log(), exit_code)
                self.stop()
                raise failure from None
            except BaseException:
                self.stop()
                self.start()
                raise
            self.log = self._read_log()
            if not succeeded:
                raised, trace = result
                raise WorkerFailure(self.log + trace, None, raised)
            return result

    def _read_log(self) -> str:
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        self._log.truncate(0)
        return text

    def _disown(self) -> None:
        """After a fork, the process belongs to the parent."""
        process, self._process = self._process, None
        if process and isinstance(process.stdin, io.BufferedWriter):
            process.stdin.raw.close()  # the buffer may be locked, and holds the parent's request
            process.returncode = 0


def _each_worker(action: Any) -> None:
    for worker in list(_workers):
        action(worker)


atexit.register(_each_worker, Worker.retire)
atexit.register(_each_worker, Worker.kill)  # this runs first, and ends other threads' calls
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _each_worker(Worker._disown))


def _serve(module_name: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever native code prints must not land among the replies
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes however the parent ends, even in the middle of a call."""
        incoming = os.fdopen(os.dup(0), "rb")
        try:
            while True:
                requests.put(pickle.load(incoming))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    module = importlib.import_module(module_name)
    while True:
        function, arguments = pickle.loads(requests.get())
        try:
            reply = True, getattr(module, function)(*arguments)
        except Exception as error:
            reply = False, (type(error).__name__, traceback.format_exc())
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
