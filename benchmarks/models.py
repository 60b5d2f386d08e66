"""Two real models from Hugging Face, imported from ONNX, beside ONNX Runtime."""

import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from rounds import Contenders

SHAPES = {"MiniLM": [(1, 12), (1, 128), (8, 77)], "ResNet-18": [(1,), (5,)]}


def fetch(name, folder):
    """The model's path, and the bytes of its weights."""
    import onnx

    if name == "MiniLM":
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    else:
        import timm
        import torch

        model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
        path, example = str(Path(folder, "resnet18.onnx")), (torch.zeros(2, 3, 224, 224),)
        torch.onnx.export(model, example, path, dynamic_shapes=({0: "batch"},), verbose=False)
    return path, sum(len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer)


def inputs(shape):
    generator = np.random.default_rng(0)
    if len(shape) == 1:
        return [generator.standard_normal((*shape, 3, 224, 224), np.float32)]
    return [generator.integers(30_000, size=shape), np.ones(shape, int), np.zeros(shape, int)]


def with_knok_lab(path, shape):
    import knok_lab as kl

    graph, arrays = kl.from_onnx(path), inputs(shape)
    return lambda: graph(*arrays)


def with_onnx_runtime(path, shape):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    feed = dict(zip((own.name for own in session.get_inputs()), inputs(shape), strict=True))
    return lambda: session.run(None, feed)[0]


def first_use(path, shape):
    """Seconds to import, seconds to the first result, and the peak's growth in both processes."""
    import onnx
    import psutil

    import knok_lab as kl
    from knok_lab.workers import compiler_worker

    def peaks():
        status = Path(f"/proc/{compiler_worker.pid}/status").read_text()
        worker = int(status.partition("VmHWM:")[2].split()[0])
        return np.array([resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, worker]) * 1024

    os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()  # so that the baseline includes a compile
    tiny = '<opset_import: ["" : 11]> g (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }'
    kl.from_onnx(onnx.parser.parse_model(tiny))(np.eye(2))
    baseline = [psutil.Process(pid).memory_info().rss for pid in (None, compiler_worker.pid)]
    start, arrays = time.perf_counter(), inputs(shape)
    graph = kl.from_onnx(path)
    graph.with_inputs(arrays, {})
    imported = time.perf_counter() - start
    graph(*arrays)
    return imported, time.perf_counter() - start, peaks() - baseline


def apart(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


if __name__ == "__main__":
    os.environ["KNOK_LAB_CACHE"] = folder = tempfile.mkdtemp()
    contenders = Contenders({"ours": with_knok_lab, "theirs": with_onnx_runtime})
    columns = "Import, s", "First result, s", "Peak", "Compiler", "ms", "ONNX Runtime", "Error"
    print(f"| Model, input | {' | '.join(columns)} |\n| --- |{' --: |' * len(columns)}")
    for name, shapes in SHAPES.items():
        path, weights = apart(fetch, name, folder)
        for shape in shapes:
            imported, first, (peak, worker) = apart(first_use, path, shape)
            results, times = contenders.prepare(path, shape), contenders.seconds()
            error = abs(results["ours"] - results["theirs"]).max()
            print(
                f"| {name}, {'x'.join(map(str, shape))} | {imported:.1f} | {first:.1f} "
                f"| {peak / weights:.1f} | {worker / weights:.1f} | {times['ours'] * 1e3:.1f} "
                f"| {times['theirs'] / times['ours']:.2f} | {error:.0e} |",
                flush=True,
            )
