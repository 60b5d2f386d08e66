"""Compiles test and benchmark cases for a GPU, into one file that runs them there.

python benchmarks/gpu/bundle.py cuda:sm_80 bundle.zip    on any machine
python bundle.zip                                        on the GPU's, with iree-base-runtime
"""

import argparse
import ast
import json
import pickle
import random
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import calls
import numpy as np
from large_graphs import LARGE_GRAPHS
from scipy import special

import knok_lab as kl
from knok_lab.compiler.targets import find_target
from knok_lab.hardware import gpus, vulkan
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.runtime.instance import Instance
from knok_lab.transforms.rewriter import inline

HERE = Path(__file__).parent
sys.path += [str(HERE.parent), str(HERE.parent.parent / "tests")]

import cases  # noqa: E402
import helpers  # noqa: E402
import random_graphs  # noqa: E402
import timed_cases  # noqa: E402

# Each function below gives a graph, the name of its check in runner.py, and that check's data.


def _op_cases(members, dtype, target):
    if not (members := cases.supported(members, dtype, target)):
        raise kl.TargetError(f"{target} lacks {dtype}")
    graph, arrays, inputs = cases.combined(members, dtype, target)
    expected = [
        (member.name, *cases.expectation(member, dtype, member.expected(given)))
        for member, given in zip(members, inputs, strict=True)
    ]
    return graph, "table", (arrays, expected)


def _elementary_functions(dtype, target):
    names = [name for name in TRANSCENDENTALS if name != "power"]
    x, info = helpers.numbers_of_every_size(dtype), np.finfo(dtype)
    y = np.random.default_rng(1).permutation(x)

    def functions(x, y):
        return *(getattr(kl, name)(x) for name in names), abs(x) ** y, x % y

    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        exact = {name: getattr(np, name, special.erf)(wide) for name in names}
        exact |= {"power": abs(wide) ** y, "remainder": x % y}
        expected = [(k, v.astype(dtype), 4 * info.eps, info.tiny) for k, v in exact.items()]
    return helpers.graph_for(functions, x, y, target=target), "table", ([x, y], expected)


def _float_rules(target):
    def arithmetic(x):
        return x * 0, 0 / x, x - x, x / x, (x + 12582912) - 12582912, x * x - (x + 0) * x, x / 3

    x = np.float32([np.nan, np.inf, -0.0, *helpers.normal(1293)])
    with np.errstate(all="ignore"):
        expected = [(f"result {k}", y, 0, 0) for k, y in enumerate(arithmetic(x))]
    expected[-1] = ("division", expected[-1][1], 3 * kl.f32.eps, 0)
    return helpers.graph_for(arithmetic, x, target=target), "table", ([x], expected)


def _cell(source, target):
    graph = random_graphs.build(source, target)
    return graph, "reference", (inline(graph.ir), source)


def _random_graph(seed, target):
    generator = random.Random(seed)
    dtype = random_graphs.random_type(generator, find_target(target))
    source = random_graphs.random_source(generator, dtype)
    is_gradient = generator.random() < 0.25
    return _cell(random_graphs.with_gradient(source) if is_gradient else source, target)


def _calls(target):
    return random_graphs.build(calls.SOURCE, target), "calls", ()


def _timed(name, target):
    graph = timed_cases.CASES[name].graph().to(target)
    return graph, "timed", (inline(graph.ir), name)


def _makers(seeds):
    """Each case's name, and the function that makes it for a target."""
    for (family, dtype), members in cases.groups().items():
        yield f"{family} {dtype}", partial(_op_cases, members, dtype)
    for dtype in (np.float32, np.float64):
        yield f"elementary {dtype.__name__}", partial(_elementary_functions, dtype)
    yield "float rules", _float_rules
    yield "calls", _calls
    for name, source in LARGE_GRAPHS.items():
        yield f"large: {name}", partial(_cell, source)
    for seed in seeds:
        yield f"random {seed}", partial(_random_graph, seed)
    for name in timed_cases.CASES:
        yield f"timed: {name}", partial(_timed, name)


def _portable(path):
    """The file's code for Python 3.12, which a rented GPU machine often has."""
    code = "from __future__ import annotations\n" + ast.unparse(ast.parse(path.read_bytes()))
    ast.parse(code, path, feature_version=(3, 12))
    return code


def _write_code(archive):
    package = Path(kl.__file__).parent
    for source in package.rglob("*.py"):
        archive.writestr(source.relative_to(package.parent).as_posix(), _portable(source))
    archive.writestr("__main__.py", _portable(HERE / "runner.py"))
    shared = (HERE.parent / f"{name}.py" for name in ("workloads", "peers", "programs"))
    for source in (HERE / "calls.py", HERE / "timed_cases.py", *shared):
        archive.writestr(source.name, _portable(source))


def _write_case(archive, number, graph, check, data):
    with tempfile.TemporaryDirectory() as folder:
        graph.compile().save(path := Path(folder, "artifact"))
        archive.write(path, f"cases/{number}.knok")
    archive.writestr(f"cases/{number}.pickle", pickle.dumps((check, data)))


def _options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("target")
    parser.add_argument("output", type=Path)
    parser.add_argument("words", nargs="*", help="only cases whose names hold one of these")
    parser.add_argument("--seeds", default="0:100", help="of the random graphs")
    parser.add_argument("--device", type=json.loads, help="for Vulkan: as a bundle prints it there")
    parser.add_argument("--no-plan", action="store_true", help="let IREE form the kernels")
    return parser.parse_args()


def main():
    options = _options()
    if options.no_plan:
        Instance.has_plan = False
    if options.device:
        abilities = vulkan.Abilities(**options.device)
        gpus.find = lambda _: gpus.Gpu("the GPU", 0, abilities.description, abilities=abilities)
        find_target.cache_clear()
    names, failures = [], 0
    with zipfile.ZipFile(options.output, "w", zipfile.ZIP_DEFLATED) as archive:
        _write_code(archive)
        for name, make in _makers(range(*map(int, options.seeds.split(":")))):
            if options.words and not any(word in name for word in options.words):
                continue
            try:
                _write_case(archive, len(names), *make(options.target))
                names.append(name)
            except kl.TargetError as refusal:
                print(f"{name} is left out: {refusal.message}")
            except kl.CompileError as error:
                print(f"{name}: {error.report()}")
                failures += 1
        archive.writestr("cases.json", json.dumps(names))
    size = options.output.stat().st_size / 2**20
    print(f"{options.output}: {len(names)} modules, {size:.1f} MiB; {failures} did not compile")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
