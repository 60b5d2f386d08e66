"""What a user waits for, measured at the client of a real kernel with an empty cache."""

import os
import statistics
import tempfile
import time

from jupyter_client.manager import start_new_kernel

REPEATS = 7
SMALL = "def layer(x: f32[64, 128], w: f32[128, 256], b: f32[256]):\n    return relu(x @ w + b)"


def chain(steps, number):
    """Three nodes a step. `number` makes it a graph that has not been drawn or compiled."""
    loop = f"for _ in range({steps}):\n        x = tanh(x @ w) + {number}.5"
    return f"def chain(x: f32[8, 8], w: f32[8, 8]):\n    {loop}\n    return x"


def seconds(client, code):
    """Until the cell's first output, and until its end."""
    start, first = time.perf_counter(), None

    def watch(message):
        nonlocal first
        if first is None and message["msg_type"] == "display_data":
            first = time.perf_counter() - start

    reply = client.execute_interactive(code, output_hook=watch)["content"]
    if reply["status"] != "ok":
        raise RuntimeError("\n".join(reply["traceback"]))
    return first, time.perf_counter() - start


def interruption(kernel, client, number):
    body = f"    for k in range(200):\n        x = sin(x) + k * {number}.5\n    return x"
    client.execute(f"%%knok_graph\ndef slow(x: f64[64]):\n{body}")
    time.sleep(1.5)
    start = time.perf_counter()
    kernel.interrupt_kernel()
    client.get_shell_msg()
    return time.perf_counter() - start


def fresh_kernel(number):
    kernel, client = start_new_kernel(env=os.environ | {"KNOK_LAB_CACHE": tempfile.mkdtemp()})
    seconds(client, "pass")
    times = {"`%load_ext knok_lab`": seconds(client, "%load_ext knok_lab")[1]}
    time.sleep(2)  # as while the first cell is read or typed
    times["First picture, 51 nodes"] = seconds(client, f"%%knok_graph\n{chain(17, number)}")[0]
    times["A new small cell, complete"] = seconds(client, f"%%knok_graph\n{SMALL}")[1]
    times["The same cell again, complete"] = seconds(client, f"%%knok_graph\n{SMALL}")[1]
    times["Tracing 10,000 nodes"] = seconds(client, f"%%knok_graph -q\n{chain(3334, 0)}")[1]
    endless = f"try: get_ipython().run_cell_magic('knok_graph', '', {chain(10**9, 0)!r})"
    refusal = seconds(client, f"{endless}\nexcept Exception as e: assert 'limit' in str(e)")
    times["Refusing an endless loop"] = refusal[1]
    times["Interrupting a compile"] = interruption(kernel, client, number)
    client.stop_channels()
    kernel.shutdown_kernel()
    return times


if __name__ == "__main__":
    kernels = [fresh_kernel(number) for number in range(REPEATS)]
    print("| Step | Median, ms |\n| --- | --: |")
    for step in kernels[0]:
        print(f"| {step} | {statistics.median(times[step] for times in kernels) * 1e3:,.0f} |")
