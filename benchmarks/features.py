"""Each feature through each interface, on 2 layers and on 20, starting with an empty cache."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()

from IPython.core.interactiveshell import InteractiveShell

import knok_lab as kl

FOLDER = Path(tempfile.mkdtemp())


def code(layers, rows):
    return f"""def model(x: f32[{rows}, 64], w: f32[{layers}, 64, 64]):
    for k in range({layers}):
        x = layer_norm(x + gelu(x @ w[k]))
    return mean(x * x)"""


def command(*options):
    def run(_, layers):
        (path := FOLDER / "model.py").write_text(code(layers, 48 + len(options)))
        words = [sys.executable, "-m", "knok_lab", "run", path, *options]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

    return run


def cell(_, layers):
    with contextlib.redirect_stdout(io.StringIO()):
        SHELL.run_cell(f"%%knok_graph\n{code(layers, 32)}").raise_error()


SHELL = InteractiveShell.instance()
FEATURES = {
    "The magic": cell,
    "The magic again": cell,
    "`check`": lambda g, _: g.check(),
    "`benchmark`": lambda g, _: g.benchmark(),
    '`mlir("flow")`': lambda g, _: g.mlir("flow"),
    "`assembly`": lambda g, _: g.assembly(),
    "`profile`": lambda g, _: g.profile(),
    '`stage("flow").resume()`': lambda g, _: g.stage("flow").resume(),
    "`compile`": lambda g, _: g.compile().save(FOLDER / "model.knok"),
    "`kl.grad`, checked": lambda g, _: kl.grad(g, "w").check(),
    "`kl.compare`, two graphs": lambda g, _: kl.compare(g, g.optimize()),
    "`kl.sweep`, one point": lambda g, _: kl.sweep(g, target="cpu", progress=False),
    "`save_html`": lambda g, _: g.save_html(FOLDER / "model.html"),
    "`knok-lab run`": command(),
}

if __name__ == "__main__":
    SHELL.run_line_magic("load_ext", "knok_lab")
    cell(None, 1)
    SHELL.user_ns["model"].profile()  # the machine's peaks are measured only once
    times = {name: [] for name in FEATURES}
    for layers in (2, 20):
        for name, use in FEATURES.items():
            start = time.perf_counter()
            use(SHELL.user_ns["model"], layers)
            times[name].append(time.perf_counter() - start)
    print("| Feature | 2 layers, s | 20 layers, s |\n| --- | --: | --: |")
    for name, (small, large) in times.items():
        print(f"| {name} | {small:.2f} | {large:.2f} |")
