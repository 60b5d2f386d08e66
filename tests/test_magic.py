"""`%%knok_graph` and its options, as terminal IPython shows them."""

import gc
import re
import weakref

import numpy as np
import pytest

import knok_lab as kl

LAYER = "def layer(x: f32[2, 3], w: f32[3, 4]):\n    h = x @ w\n    return relu(h)"


@pytest.fixture
def shown(notebook, capsys):
    def show(code, options=""):
        capsys.readouterr()
        notebook.graph(code, options)
        return capsys.readouterr().out

    return show


def test_the_card_is_readable_text(shown):
    text = shown(LAYER)
    assert text.startswith("layer(x: f32[2, 3], w: f32[3, 4]) → f32[2, 4]\ncpu · matches reference")
    assert "h: f32[2, 4] = matmul(x, w)" in text
    assert "x: f32[2, 3]  generated, standard normal, seed 0" in text
    steps = re.findall(r"^  (trace|compile|run|reference) +[\d.]+ [µm]?s", text, re.MULTILINE)
    assert steps == ["trace", "compile", "run", "reference"]
    assert "middle half" in text and "<" not in text


def test_inputs_come_from_defaults_then_variables_then_the_generator(notebook, shown):
    notebook.run("a = np.zeros(2); b = [10, 20]; c = np.ones(5)")
    text = shown("""
def g(b: f32[2], c: f32[2], a: f32[2] = [1, 2], d: i32[2] = inputs.arange(scale=3)):
    return a + b, c, d""")
    assert re.findall(r"^  \w: \w+\[2\]  (\w+)", text, re.MULTILINE) == [
        *("variable", "generated", "default", "default")
    ]
    assert "The variable c did not fit: c must be f32[2], but got f64[5]." in text
    assert "11.000  22.000" in text


def test_generated_inputs_suit_the_graph(shown):
    text = shown("def g(x: f32[3, 2], ids: i64[50]):\n    return log(x)[ids + 1]")
    assert "matches reference" in text and "0 NaN" in text


@pytest.mark.parametrize("options", ["-o y", "-q -o y"])
def test_output_is_stored(notebook, options):
    notebook.run("x = np.arange(3)")
    notebook.graph("def g(x: f32['N']):\n    return x * 2", options)
    assert notebook["y"].tolist() == [0, 2, 4]


def test_output_is_refused_when_a_variable_does_not_fit(notebook):
    notebook.run("x = np.ones(5); y = 'kept'")
    with pytest.raises(kl.ArgumentError, match=r"the variable x must be f32\[3\]"):
        notebook.graph("def g(x: f32[3]):\n    return x", "-o y")
    assert notebook["y"] == "kept"


def test_entry_and_dim(shown):
    text = shown(f"def first(x: f32['B']):\n    return -x\n{LAYER}", "--entry first --dim B=3")
    assert text.startswith("first(x: f32[3])")


def test_quiet_shows_and_compiles_nothing_but_checks_types(notebook, shown, compiles):
    assert shown(LAYER, "-q") == "" and not compiles
    with pytest.raises(kl.ShapeError):
        notebook.graph("def g(x: f32[2, 3]):\n    return x @ x", "-q")


def test_no_run_compiles_only(shown, compiles):
    text = shown("def g(x: f32[7]):\n    return x * 1.2345", "--no-run")
    assert "compiled, not run" in text and "Result" not in text
    assert "compile_kernel" in compiles


def test_the_target_comes_from_the_option_or_the_config(notebook, shown):
    assert "\nvmvx · matches reference" in shown(LAYER, "-t vmvx")
    notebook.run("%config KnokMagics.target = 'vmvx'")
    assert "\nvmvx · " in shown(LAYER) and notebook["layer"].target == "vmvx"
    assert "\ncpu · " in shown(LAYER, "--target llvm-cpu")


def test_flags_reach_iree_untouched(notebook, tmp_path):
    folder = tmp_path / "{x} $HOME"
    notebook.run("x = 'expanded'")
    notebook.graph(LAYER, f"'--flag=--iree-hal-dump-executable-sources-to={folder}' --no-run")
    assert list(folder.glob("*.mlir"))


def test_comments_names_and_weights_compile_nothing(notebook, shown, compiles):
    notebook.run("w = np.ones(3)")
    shown("def g(x: f32[3]):\n    h = x * w\n    return h + 0.125")
    compiles.clear()
    assert "from the cache" in shown("def g(x: f32[3]):\n    h = x * w\n    return h + 0.125")
    notebook.run("w = np.zeros(3)")
    text = shown("# new\ndef g(y: f32[3]):\n\n    other = y * w\n    return other + 0.125")
    assert not compiles and "0.125  0.125  0.125" in text


def test_a_failed_cell_leaves_the_earlier_graph(notebook):
    notebook.graph(LAYER)
    before = notebook["layer"]
    with pytest.raises(kl.ShapeError):
        notebook.graph(LAYER.replace("x @ w", "w @ x"))
    assert notebook["layer"] is before


def test_showing_a_graph_gives_its_card(notebook, capsys):
    notebook.graph(LAYER)
    notebook.run("layer")
    assert "matches reference" in capsys.readouterr().out


def test_a_graph_too_large_for_memory_is_drawn_and_refused(notebook, capsys):
    with pytest.raises(kl.LimitError, match=r"needs [\d.]+ TiB of memory(.|\n)*cell line 3"):
        notebook.graph("def g(x: f32[2_000_000]):\n    return outer(x, x)", "")
    assert "= multiply(" in capsys.readouterr().out
    for run in (notebook["g"], notebook["g"].reference, notebook["g"].check):
        with pytest.raises(kl.LimitError):
            run(np.zeros(2_000_000, np.float32))


def test_a_slow_graph_runs_once(shown, monkeypatch):
    monkeypatch.setattr("knok_lab.runtime.timing._SLOW_SECONDS", 0)
    monkeypatch.setattr("knok_lab.card.job._RUN_BUDGET", 0)
    assert re.search(r"run +[\d.]+ \w+ \(one run\)", shown(LAYER))


def test_running_a_cell_again_frees_the_old_weights_at_once(notebook):
    notebook.run("w = np.ones(3)")
    cell = "def g(x: f32[3]):\n    return relu(x * w)"
    gc.disable()
    try:
        notebook.graph(cell, "")
        held = weakref.ref(notebook["g"].ir.nodes[0].attributes["data"].array)
        notebook.graph(cell, "")
        assert held() is None
    finally:
        gc.enable()
