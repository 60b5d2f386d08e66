"""How fast the explorer answers, in real JupyterLab in headless Chromium. Needs the test extra."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from lab import LAYER, Lab, lower_to, open_browser, open_tab, start_server
from playwright.sync_api import expect
from test_models import BLOCK

DEEP = """%%knok_graph --no-run
def deep(x: f32[16, 64], w: f32[64, 64]):
    for _ in range(250):
        x = x + gelu(layer_norm(x) @ w) @ w
        for _ in range(5):
            x = tanh(x @ w) + x
    return x"""
# Each product has a size of its own, and so a kernel of its own.
LONG = """%%knok_graph --no-run
def long(x: f32[64, 64], w: f32[512, 512]):
    for k in range(2, 10):
        x = gelu(softmax(x @ w[: x.shape[1], : 32 * k]))
        x = sin(x.astype(f64)).astype(f32)
    return x"""
# From each click to the frame after it.
CLICKS = """async (card, selector) => {
  const times = [];
  for (const target of [...card.querySelectorAll(selector)].slice(0, 20)) {
    const start = performance.now();
    target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    times.push(performance.now() - start);
    await new Promise((done) => setTimeout(done, 150));
  }
  return times;
}"""
SCROLLING = """async (code) => {
  const times = [];
  for (let frame = 0, last = performance.now(); frame < 200; frame++) {
    code.scrollTop += 120;
    await new Promise(requestAnimationFrame);
    times.push(-last + (last = performance.now()));
  }
  return [code.firstChild.offsetHeight / 18, times];
}"""


def run(lab, name, cell, awaited):
    """The seconds from the start of the cell to `awaited`."""
    lab.create(f"{name}.ipynb", "%load_ext knok_lab", cell)
    lab.page.locator(".cm-content").first.click()
    lab.command("notebook:run-cell-and-select-next")
    time.sleep(2)
    start = time.perf_counter()
    lab.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    lab.page.wait_for_selector(awaited, timeout=300_000)
    return time.perf_counter() - start


def spread(times):
    return f"{statistics.median(times):.0f} ms, at worst {max(times):.0f}"


def measurements(lab):
    card = lab.cards
    for name, cell in (
        ("three ops", LAYER),
        ("a block", f"%%knok_graph --dim B=2\nT = f32{BLOCK}"),
    ):
        run(lab, name, cell, ".knok-good:visible")
        lab.save()
        yield f"Saved card, {name}", f"{(lab.folder / f'{name}.ipynb').stat().st_size / 1e3:.0f} kB"
    yield "Click on a box of the block", spread(card.evaluate(CLICKS, ".node"))
    open_tab(card, "Assembly")
    expect(card.locator(".knok-sheet")).to_be_visible()
    yield (
        "Click on its source, beside assembly",
        spread(card.evaluate(CLICKS, ".knok-source .knok-value")),
    )

    run(lab, "long", LONG, "text=compiled, not run >> visible=true")
    lower_to(card, "executable-targets")
    expect(card.locator(".knok-spinner")).to_have_count(0, timeout=300_000)
    lines, times = card.locator(".knok-code").evaluate(SCROLLING)
    yield f"A frame while scrolling {lines:,.0f} lines", spread(times)
    yield "Click on one of those lines", spread(card.evaluate(CLICKS, ".knok-line"))

    yield (
        "First picture of 5,000 ops",
        f"{run(lab, 'deep', DEEP, '.knok-card .repeat:visible'):.2f} s",
    )


if __name__ == "__main__":
    os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()
    with start_server(Path(tempfile.mkdtemp())) as server, open_browser() as browser:
        print("| Step | Measured |\n| --- | --: |")
        for row in measurements(
            Lab(server, browser.new_page(viewport={"width": 1180, "height": 1000}))
        ):
            print("| {} | {} |".format(*row), flush=True)
