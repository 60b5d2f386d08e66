"""What the explorer answers, without a browser: links, folds, kernels, memory and passes."""

import json
import re

import numpy as np
import pytest
from helpers import normal
from test_models import BLOCK

import knok_lab as kl
from knok_lab.compiler.passes import Pass, diff
from knok_lab.frontends.assistance import completions, help_text
from knok_lab.frontends.cell import run_cell
from knok_lab.views.card import as_document, as_html
from knok_lab.views.phases import TIMELINE

LAYERS = """
def layer(x: f32[32, 64], w: f32[64, 64]):
    return floor(x @ w)

def net(x: f32[32, 64], v: f32[64, 64], w: f32[64, 64], u: f32[64, 32]):
    first = layer(x, v, name="first")
    second = layer(first, w, name="second")
    return relu(second @ u)"""


def explore(code, target="cpu", **sizes):
    return run_cell(code, {}, target).entry(None).job({}, sizes).explorer


def numbers(link):
    bounds = link["ops"]
    return {
        n for start, stop in zip(bounds[::2], bounds[1::2], strict=True) for n in range(start, stop)
    }


def linked_lines(explorer, stage, pattern):
    code = explorer.answer(f"text/{stage}")
    pairs = zip(code["text"].split("\n"), code["lines"], strict=True)
    found = [code["links"][place] for line, place in pairs if re.search(pattern, line)]
    assert found, f"{pattern} is not in {stage}"
    return found


def primitives(explorer, links):
    exact = (link for link in links if not link["rough"])
    return {explorer.ops.nodes[number].op for link in exact for number in numbers(link)}


def titles(picture):
    return re.findall(r'font-weight="bold"[^>]*>([^<]*)', picture["svg"])


def fold_of(picture, word):
    return next(m["fold"] for m in picture["marks"].values() if word in m.get("words", "").split())


@pytest.mark.parametrize("target", ["cpu", "vmvx", "cuda", "metal"])
def test_every_stage_links_each_op_to_the_one_that_made_it(target):
    explorer = explore(LAYERS, target)
    for step in TIMELINE[2:11]:
        stage = step["name"]
        assert primitives(explorer, linked_lines(explorer, stage, "math.floor")) == {"floor"}
        assert primitives(explorer, linked_lines(explorer, stage, "arith.cmpf")) == {"less_equal"}
    # IREE builds a product's multiply with the location of the product's operand.
    products = linked_lines(explorer, "flow", "arith.mulf|math.fma")
    assert primitives(explorer, products) == {"matmul"}
    for step in TIMELINE:
        assert explorer.answer(f"picture/{step['name']}")["svg"].startswith("<svg")
        assert any(link["ops"] for link in explorer.answer(f"text/{step['name']}")["links"])


@pytest.mark.usefixtures("without_plans")
def test_a_fused_loop_is_linked_to_all_of_its_ops():
    explorer = explore("\ndef g(x: f32[64]):\n    return floor(sqrt(abs(x)))")
    loops = linked_lines(explorer, "flow", "linalg.generic")
    assert primitives(explorer, loops) == {"abs", "sqrt", "floor"}


def test_cpu_assembly_knows_its_op_and_gpu_assembly_only_its_kernel():
    code = "\ndef g(x: f32[64, 64]):\n    return sqrt(x @ x)"
    explorer = explore(code)
    assert primitives(explorer, linked_lines(explorer, "assembly", "sqrt")) == {"sqrt"}
    explorer = explore(code, "cuda")
    links = linked_lines(explorer, "assembly", r"sqrt\.")
    assert all(link["rough"] and link["kernels"] == [1] for link in links)


@pytest.mark.parametrize("decorator", ["", "@graph(inline=False)"])
@pytest.mark.usefixtures("either_way")
def test_two_kernels_that_share_their_code_keep_their_own_ops(decorator):
    explorer = explore(decorator + LAYERS)
    first, second, last = explorer.answer("kernels")
    assert [kernel["name"] for kernel in (first, second, last)] == [
        "first: matmul + floor",
        "second: matmul + floor",
        "matmul + relu",
    ]
    assert not numbers(first["link"]) & numbers(second["link"])
    assert ("same code as", "kernel 2") in first["facts"]
    floors = {number for number, node in explorer.ops.nodes.items() if node.op == "floor"}
    assert len(floors) == 2 and numbers(linked_lines(explorer, "flow", "math.floor")[0]) == floors
    before_merging = linked_lines(explorer, "dispatch-creation", "math.floor")
    if not explorer.instance.has_plan:  # a plan's equal kernels are one from the start
        assert [len(numbers(link)) for link in before_merging] == [1, 1]
    assert [link["kernels"] for link in linked_lines(explorer, "stream", "cmd.dispatch")] == [
        [1],
        [2],
        [3],
    ]


