"""The explorer and the extension in real JupyterLab, and in an exported page."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from lab import LAYER, lower_to, open_tab
from playwright.sync_api import expect

from knok_lab.views.card import MIME_TYPE

ROOTS = "%%knok_graph\ndef roots(x: f32[32, 32], w: f32[32, 32]):\n    h = sqrt(abs(x @ w))\n"
ROOTS += "    return relu(h @ w)"
MARKUP = "<img src=x onerror=alert(1)>"


def run(lab, name, *cells):
    lab.create(name, "%load_ext knok_lab", *cells)
    lab.run_all()
    expect(lab.cards.locator(".knok-good")).to_have_count(1)
    return lab.cards


def box(card, text):
    return card.locator(".node", has=card.page.locator("text", has_text=text)).first


def expect_lit_boxes(card, *titles):
    expect(card.locator(".node.knok-lit > text[font-weight]")).to_have_text(list(titles))


def lit(card, kind):
    return card.locator(f"{kind}.knok-lit")


def expect_lit_in_editor(editor, text):
    """The editor cuts a highlight wherever its own colours change."""
    joined = (
        "[...editor.querySelectorAll('.knok-editor-lit')].map(part => part.textContent).join('')"
    )
    script = f"([editor, text]) => {joined} == text"
    editor.page.wait_for_function(script, arg=[editor.element_handle(), text])


def expect_links_between_graph_and_mlir(card):
    box(card, "sqrt").click()
    expect(lit(card, ".knok-line").filter(has_text="math.sqrt")).to_be_visible()
    expect(lit(card, ".knok-line").filter(has_text="matmul")).to_have_count(0)
    card.locator(".knok-line", has_text="math.absf").locator(".knok-op").click()
    expect_lit_boxes(card, "abs")
    expect(card.locator(".knok-inspector")).to_contain_text(re.compile(r"FLOPs\s*1,024"))


def test_links_go_both_ways_between_every_level(lab):
    card = run(lab, "links.ipynb", ROOTS)
    editor = lab.page.locator(".jp-CodeCell .cm-content").nth(1)
    expect_links_between_graph_and_mlir(card)
    expect(card.locator(".knok-inspector")).to_contain_text("0 NaN")
    expect_lit_in_editor(editor, "abs(x @ w)")

    open_tab(card, "Assembly")
    editor.get_by_text("abs").click(position={"x": -20, "y": 6}, force=True)  # on sqrt
    instructions = lit(card, ".knok-sheet .knok-line")
    expect(instructions.first).to_contain_text("sqrt")
    roots_and_their_stores = re.compile("sqrt|mov|shlq|leaq")  # the last two make an address
    expect(instructions.filter(has_not_text=roots_and_their_stores)).to_have_count(0)
    card.locator(".knok-source").get_by_text("relu").click()
    instructions.first.locator(".knok-op").click()
    expect_lit_in_editor(editor, "relu(h @ w)")

    card.locator(".knok-code").first.evaluate("code => code.scrollTo(0, 0)")
    card.locator(".knok-sheet .knok-line[data-line='1']").click(position={"x": 60, "y": 9})
    expect(card.locator(".knok-inspector")).to_contain_text("kept no location")

    open_tab(card, "Kernels")
    card.get_by_role("button", name="matmul + relu").click()
    expect_lit_boxes(card, "matmul", "relu")
    expect(card).to_contain_text(re.compile(r"workgroups? .*\[32, 32\]"))
    box(card, "abs").click()
    expect(lit(card, "button")).to_have_text([re.compile(r"^1(h = )?matmul \+ abs \+ sqrt$")])
    expect(lit(card, ".knok-line")).to_have_text([re.compile(r"= sqrt\(abs\(total")])
    card.locator(".knok-nest .knok-line", has_text="total +=").click()
    expect_lit_boxes(card, "matmul")
    expect(card.locator(".knok-nest")).to_contain_text("out1 is stored, because")
    box(card, "abs").click()

    lower_to(card, "executable-targets")
    expect(lit(card, ".knok-line").filter(has_text="fabs").first).to_be_visible()
    open_tab(card, "Profile")
    expect(lit(card, "button")).to_contain_text("µs")
    open_tab(card, "Memory")
    expect(card).to_contain_text("The peak is 8 KiB")

    card.get_by_label("Target", exact=True).select_option("cuda")
    open_tab(card, "Assembly")
    expect(card.locator(".knok-tools")).to_contain_text("of its kernel")
    expect(card.locator(".knok-sheet")).to_contain_text("dispatch_0")


def test_folding_searching_downloading_and_the_keyboard(lab):
    card = run(lab, "folds.ipynb", LAYER)
    card.locator(".knok-opener").click()
    expect(box(card, "select")).to_be_visible()
    card.locator(".opened > text").click()
    expect(box(card, "select")).to_have_count(0)

    card.get_by_label("Search").fill("select")
    expect(card.locator(".knok-hit")).to_have_text([re.compile("relu")])
    card.get_by_label("Search").press("Enter")
    card.locator(".knok-picture").press("Enter")
    expect(box(card, "select")).to_be_visible()
    card.locator(".knok-picture").press("ArrowUp")
    expect_lit_boxes(card, "select")
    lab.page.keyboard.press("Escape")
    expect(lit(card, ".node")).to_have_count(0)

    for kind, start in (("SVG", "<svg"), ("DOT", "digraph")):
        with lab.page.expect_download() as pending:
            card.get_by_title(f"Download as {kind}").click()
        text = Path(pending.value.path()).read_text(encoding="utf-8")
        assert text.startswith(start) and "select" in text

    card.get_by_role("tab", name="Graph").press("ArrowRight")
    expect(card.get_by_role("tab", selected=True)).to_have_text("Rewrites")
    lower_to(card, "dispatch-creation")
    card.get_by_role("button", name="Passes").click()
    card.get_by_role("button", name="knok-lab's plan").click()
    expect(card.locator(".knok-added").first).to_contain_text("hal.pipeline.layout")


def expect_explorable_with_no_kernel(card):
    expect(card.get_by_label("Target", exact=True)).to_be_disabled()
    expect_links_between_graph_and_mlir(card)
    card.locator(".knok-opener").click()
    expect(box(card, "select")).to_have_count(1)
    open_tab(card, "Kernels")
    expect(lit(card, "button")).to_have_text([re.compile(r"^1(h = )?matmul \+ abs \+ sqrt$")])
    lower_to(card, "flow")
    expect(lit(card, ".knok-line").filter(has_text="math.absf").first).to_be_visible()


def test_a_saved_card_is_explorable_with_no_kernel_trusted_or_not(lab):
    card = run(lab, "kept.ipynb", ROOTS)
    lower_to(card, "flow")
    expect(card.locator(".knok-code")).to_contain_text("hal.executable")
    lab.save()
    assert (lab.folder / "kept.ipynb").stat().st_size < 100_000
    lab.stop_kernel()
    for reopen in (lab.open, lab.open_untrusted):
        reopen("kept.ipynb")
        expect_explorable_with_no_kernel(card)
        open_tab(card, "Assembly")
        expect(card).to_contain_text("not saved with the card")
        expect(lab.page.get_by_text("model not found").locator("visible=true")).to_have_count(0)


def test_keep_all_saves_every_view_and_a_dead_kernel_is_an_error_in_the_card(lab):
    card = run(lab, "all.ipynb", LAYER)
    card.get_by_role("button", name="Keep all").click()
    expect(card.locator(".knok-spinner")).to_have_count(0)
    answers = saved_document(lab, "all.ipynb")["answers"]
    assert {"text/assembly", "picture/vm", "profile", "op/2", "diff/stream/0"} <= answers.keys()
    lab.run_all()
    expect(card.locator(".knok-good")).to_have_count(1)
    lab.stop_kernel()
    open_tab(card, "Assembly")
    expect(card).to_contain_text("Run the cell to see")


def saved_document(lab, name):
    lab.save()
    return nbformat.read(lab.folder / name, 4).cells[1].outputs[0].data[MIME_TYPE]


def test_a_card_goes_on_saving_after_the_page_is_loaded_again(lab):
    card = run(lab, "again.ipynb", LAYER)
    lab.save()
    lab.open("again.ipynb")
    card.get_by_label("Target", exact=True).select_option("vmvx")
    expect(card.get_by_label("Target", exact=True)).to_have_value("vmvx")
    expect(card.locator(".knok-good")).to_have_count(1)
    lower_to(card, "flow")
    expect(card.locator(".knok-code")).to_contain_text("hal.executable")
    saved = saved_document(lab, "again.ipynb")
    assert saved["target"] == "vmvx" and "text/flow" in saved["answers"]
    card.get_by_role("button", name="Keep all").click()
    expect(card.locator(".knok-spinner")).to_have_count(0)
    assert "diff/hal/0" in saved_document(lab, "again.ipynb")["answers"]


def test_the_header_never_shows_a_result_under_another_targets_name(lab):
    cells = "import numpy as np\nx = np.ones((8, 16), 'f')\n%load_ext knok_lab", LAYER
    lab.create("header.ipynb", *cells)
    lab.run_all()
    card, selector = lab.cards, lab.cards.get_by_label("Target", exact=True)
    expect(card.locator(".knok-good")).to_have_count(1)

    lab.execute("x += 1")
    selector.select_option("vmvx")
    expect(card).to_contain_text("cannot run on vmvx: x changed after the cell ran")
    expect(selector).to_have_value("cpu")

    lab.execute("import os, signal; os.kill(os.getpid(), signal.SIGSTOP)", waits=False)
    lab.page.wait_for_timeout(1000)
    selector.select_option("cuda")
    expect(card).to_contain_text("waiting for the kernel to try cuda")
    expect(selector).to_have_value("cpu")
    lab.stop_kernel()
    expect(card).to_contain_text("The kernel behind this card is gone")
    selector.select_option("cuda")
    expect(selector).to_have_value("cpu")


def test_a_card_of_format_1_opens(lab):
    shutil.copy(Path(__file__).parent / "fixtures/card-format-1.ipynb", lab.folder)
    lab.open("card-format-1.ipynb")
    expect_explorable_with_no_kernel(lab.cards)


def test_an_exported_page_is_explorable_offline(lab, notebook, tmp_path):
    notebook.run(ROOTS)
    notebook["roots"].save_html(tmp_path / "roots.html")
    lab.page.context.set_offline(True)
    requests = []
    lab.page.on("request", lambda request: requests.append(request.url))
    lab.page.goto((tmp_path / "roots.html").as_uri())
    expect_explorable_with_no_kernel(card := lab.cards)
    lower_to(card, "stream")
    card.get_by_role("button", name="Passes").click()
    expect(card.locator(".knok-diff")).to_be_visible()
    for tab, text in (("Assembly", "dispatch_0"), ("Profile", "GFLOP/s"), ("Memory", "peak")):
        open_tab(card, tab)
        card.press("Escape")
        expect(card.locator(".knok-body")).to_contain_text(re.compile(f"{text}|%"))
        expect(card.locator(".knok-body")).to_be_in_viewport(ratio=0.99)
    open_tab(card, "Graph")
    box(card, "sqrt").click()
    expect(card.locator(".knok-inspector")).to_contain_text("0 NaN")
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


def test_markup_stays_text_and_a_failing_view_shows_in_the_card(lab, notebook, tmp_path):
    cell = f"""%%knok_graph --no-run -t cuda
