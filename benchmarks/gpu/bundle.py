"""Compiles the op cases and the benchmark cases for a GPU, into one file that runs them there.

python benchmarks/gpu/bundle.py cuda:sm_80 bundle.zip    on any machine
python bundle.zip                                        on the GPU's, with iree-base-runtime
"""

import argparse
import ast
import io
import json
import runpy
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import knok_lab as kl

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent.parent / "tests"))

import cases  # noqa: E402 (the tests' table)


def _saved(graph, folder):
    graph.compile().save(folder / "artifact")
    return (folder / "artifact").read_bytes()


def _packed(arrays):
    """As bytes, since `.npy` has no bf16."""
    np.savez(content := io.BytesIO(), *(np.frombuffer(a.tobytes(), np.uint8) for a in arrays))
    return content.getvalue()


def _op_entries(target, words, folder):
    for (family, dtype), members in cases.groups().items():
        name = f"{family} {dtype}"
        members = cases.supported(members, dtype, target) if words(name) else []
        if members:
            graph, arrays, inputs = cases.combined(members, dtype, target)
            pairs = zip(members, inputs, strict=True)
            expected = [
                cases.expectation(item, dtype, item.expected(given)) for item, given in pairs
            ]
            results = [[m.name, *limits] for m, (_, *limits) in zip(members, expected, strict=True)]
            files = _saved(graph, folder), _packed([*arrays, *(array for array, _, _ in expected)])
            yield {"name": name, "results": results}, files


def _benchmark_entries(target, words, folder):
    """Their inputs come from a seed, and a sample of the result stands for all of it."""
    for number, case in enumerate(runpy.run_path(str(HERE.parent / "workloads.py"))["THIRTEEN"]):
        if words(case.name):
            graph = case.graph().to(target)
            expected = graph.reference(*case.inputs()).reshape(-1)
            stride = max(1, expected.size // 10_007)
            limits = [case.name, 1e-4, 1e-5 * float(np.abs(expected).max())]
            entry = {"name": case.name, "workload": number, "stride": stride, "results": [limits]}
            yield entry, (_saved(graph, folder), _packed([expected[::stride]]))


def _portable(path):
    """The file's code for Python 3.12, which a rented GPU machine often has."""
    code = "from __future__ import annotations\n" + ast.unparse(ast.parse(path.read_bytes()))
    ast.parse(code, path, feature_version=(3, 12))
    return code


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("target")
    parser.add_argument("output", type=Path)
    parser.add_argument("words", nargs="*", help="only cases whose names hold one of these")
    options = parser.parse_args()

    def is_chosen(name):
        return not options.words or any(word in name for word in options.words)

    package = Path(kl.__file__).parent
    entries = []
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(options.output, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for source in package.rglob("*.py"):
            archive.writestr(source.relative_to(package.parent).as_posix(), _portable(source))
        archive.writestr("__main__.py", _portable(HERE / "runner.py"))
        for name in ("workloads.py", "peers.py"):
            archive.writestr(name, _portable(HERE.parent / name))
        for make in (_op_entries, _benchmark_entries):
            for entry, (artifact, arrays) in make(options.target, is_chosen, Path(folder)):
                archive.writestr(f"cases/{len(entries)}.knok", artifact)
                archive.writestr(f"cases/{len(entries)}.npz", arrays)
                entries.append(entry)
        archive.writestr("cases.json", json.dumps(entries))
    print(
        f"{options.output}: {len(entries)} modules, {options.output.stat().st_size / 2**20:.1f} MiB"
    )


if __name__ == "__main__":
    main()
