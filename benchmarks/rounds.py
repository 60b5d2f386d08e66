"""Times contenders in interleaved rounds, each in its own process so that no threads compete."""

import atexit
import contextlib
import multiprocessing
import statistics
import time

import psutil

ROUNDS = 5
_SECONDS_A_ROUND = 0.06


def median_seconds(call, pause=0):
    """`pause` is how long the process is idle before each call."""
    seconds = []
    deadline = time.perf_counter() + _SECONDS_A_ROUND
    while len(seconds) < 3 or time.perf_counter() < deadline:
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _serve(prepare, pipe):
    call = None
    with contextlib.suppress(EOFError):
        while True:
            request, *details = pipe.recv()
            call = call if request == "time" else prepare(*details)
            pipe.send(median_seconds(call, *details) if request == "time" else call())


class Contenders:
    """`preparers` maps names to functions that take a case's key and give the call to time."""

    def __init__(self, preparers):
        context = multiprocessing.get_context("spawn")
        self.pipes, self.processes = {}, {}
        for name, prepare in preparers.items():
            self.pipes[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(prepare, theirs), daemon=True)
            process.start()
            theirs.close()
            self.processes[name] = psutil.Process(process.pid)
        atexit.register(lambda: [process.resume() for process in self.processes.values()])

    def _ask(self, request):
        answers = {}
        for name, pipe in self.pipes.items():
            self.processes[name].resume()
            pipe.send(request)
            answers[name] = pipe.recv()
            self.processes[name].suspend()  # thread pools spin for a while after their last call
        return answers

    def prepare(self, *key):
        """Each contender's first result."""
        return self._ask(("prepare", *key))

    def seconds(self, pause=0):
        rounds = [self._ask(("time", pause)) for _ in range(ROUNDS)]
        return {name: statistics.median(times[name] for times in rounds) for name in self.pipes}