def inner(x: f32[4]):
    return exp(x)  # {MARKUP}
def outer(x: f32[4]):
    return inner(x, name="{MARKUP}")"""
    lab.create("markup.ipynb", "%load_ext knok_lab", cell)
    lab.run_all()
    expect(card := lab.cards).to_contain_text("compiled, not run")
    open_tab(card, "Profile")
    expect(card.locator(".knok-body .knok-error").first).to_contain_text("cannot run outer on cuda")
    lab.save()
    lab.stop_kernel()
    notebook.run(cell)
    notebook["outer"].save_html(page := tmp_path / "outer.html")
    for show in (lambda: lab.open("markup.ipynb"), lambda: lab.page.goto(page.as_uri())):
        show()
        box(card, "img").click()
        card.get_by_label("Beside").select_option("source")
        expect(card.locator(".knok-source")).to_contain_text(f"# {MARKUP}")
        expect(card.locator(".knok-inspector")).to_contain_text(MARKUP)
        open_tab(card, "Kernels")
        expect(card.locator(".knok-list")).to_contain_text(MARKUP)
        expect(lab.page.locator("img[src='x']")).to_have_count(0)


def test_the_launcher_the_insert_command_and_the_side_panel(lab):
    lab.create("start.ipynb", "")
    lab.command("launcher:create")
    lab.page.locator(".jp-LauncherCard:visible", has_text="Tensor Graph").click()
    expect(lab.text).to_contain_text("%load_ext knok_lab")
    lab.wait_for_kernel()
    lab.run_all()
    expect(lab.cards).to_contain_text("matches reference")
    lab.command("knok-lab:insert-graph-cell")
    expect(lab.text.locator(".cm-line", has_text="%%knok_graph")).to_have_count(2)
    expect(lab.text.locator(".cm-line", has_text="%load_ext")).to_have_count(1)

    lab.cards.get_by_title("Open in side panel").click()
    panel = lab.page.locator(".knok-page .knok-card")
    box(panel, "relu").click()
    expect(lab.text.locator(".knok-editor-lit").first).to_have_text("relu(h)")
    panel.get_by_label("Target", exact=True).select_option("vmvx")
    expect(lab.cards.first.get_by_label("Target", exact=True)).to_have_value("vmvx")
    open_tab(panel, "Assembly")
    expect(panel.locator(".knok-sheet")).to_contain_text("vmvx")


def test_completion_and_help_in_a_cell(lab):
    lab.create("help.ipynb", "%load_ext knok_lab", "%%knok_graph\nlog_sof")
    lab.page.locator(".jp-CodeCell .cm-content").first.click()
    lab.command("notebook:run-cell")
    editor = lab.page.locator(".jp-CodeCell .cm-content").nth(1)
    editor.click()
    for key in ("Control+End", "Tab"):
        editor.press(key)
    expect(
        lab.page.locator(".jp-Completer-item:visible, .cm-line")
        .filter(has_text="log_softmax")
        .first
    ).to_be_visible()
    editor.fill("%%knok_graph\nconv2d(")
    editor.press("Shift+Tab")
    expect(lab.page.locator(".jp-Tooltip")).to_contain_text("stride=")


@pytest.mark.parametrize("is_file", [True, False])
def test_mlir_is_highlighted(lab, is_file):
    text = "// one\n%0 = arith.addf %a, %b : f32"
    lab.create("mlir.ipynb", f"%%knok_mlir\n{text}")
    if is_file:
        (lab.folder / "module.mlir").write_text(text)
        lab.command("docmanager:open", path="module.mlir")
    editor = lab.page.locator(".jp-FileEditor .cm-content" if is_file else ".jp-Cell .cm-content")
    expect(editor.locator("span")).to_contain_text(["// one", "%0", "arith.addf"])
    colours = editor.locator("span").evaluate_all("all => all.map(s => getComputedStyle(s).color)")
    assert len(set(colours)) >= 4
