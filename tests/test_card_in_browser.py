"""A layered model's card in real JupyterLab: its profile, an edit, and living in the notebook."""

import re
import time

import nbformat
import numpy as np
from helpers import graph_for
from lab import LAYER, lower_to, open_tab
from playwright.sync_api import expect
from test_explorer_in_browser import ROOTS, box, run

from knok_lab.views.card import MIME_TYPE, as_document, as_html, asset

MODEL = """%%knok_graph
def block(x, up):
    hidden = sin(x @ up) @ up.T @ up
    return x + hidden[:, :32] / 999

def model(x: f32[64, 32], ups: f32[20, 32, 512]):
    for up in ups:
        x = block(x, up)
    return x"""


def press(card, name):
    card.get_by_role("button", name=name, exact=True).click()


def rerun(lab, source):
    script = "text => jupyterapp.shell.currentWidget.model.cells.get(1).sharedModel.setSource(text)"
    lab.page.evaluate(script, source)
    lab.run_all()
    expect(lab.cards.first).to_contain_text("Since the last run")


def expect_the_slowest_line(card):
    open_tab(card, "Profile")
    expect(card.locator(".knok-totals > button").first).to_contain_text(re.compile("3hidden.*×20"))
    expect(card.locator(".knok-source [data-line='3'] .knok-heat")).to_have_text(
        re.compile(r"\d\d%")
    )


def expect_the_edit(card):
    expect(card.locator(".knok-changes")).to_contain_text(re.compile(r"time .*kernels \d+ → \d+"))
    press(card, "IR")
    expect(card.locator(".knok-removed").first).to_contain_text("sin")
    expect(card.locator(".knok-changed")).to_contain_text("20 ×")
    press(card, "Plan")
    expect(card.locator(".knok-diff")).to_contain_text("is stored")


def test_the_slowest_line_and_what_an_edit_did_with_a_kernel_and_without(lab):
    card = run(lab, "layers.ipynb", MODEL)
    expect_the_slowest_line(card)
    expect(lab.text.locator(".knok-editor-hot").first).to_contain_text("hidden =")
    press(card, "time")
    expect(card.locator(".knok-totals > button").first).to_contain_text("return x + hidden")
    press(card, "Timeline")
    card.locator(".knok-track > i", has_text="sin").first.dispatch_event("click")
    expect(card.locator(".knok-source .knok-lit").first).to_contain_text("sin")
    card.get_by_label("Beside").select_option("graph")
    expect(card.locator(".repeat .knok-share")).to_have_text("100%")

    rerun(lab, MODEL.replace("sin(x @ up) @ up.T @ up", "cos(x @ up)"))
    expect_the_edit(card)
    expect_the_slowest_line(card)
    lab.save()
    lab.stop_kernel()
    lab.open("layers.ipynb")
    expect_the_edit(card)
    expect_the_slowest_line(card)


def test_a_card_fills_the_window_and_leaves_the_notebooks_keys_alone(lab):
    card = run(lab, "keys.ipynb", ROOTS)
    box(card, "relu").click()
    expect(card.locator(".knok-inspector")).to_contain_text("Result of relu")
    for key in "bdd":  # which would add and delete cells
        lab.page.keyboard.press(key)
    lab.page.keyboard.press("Control+s")
    deadline = time.monotonic() + 60
    while not nbformat.read(lab.folder / "keys.ipynb", 4).cells[1].outputs:
        assert time.monotonic() < deadline
        lab.page.wait_for_timeout(200)
    expect(lab.text.locator(".jp-Cell")).to_have_count(2)

    card.locator(".knok-code").press("ArrowDown")
    assert int(card.locator(".knok-cursor[data-line]").first.get_attribute("data-line")) > 10
    press(card, "Fill the window")
    assert card.bounding_box() == {"x": 0, "y": 0, **lab.page.viewport_size}
    card.get_by_role("separator").press("ArrowLeft")
    assert (
        card.locator(".knok-picture").bounding_box()["width"] < 0.47 * card.bounding_box()["width"]
    )
    lower_to(card, "executable-targets")
    press(card, "Passes")
    card.press("Escape")
    expect(card.locator(".knok-filter")).to_contain_text(re.compile(r"(\d+) of \1 passes"))
    card.get_by_label("Search the passes").fill("llvm")
    expect(card.locator(".knok-list > button:visible").first).to_contain_text("LLVM")
    card.press("Escape")
    assert card.bounding_box()["x"] > 0

    card.get_by_label("Target", exact=True).select_option("metal")
    expect(card.get_by_role("tab", selected=True)).to_have_text("Assembly")
    expect(card.locator(".knok-error")).to_have_count(0)
    card.locator(".knok-signature").click()
    lab.page.keyboard.press("Shift+Enter")
    expect(card).to_contain_text("Since the last run")


