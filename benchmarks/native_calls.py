"""What the CPU's call path promises besides speed: cheap updates, a polite pool, and Interrupt."""

import os
import signal
import statistics
import subprocess
import sys
import threading
import time

import numpy as np
from rounds import Contenders, median_seconds
from workloads import THIRTEEN

import knok_lab as kl
from knok_lab import InOut, f32, i32
from knok_lab.hardware import processor


@kl.graph
def write_row(table: InOut[f32["N", 256]], place: i32, row: f32[256]):
    table[place] = row


def row_writes():
    place, row, times = np.array(7, np.int32), np.ones(256, np.float32), {}
    tables = {size: kl.Variable(np.zeros((size * 1024, 256), np.float32)) for size in (1, 64)}
    for size in (1, 64) * 7:
        seconds = median_seconds(lambda size=size: write_row(tables[size], place, row))
        times.setdefault(size, []).append(seconds)
    small, large = (statistics.median(times[size]) * 1e6 for size in (1, 64))
    yield "One row into a `Variable` of 1 MiB, and of 64 MiB", f"{small:.1f} and {large:.1f} µs"


def throughput(number):
    """The mean over a second, since a median would hide the stalls."""
    graph, inputs = THIRTEEN[number].graph(), THIRTEEN[number].inputs()
    graph(*inputs)

    def mean_seconds():
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 1:
            graph(*inputs)
            calls += 1
        return elapsed / calls

    return mean_seconds


def on_one_thread(number):
    os.environ["KNOK_LAB_THREADS"] = "1"
    processor.cores.cache_clear()
    return throughput(number)


def among_busy_processes():
    contenders = Contenders({"pool": throughput, "one": on_one_thread})
    count = 2 * processor.cores()
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        for number in (1, 5, 7, 12):
            rounds = [contenders.prepare(number) for _ in range(3)]
            ratio = statistics.median(times["pool"] / times["one"] for times in rounds)
            title = f"{THIRTEEN[number].name} beside {count} busy processes"
            yield title, f"{ratio:.2f} of one thread's time"
    finally:
        for process in busy:
            process.kill()


@kl.graph
def tiny_steps(x: f32[4]):
    return kl.fori_loop(0, 2**31 - 1, lambda i, y: kl.tanh(y + x), x)


@kl.graph
def one_product(x: f32[8000, 8000]):
    return x @ x


def interruptions():
    for title, graph in (("a loop of tiny steps", tiny_steps), ("one large product", one_product)):
        graph.compile()
        x, delays = np.ones(graph.ir.parameters[0].type.shape, np.float32), []
        for wait in np.linspace(0.5, 0.6, 7):
            threading.Timer(wait, os.kill, (os.getpid(), signal.SIGINT)).start()
            start = time.perf_counter()
            try:
                graph(x)
            except KeyboardInterrupt:
                delays.append(time.perf_counter() - start - wait)
        yield f"Interrupting {title}", f"at worst {max(delays) * 1e3:.0f} ms"


def idling():
    throughput(1)()
    start = time.process_time()
    time.sleep(5)
    yield "CPU time in the 5 s after a call", f"{(time.process_time() - start) * 1e3:.1f} ms"


if __name__ == "__main__":
    print("| | Measured |\n| --- | --: |")
    for measure in (row_writes, interruptions, idling, among_busy_processes):
        for title, result in measure():
            print(f"| {title} | {result} |", flush=True)