def test_links_follow_rewrites_and_leave_out_what_was_removed():
    explorer = explore("\ndef g(x: f32[8]):\n    a = exp(x)\n    b = exp(x) * 1\n    return a - b")
    (link,) = linked_lines(explorer, "input", "math.exp")
    assert [explorer.ops.path(number)[0].line for number in sorted(numbers(link))] == [3, 4]
    everything = explorer.answer("text/input")["links"]
    assert "multiply" not in primitives(explorer, everything)


def test_gradients_and_optimized_graphs_are_linked_too():
    graph = run_cell("\ndef g(x: f32[8]):\n    return sum(tanh(x * 1))", {}, "cpu").entry(None)
    for made in (kl.grad(graph), graph.optimize(lambda x: None)):
        explorer = made.job({}, {}).explorer
        assert primitives(explorer, linked_lines(explorer, "flow", "math.tanh")) == {"tanh"}


def test_source_columns_count_as_a_browser_does():
    explorer = explore("\ndef g(größe: f32[4]):\n    '😀'; return exp(größe)")
    (source,) = explorer.answer("source")
    text = dict(source["lines"])[3].encode("utf-16-le")
    _, start, _, stop = source["spans"][-1]["at"]
    assert text[2 * start : 2 * stop].decode("utf-16-le") == "exp(größe)"


def test_calls_and_composites_open_in_place():
    explorer = explore(LAYERS)
    closed = explorer.answer("graph")
    assert "floor" not in titles(closed)
    opened = explorer.answer(f"graph/{fold_of(closed, 'second')},{fold_of(closed, 'relu')}")
    assert titles(opened).count("floor") == 1 and {"first", "≤ 0", "select"} <= set(titles(opened))


def test_unpacked_rows_get_their_own_names():
    picture = explore("\ndef g(x: f32[3, 4]):\n    q, k, v = x\n    return q * k + v").answer(
        "graph"
    )
    assert {"q", "k", "v"} <= set(titles(picture))


def test_repeated_blocks_fold_from_the_outside_in():
    explorer = explore("""
def deep(x: f32[8, 8], w: f32[8, 8]):
    for _ in range(125):
        for _ in range(12):
            x = tanh(x @ w) + x
        x = exp(-x) - x * x
    return x""")
    picture, folds = explorer.answer("graph"), []
    assert len(explorer.ops.nodes) == 5000 and {*titles(picture)} == {
        "x",
        "w",
        "125 × 40 ops",
        "result",
    }
    for expected in ("rounds 101 to 125", "rounds 91 to 100", "round 10", "12 × 3 ops"):
        folds.append(
            min(
                (m["fold"] for m in picture["marks"].values() if "words" in m),
                key=lambda f: [*map(int, f.split("-"))],
            )
        )
        picture = explorer.answer(f"graph/{','.join(folds)}")
        assert expected in titles(picture)


def test_an_ops_facts_and_value():
    explorer = explore("""
def g(x: f32[2] = [1, 2], rows: f32[3, 2] = [[5, 6], [0, 0], [0, 0]]):
    total = scan(lambda carry, row: (carry * row, None), x, rows)[0]
    return cond(total[0] > 1, lambda: exp(total), lambda: -total)""")
    by_op = {node.op: number for number, node in explorer.ops.nodes.items()}
    product = explorer.answer(f"op/{by_op['multiply']}")
    assert "12.000" in product["values"][0] and "first step" in product["remark"]
    assert {("type", "f32[2]"), ("FLOPs", "2"), ("reads", "16 B")} <= set(product["facts"])
    assert "not taken" in explorer.answer(f"op/{by_op['exp']}")["remark"]
    assert explorer.answer(f"op/{by_op['negative']}")["values"]


def test_a_value_says_so_when_its_input_has_changed_since():
    x = normal(4)
    job = run_cell("\ndef g(x: f32[4]):\n    return -x", {}, "cpu").entry(None).job({"x": x}, {})
    job.complete(job.draw())
    assert job.explorer.answer("op/1")["remark"] == ""
    x[0] += 1
    assert job.explorer.answer("op/1")["remark"] == "x changed after the cell ran."


