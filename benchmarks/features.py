"""Each feature through each interface that has it, on 2 layers and on 20.

Every use is of a graph that has not been compiled before, unless its name says "again".
"""

import contextlib
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()

import onnx
from IPython.core.interactiveshell import InteractiveShell

import knok_lab as kl

FOLDER = Path(tempfile.mkdtemp())
SHELL = InteractiveShell.instance()
ROWS = itertools.count(24)


def in_python(layers, rows):
    return f"""def model(x: f32[{rows}, 64], w: f32[{layers}, 64, 64]):
    for k in range({layers}):
        x = layer_norm(x + gelu(x @ w[k]))
    return mean(x * x)"""


def in_rust(layers, rows):
    return f"""#[knok_build::graph(backend = Backend::LlvmCpu)]
fn model(mut x: T2<f32, {rows}, 64>, w: T2<f32, 64, 64>) -> T2<f32, {rows}, 64> {{
    for _ in 0..{layers} {{ x = softmax_axis(matmul(x, w.clone()), 1); }}
    x
}}"""


def in_mlir(layers, rows):
    x, w = f"tensor<{rows}x64xf32>", "tensor<64x64xf32>"
    steps = (
        f"%p{k} = stablehlo.dot %x{k}, %w : ({x}, {w}) -> {x}\n"
        f"%x{k + 1} = stablehlo.tanh %p{k} : {x}"
        for k in range(layers)
    )
    end = f"return %x{layers} : {x} }}"
    return "\n".join([f"func.func @model(%x0: {x}, %w: {w}) -> {x} {{", *steps, end])


def in_onnx(layers, rows):
    steps = " ".join(f"p{k} = MatMul(x{k}, w) x{k + 1} = Softmax(p{k})" for k in range(layers))
    head = f"model (float[{rows}, 64] x0, float[64, 64] w) => (float[{rows}, 64] x{layers})"
    return onnx.parser.parse_model(f'<opset_import: ["" : 18]> {head} {{ {steps} }}')


def cell(text):
    with contextlib.redirect_stdout(io.StringIO()):
        SHELL.run_cell(text).raise_error()


def magic(options="", write=in_python, name="knok_graph"):
    return lambda *sizes: cell(f"%%{name} {options}\n{write(*sizes)}")


def api(use):
    def run(*sizes):
        magic("-q")(*sizes)
        use(SHELL.user_ns["model"])

    return run


def command(*options, write=in_python, suffix=".py"):
    def run(*sizes):
        content, path = write(*sizes), (FOLDER / "model").with_suffix(suffix)
        path.write_bytes(content.SerializeToString() if suffix == ".onnx" else content.encode())
        words = [sys.executable, "-m", "knok_lab", "run", path, *options]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

    return run


PAGE = FOLDER / "model.html"
WHOLE_JOB = api(lambda g: g.check()), magic(), command()
FEATURES = {  # through Python, the magic and the command
    "Run and check": WHOLE_JOB,
    "The same again": WHOLE_JOB,
    "Compile only": (api(lambda g: g.compile()), magic("--no-run"), command("--no-run")),
    "On `vmvx`": (api(lambda g: g.to("vmvx").check()), magic("-t vmvx"), command("-t", "vmvx")),
    "Time it": (api(lambda g: g.benchmark()), None, None),
    "Rewrites": (api(lambda g: g.steps), magic("--show rewrites"), None),
    "MLIR": (api(lambda g: g.mlir("flow")), magic("--show mlir"), None),
    "Assembly": (api(lambda g: g.assembly()), magic("--show assembly"), None),
    "Profile": (api(lambda g: g.profile()), magic("--show profile"), None),
    "Offline page": (api(lambda g: g.save_html(PAGE)), None, command("--html", PAGE)),
    "Resume a stage": (api(lambda g: g.stage("flow").resume().check()), None, None),
    "`grad`, checked": (api(lambda g: kl.grad(g, "w").check()), None, None),
    "`compare`": (api(lambda g: kl.compare(g, g.optimize())), None, None),
    "`sweep`, one point": (api(lambda g: kl.sweep(g, target="cpu", progress=False)), None, None),
    "`tune`": (api(lambda g: g.tune()), None, None),
    "Rust": (
        lambda *sizes: kl.from_knok(in_rust(*sizes))["model"].check(),
        magic(write=in_rust),
        command(write=in_rust, suffix=".rs"),
    ),
    "StableHLO": (
        lambda *sizes: kl.from_mlir(in_mlir(*sizes)).benchmark(),
        magic(write=in_mlir, name="knok_mlir"),
        command(write=in_mlir, suffix=".mlir"),
    ),
    "ONNX": (
        lambda *sizes: kl.from_onnx(in_onnx(*sizes)).check(),
        None,
        command(write=in_onnx, suffix=".onnx"),
    ),
}


def seconds(use, layers, is_again):
    sizes = layers, next(ROWS)
    if is_again:
        use(*sizes)
    start = time.perf_counter()
    use(*sizes)
    return f"{time.perf_counter() - start:.2f}"


if __name__ == "__main__":
    SHELL.run_line_magic("load_ext", "knok_lab")
    magic("--show profile")(1, 8)  # the machine's peaks are measured only once
    print("| Seconds, on 2 and 20 layers | Python | Magic | Command |\n| --- | --: | --: | --: |")
    for name, uses in FEATURES.items():
        cells = (
            ", ".join(seconds(use, layers, "again" in name) for layers in (2, 20)) if use else ""
            for use in uses
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
