"""Shares a list of jobs among compilers, each of which is a process of its own."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from knok_lab.process import Worker, WorkerFailure

_JOBS_THAT_REPAY_A_START = 8  # with fewer, it would still be starting while the graph is timed


def share_out[Job, Result](
    workers: Sequence[Worker],
    jobs: Sequence[Job],
    do: Callable[[Worker, Job], Result],
    warm_up: Callable[[Worker], object],
) -> list[Result]:
    """This thread uses the first worker. Another takes jobs only once `warm_up` has returned.

    So nothing waits for a worker to start. Ctrl-C kills those that are at work.
    """
    outcomes: list[Future[Result]] = [Future() for _ in jobs]
    waiting = deque(zip(jobs, outcomes, strict=True))
    busy: set[Worker] = set()

    def take_jobs(worker: Worker) -> None:
        while True:
            try:
                job, outcome = waiting.popleft()
            except IndexError:
                return
            busy.add(worker)
            try:
                outcome.set_result(do(worker, job))
            except Exception as error:
                waiting.clear()
                outcome.set_exception(error)
            finally:
                busy.discard(worker)

    def help_out(worker: Worker) -> None:
        with contextlib.suppress(WorkerFailure):  # the first worker then does every job
            warm_up(worker)
            take_jobs(worker)

    for number, worker in enumerate(workers[1 : len(jobs)], 1):
        if worker.pid or len(jobs) >= number * _JOBS_THAT_REPAY_A_START:
            threading.Thread(target=help_out, args=(worker,), daemon=True).start()
    try:
        take_jobs(workers[0])
        return [outcome.result() for outcome in outcomes]
    except KeyboardInterrupt:
        waiting.clear()
        for worker in busy.copy():
            worker.kill()
        raise
