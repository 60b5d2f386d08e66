"""Edits, compiles and runs one cell 500 times in a real kernel, and reports its memory."""

import os
import sys
import tempfile

import psutil
from edit_loop import seconds
from jupyter_client.manager import start_new_kernel

ROUNDS = 500


def cell(number, target):
    """Each round has new code, new sizes and 256 KiB of captured weights."""
    head = f"%%knok_graph -t {target}\ndef layer(x: f32[{8 + number % 50}, 256]):"
    return f"{head}\n    return relu(x @ weights + {number}.5)"


if __name__ == "__main__":
    targets = sys.argv[1:] or ["cpu"]
    kernel, client = start_new_kernel(env=os.environ | {"KNOK_LAB_CACHE": tempfile.mkdtemp()})
    process = psutil.Process(kernel.provisioner.pid)
    seconds(client, "%load_ext knok_lab\nimport numpy\nweights = numpy.ones((256, 256), 'f4')")
    print("| Round | Kernel, MiB | Workers, MiB |\n| --: | --: | --: |")
    for number in range(1, ROUNDS + 1):
        seconds(client, cell(number, targets[number % len(targets)]))
        if number % 100 == 0:
            workers = sum(child.memory_info().rss for child in process.children())
            print(f"| {number} | {process.memory_info().rss >> 20} | {workers >> 20} |", flush=True)
    client.stop_channels()
    kernel.shutdown_kernel()
