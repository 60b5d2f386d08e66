"""The card's picture and markup, without a browser."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import normal

import knok_lab as kl
from knok_lab.analysis.timing import Timing
from knok_lab.card import keeping
from knok_lab.frontends.assistance import completions
from knok_lab.ir.stages import STAGES
from knok_lab.runtime.timing import Samples
from knok_lab.views.card import as_document, as_html, as_page
from knok_lab.views.dot import Box, write_dot
from knok_lab.views.layout import to_svg


def finished_card(graph):
    job = graph.job({}, {})
    job.complete(card := job.draw())
    return card


def boxes(svg):
    """The lines of text in each box."""
    groups = ElementTree.fromstring(svg).iterfind(".//{*}g[@id]")
    found = (group for group in groups if group.get("id").startswith("box"))
    return [[text.text for text in box.iterfind(".//{*}text")] for box in found]


def test_the_picture_has_the_users_names_and_types_with_composites_folded(notebook):
    notebook.graph("""
def graph(node: f32[2, 3], edge: f32[3]):
    größe = node + edge
    subgraph = softmax(größe * 2)
    return subgraph""")
    card = finished_card(notebook["graph"])
    assert sorted(boxes(card.svg)) == [
        ["edge", "f32[3]"],
        ["größe", "add", "f32[2, 3]"],
        ["node", "f32[2, 3]"],
        ["result"],
        ["subgraph", "softmax", "f32[2, 3]"],
        ["× 2", "f32[2, 3]"],
    ]
    assert card.status == "matches reference" and "func.func @graph(" in card.mlir


@pytest.mark.parametrize("text", ['"]; a -> b', "<b>&amp;</b>", r"\N \G \\", "]", "{a|b} <p>"])
def test_text_stays_text_in_dot(text):
    assert boxes(to_svg(write_dot([Box(1, "op", text, [text])], []))) == [[text, text]]


def test_names_stay_text_in_mlir_and_html():
    def function(x: kl.f32["</script><i>"]):
        return x * 2  # <img src=x onerror=alert(1)>

    function.__name__ = 'größe"(<i>'
    graph = kl.graph(function)
    card = finished_card(graph)
    assert card.status == "matches reference" and '@"gr\\C3\\B6\\C3\\9Fe\\22(<i>"' in card.mlir
    for markup in (as_html(card), as_page(card)):
        assert "<i>" not in markup and "<img src=x" not in markup


def test_every_stage_has_a_picture_of_its_own_ops(notebook):
    notebook.graph("def g(x: f32[4, 4]):\n    return relu(x @ x)")
    job = notebook["g"].job({}, {})
    for stage, op in (("input", "linalg.matmul"), ("flow", "flow.dispatch"), ("vm", "vm.call")):
        assert op in [lines[0] for lines in boxes(job.explorer.answer(f"picture/{stage}")["svg"])]


def test_weights_and_large_results_are_not_saved_with_the_card():
    weights = normal(1000, 1000)

    @kl.graph
    def g(x: kl.f32[1000, 1000]):
        return x * weights

    card = finished_card(g)
    assert len(as_html(card)) + len(json.dumps(as_document(card))) < 100_000


def test_a_saved_page_loads_nothing_from_the_network(notebook, tmp_path):
    notebook.graph("def g(x: f32[4]):\n    return -x")
    notebook["g"].save_html(tmp_path / "g.html")
    page = (tmp_path / "g.html").read_text(encoding="utf-8")
    assert '"text/vm"' in page and not re.search(r"(src|href)=\W*http", page)


def test_a_page_has_every_pass_and_names_the_details_that_it_lacks(notebook, monkeypatch):
    monkeypatch.setitem(keeping._MOST_DETAILS, "values", 2)
    notebook.graph("def g(x: f32[4]):\n    return exp(-x) + 1")
    job = notebook["g"].job({}, {})
    job.complete(card := job.draw())
    keeping.keep_everything(card, job.explorer)
    for stage in STAGES[1:]:
        count = len(job.explorer.answer(f"passes/{stage}"))
        assert {f"diff/{stage}/{number}" for number in range(count)} <= card.answers.keys()
    assert card.notes == ["Only the first 2 values are saved. The rest need a kernel."]


def test_the_reference_result_shows_labelled_until_the_compiled_one_is_there(notebook):
    notebook.graph("def early(x: f32[3] = [1, 2, 3]):\n    return x * 7.25")
    job = notebook["early"].job({}, {})
    card = job.draw()
    assert card.status == "compiling"
    assert as_document(card)["summaries"] == ["reference result: f32[3] · [7.250, 14.500, 21.750]"]
    job.complete(card)
    assert card.results[0].title == "result"


def test_every_result_is_shown_and_large_numbers_in_full(notebook, capsys):
    notebook.graph("def g(x: f32 = 100000):\n    return tuple(x * k for k in range(1, 11))", "")
    shown = capsys.readouterr().out
    assert "result 9: f32 · 1000000" in shown and "e+05" not in shown


def test_a_wide_spread_of_times_is_pointed_out():
    steady, unsteady = (Timing("cpu", Samples((1.0, 1.0, 1.1, last, last))) for last in (1.2, 2.0))
    assert not steady.warning and "outside 1 s to 2 s" in repr(unsteady)


def test_a_pass_knows_the_ops_that_it_changed(notebook):
    notebook.graph("def g(x: f32[8, 64]):\n    return tanh(x), sqrt(x[0])")
    explorer = notebook["g"].job({}, {}).explorer
    numbers = {node.op: number for number, node in explorer.ops.nodes.items()}
    links = {x["name"]: x["link"]["ops"] for x in explorer.answer("passes/executable-targets")}
    assert links["MathTransformPass"] == [numbers["tanh"], numbers["tanh"] + 1]
    assert "loc(" not in explorer.answer("diff/executable-targets/0")


def test_completion_inside_another_library_offers_none_of_our_ops():
    cell = "%%knok_graph\ndef g(x: f32[4]):\n    return "
    assert completions(cell + "np.random.", {"np": np})[1] == []
    assert "sum" in completions(cell + "x.T.", {"np": np})[1]


def test_a_bf16_tensor_of_pytorchs_is_an_argument(notebook):
    torch = pytest.importorskip("torch")
    notebook.graph("def g(x: bf16[2, 2]):\n    return x.astype(f32) * 2")
    given = torch.tensor([[1.5, -2], [3, 2.0**100]], dtype=torch.bfloat16).T
    assert notebook["g"](given).tolist() == [[3, 6], [-4, 2**101]]