def test_a_side_panel_follows_the_editor_and_the_cell(lab):
    lab.page.set_viewport_size({"width": 1280, "height": 720})
    run(lab, "panel.ipynb", LAYER).get_by_title("Open in side panel").click()
    panel = lab.page.locator(".knok-page .knok-card")
    lab.page.locator(".cm-line", has_text="return relu").click(position={"x": 104, "y": 8})
    expect(panel.locator(".knok-inspector")).to_contain_text("relu")
    expect(panel.locator(".knok-footer")).to_be_in_viewport(ratio=0.99)
    rerun(lab, LAYER.replace("relu", "tanh"))
    expect(box(panel, "tanh")).to_be_visible()


def test_a_widget_that_is_slow_to_load_is_replaced(lab):
    lab.page.add_init_script("""
        const create = URL.createObjectURL;
        URL.createObjectURL = (blob) => {
            if (blob.type !== "text/javascript" || window.wasSlow) return create(blob);
            window.wasSlow = true;
            const pause = "await new Promise((done) => setTimeout(done, 2500));";
            return create(new Blob([pause, blob], { type: blob.type }));
        };""")
    card = run(lab, "slow.ipynb", LAYER)
    expect(card.get_by_label("Target", exact=True)).to_be_enabled()
    assert lab.page.evaluate("wasSlow")
    # Replacing one that was only late must do no harm.
    card.evaluate("card => card.classList.add('late')")
    lab.execute("import knok_lab.card.display as d; d._live[-1].answer({'stalled': True})")
    expect(lab.page.locator(".late")).to_have_count(0)
    expect(card.get_by_label("Target", exact=True)).to_be_enabled()


def test_notebook_7_shows_one_live_card(lab):
    lab.create("seven.ipynb", "%load_ext knok_lab", LAYER)
    lab.page.goto(f"{lab.server['url']}notebooks/seven.ipynb?token={lab.server['token']}")
    expect(lab.page.locator(".jp-Notebook-ExecutionIndicator[data-status='idle']")).to_be_visible()
    for cell in lab.page.locator(".jp-CodeCell .cm-content").all():
        cell.press("Control+Enter")
    expect(lab.cards.get_by_label("Target", exact=True)).to_be_enabled()
    expect(lab.saved_cards).to_have_count(0)
    lower_to(lab.cards, "flow")
    expect(lab.cards.locator(".knok-code")).to_contain_text("hal.executable")
    expect(lab.cards.get_by_title("Open in side panel")).to_be_hidden()


def test_in_any_page_the_widget_hides_only_its_own_saved_card(lab):
    """VS Code puts each output's HTML in a plain `div` of one page."""
    cards = [graph_for(lambda x: -x, np.ones(3)).job({}, {}).draw() for _ in range(2)]
    lab.page.set_content("".join(f"<div>{as_html(card)}</div><p></p>" for card in cards))
    script = """async ([code, bundle]) => {
        const blob = new Blob([code], { type: "text/javascript" });
        const widget = await import(URL.createObjectURL(blob));
        const model = { get: () => bundle, on() {}, send() {} };
        window.close = widget.default.render({ model, el: document.querySelector("p") });
    }"""
    lab.page.evaluate(script, [asset("widget.js"), {MIME_TYPE: as_document(cards[0])}])
    expect(lab.saved_cards).to_have_class([re.compile(cards[1].key)])
    lab.page.evaluate("close()")
    expect(lab.saved_cards).to_have_count(2)
