"""The card and the shipped notebooks in real JupyterLab."""

import os
import re

import pytest
from helpers import needs_vulkan
from lab import LAYER, lower_to
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from test_compiler import SLOW
from test_models import BLOCK


def test_the_tour_runs_to_its_end(lab):
    lab.open("tour.ipynb")
    lab.run_all()
    expect(lab.text).to_contain_text("All 599 compiled predictions equal NumPy's")
    expect(lab.cards.locator(".knok-good")).to_have_text(["✓ matches reference"] * 4)
    expect(lab.saved_cards).to_have_count(0)
    expect(lab.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def test_the_live_card(lab):
    lab.create("live.ipynb", "%load_ext knok_lab", LAYER)
    lab.run_all()
    card = lab.cards
    expect(card).to_contain_text("matches reference")
    expect(card.locator(".knok-code .knok-op", has_text="linalg.matmul")).to_be_visible()

    picture = card.locator("svg")
    before = picture.bounding_box()
    card.locator(".knok-picture").drag_to(
        card.locator(".knok-picture"), source_position={"x": 9, "y": 9}
    )
    assert picture.bounding_box()["x"] > before["x"] + 50
    card.get_by_title("Zoom in").click()
    assert picture.bounding_box()["width"] == pytest.approx(before["width"] * 1.25, rel=0.01)

    card.get_by_role("tab", name="Result").click()
    expect(card).to_contain_text("generated, standard normal")
    card.get_by_role("tab", name="Timing").click()
    expect(card).to_contain_text("than the reference")
    lower_to(card, "hal")
    expect(card.locator(".knok-code")).to_contain_text("llvm-cpu")
    expect(card.locator("svg")).to_contain_text("hal.command_buffer")

    card.get_by_label("Target", exact=True).select_option("vmvx")
    expect(card.locator(".knok-code")).to_contain_text("vmvx-bytecode")
    expect(card).to_contain_text("matches reference")


def test_the_picture_comes_first_and_interrupt_keeps_the_kernel(lab):
    lab.create("slow.ipynb", "%load_ext knok_lab\nkept = 41", f"%%knok_graph\n{SLOW}", "kept + 1")
    lab.page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(lab.cards).to_contain_text("compiling")
    expect(lab.cards.locator("svg")).to_contain_text("× ")
    lab.command("notebook:interrupt-kernel")
    expect(lab.cards).to_contain_text("interrupted")
    expect(lab.text.locator("[data-mime-type$='stderr']")).to_have_text(
        "KeyboardInterrupt: the cell was interrupted"
    )
    lab.page.locator(".jp-CodeCell .cm-content").last.click()
    lab.command("notebook:run-cell")
    expect(lab.page.locator(".jp-OutputArea-executeResult")).to_contain_text("42")


def expect_a_whole_saved_card(page):
    card = page.locator(".knok-saved:visible")
    for text in ("matches reference", "0 NaN", "middle half"):
        expect(card).to_contain_text(text)
    assert card.get_by_alt_text("the graph").evaluate("image => image.naturalWidth") > 50
    expect(page.get_by_text("model not found").locator("visible=true")).to_have_count(0)


def test_a_saved_card_shows_through_nbconvert(lab):
    lab.create("saved.ipynb", "%load_ext knok_lab", LAYER)
    lab.run_all()
    expect(lab.cards).to_contain_text("matches reference")
    lab.save()
    page = lab.page.context.browser.new_page(offline=True)
    page.set_content(HTMLExporter().from_filename(lab.folder / "saved.ipynb")[0])
    expect_a_whole_saved_card(page)
    page.close()


def test_without_the_extension_the_widget_works_and_a_saved_card_shows(lab):
    lab.page.route("**/extensions/knok-lab/**", lambda route: route.abort())
    lab.create("bare.ipynb", "%load_ext knok_lab", LAYER)
    lab.run_all()
    lower_to(lab.cards, "flow")
    expect(lab.cards.locator(".knok-code")).to_contain_text("hal.executable")
    expect(lab.cards.get_by_title("Open in side panel")).to_be_hidden()
    lab.save()
    lab.open("bare.ipynb")
    expect(lab.cards).to_be_visible()
    lower_to(lab.cards, "stream")
    expect(lab.cards).to_contain_text("The notebook does not hold this card's changes")
    lab.stop_kernel()
    lab.open("bare.ipynb")
    expect_a_whole_saved_card(lab.page)
    lab.open_untrusted("bare.ipynb")
    expect_a_whole_saved_card(lab.page)


def test_the_training_notebook_learns_and_shows_its_rewrites(lab):
    lab.open("training.ipynb")
    lab.run_all()
    expect(lab.text).to_contain_text(re.compile(r"9[5-9]\.\d% of the 450 held-out digits"))
    expect(lab.text).to_contain_text("3000/3000")
    expect(lab.page.locator(".jp-RenderedImage img")).to_be_visible()
    lab.cards.get_by_role("button", name="remove_identity").click()
    expect(lab.cards.locator(".knok-side")).to_have_text(
        [re.compile("before.*negative"), re.compile("after(?!.*negative)")]
    )


@needs_vulkan
def test_the_selector_runs_a_transformer_block_on_vulkan_and_shows_other_gpus_code(lab):
    lab.create("block.ipynb", "%load_ext knok_lab", f"%%knok_graph --dim B=2\nT = f32{BLOCK}")
    lab.run_all()
    card, state = lab.cards, lab.cards.locator(".knok-state")
    expect(state).to_contain_text("matches reference")
    card.get_by_role("tab", name="Assembly").click()
    assembly = card.locator(".knok-sheet")
    for target, code in (("cuda", ".entry"), ("hip", ".amdgcn_target"), ("metal", "metal_stdlib")):
        card.get_by_label("Target", exact=True).select_option(target)
        expect(assembly).to_contain_text(code)
    card.get_by_label("Target", exact=True).select_option("vulkan")
    expect(state).to_contain_text(re.compile(r"matches reference.*s on "))
    expect(assembly).to_contain_text("spirv.module")


DIGITS = """%load_ext knok_lab
import numpy as np
from sklearn.datasets import load_digits

table = np.float32(load_digits().data / 16).reshape(-1)[: 191 * 600].reshape(191, 600)
table = np.vstack([table, table[::-1]])  # each row holds the pixels of several digits
rng = np.random.default_rng(0)
shapes = (1536, 512), (512, 512), (1024, 512), (512, 1024)  # stored output by input
stored = [np.float32(rng.normal(size=(6, *shape)) / shape[1] ** 0.5) for shape in shapes]
x, (qkv, out, up, down) = table[:79, 40:552], (w.mT for w in stored)"""
ENCODER = """%%knok_graph -o y
def encoder(x: f32["T", 512], qkv: f32[6, 512, 1536], out: f32[6, 512, 512],
            up: f32[6, 512, 1024], down: f32[6, 1024, 512]):
    for layer in range(6):
        q, k, v = (layer_norm(x) @ qkv[layer]).reshape(-1, 3, 8, 64).transpose(1, 2, 0, 3)
        x = x + attention(q, k, v).transpose(1, 0, 2).reshape(-1, 512) @ out[layer]
        x = x + relu(layer_norm(x) @ up[layer]) @ down[layer]
    return x"""
AGAINST_NUMPY = """def norm(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

def in_numpy(x):
    for layer in range(6):
        q, k, v = (norm(x) @ qkv[layer]).reshape(-1, 3, 8, 64).transpose(1, 2, 0, 3)
        weights = np.exp(q @ k.mT / 8)
        heads = weights / weights.sum(-1, keepdims=True) @ v
        x = x + heads.transpose(1, 0, 2).reshape(-1, 512) @ out[layer]
        x = x + np.maximum(norm(x) @ up[layer], 0) @ down[layer]
    return x

errors = [abs(y - in_numpy(np.float64(x))).max()]
for length in LENGTHS:
    for rows in (table[:length, 40:552], table.reshape(600, -1)[:512, :length].T):
        errors.append(abs(encoder(rows, qkv, out, up, down) - in_numpy(np.float64(rows))).max())
agreeing = sum(error < 1e-4 for error in errors)
print(f"{agreeing} of {len(errors)} agree, within {max(errors):.1e}")"""


def test_an_encoder_agrees_with_numpy_on_views_of_real_data(lab):
    """EVERY_LENGTH=1 tries 26 lengths."""
    lengths = [*range(1, 261, 13), 95, 111, 127, 143, 255, 260]
    lengths = lengths if "EVERY_LENGTH" in os.environ else [1, 127]
    lab.create("encoder.ipynb", DIGITS, ENCODER, f"LENGTHS = {lengths}\n{AGAINST_NUMPY}")
    lab.run_all()
    count = 1 + 2 * len(lengths)
    expect(lab.text).to_contain_text(f"{count} of {count} agree")
    expect(lab.cards).not_to_contain_text("could not compile")
    expect(lab.cards).to_contain_text("matches reference")