def test_a_kernels_loops_and_workgroups():
    (kernel,) = explore("\ndef g(a: f32[96, 40], b: f32[40, 256]):\n    return a @ b").answer(
        "kernels"
    )
    assert (kernel["loops"], kernel["summed"], kernel["shape"]) == ([96, 256, 40], [2], [96, 256])
    assert dict(kernel["tiles"])["workgroup"][:2] == kernel["tile"] != kernel["shape"]
    assert dict(kernel["facts"])["FLOPs"] == f"{2 * 96 * 40 * 256:,}"


def test_memory_has_each_tensors_lifetime_and_the_peak():
    memory = explore(LAYERS).answer("memory")
    made = [b for b in memory["buffers"] if b["role"] != "argument"]
    assert [(b["name"], b["role"], b["first"], b["last"]) for b in made] == [
        ("first", "temporary", 1, 2),
        ("second", "temporary", 2, 3),
        ("relu", "result", 3, 3),
    ]
    assert memory["live"] == [8192, 16384, 12288]
    assert (memory["peak"], memory["temporary"], memory["results"]) == ("16 KiB", "16 KiB", "4 KiB")


@pytest.mark.usefixtures("without_plans")
def test_a_phase_lists_the_passes_that_changed_something():
    explorer = explore(LAYERS)
    passes = explorer.answer("passes/dispatch-creation")
    place = [own["name"] for own in passes].index("FormDispatchRegionsPass")
    assert re.search(
        r"^\+.*flow.dispatch.region", explorer.answer(f"diff/dispatch-creation/{place}"), re.M
    )
    assert all(explorer.answer(f"diff/dispatch-creation/{n}") for n in range(len(passes)))
    assert passes[place]["flag"] == "iree-dispatch-creation-form-dispatch-regions"


def test_the_stages_say_what_a_call_on_the_cpu_does_not_run():
    job = run_cell(LAYERS, {}, "cpu").entry(None).job({}, {})
    about = {step["name"]: step["about"] for step in job.draw().timeline}
    assert "Only IREE's own runtime" in about["vm"] and "skips" in about["global-optimization"]
    assert [own["name"] for own in job.explorer.answer("passes/dispatch-creation")] == [
        "knok-lab's plan"
    ]
    assert re.search(r"^\+.*vector.load", job.explorer.answer("diff/dispatch-creation/0"), re.M)


def test_a_diff_ignores_renumbering_but_not_rewiring():
    before = "%0 = a\n%1 = b\n%2 = c %0"
    assert diff(before, "%5 = a\n%6 = b\n%7 = c %5") == "" and not Pass.of("", "", before, before)
    changed = diff(before, "%0 = z\n%1 = a\n%2 = b\n%3 = c %1").splitlines()
    assert [line for line in changed if line[0] in "+-"] == ["+%0 = z"]
    assert "+%2 = c %1" in diff(before, "%0 = a\n%1 = b\n%2 = c %1")


def test_a_transformer_blocks_card_is_small():
    job = run_cell(f"\nT = f32{BLOCK}", {}, "cpu").entry(None).job({}, {"B": 2})
    job.complete(card := job.draw())
    assert len(as_html(card)) + len(json.dumps(as_document(card))) < 200_000


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (" --ta", ["--target"]),
        (" --target v", ["vmvx", "vulkan"]),
        (" --show=ke", ["kernels"]),
        ("\n    return log_s", ["log_softmax"]),
        ("\n    return x.resh", ["reshape"]),
        ("\n    y = conv2d(f(x), w, stri", ["stride="]),
        ("\ndef g(x: f32[4] = inputs.no", ["normal"]),
        ("\n    return np.resh", []),
        ("\n    hidden = x\n    return hid", ["hidden"]),
    ],
)
def test_completions(typed, expected):
    assert completions(f"%%knok_graph{typed}", {"np": np})[1] == expected


def test_help_for_options_and_ops():
    cell = "%%knok_graph --target cpu\nsoftmax(exp(x), 0)"
    assert "vulkan" in help_text(cell, cell.index("rget"), {})
    assert help_text(cell, cell.index("xp("), {}).startswith("exp(")
    assert help_text(cell, len(cell) - 1, {}).startswith("softmax(x, axis=-1)")
    assert help_text(cell, len(cell) - 1, {"softmax": print}) == ""
