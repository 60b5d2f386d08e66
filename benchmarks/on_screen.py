"""From running an edited cell to what shows, in real JupyterLab in headless Chromium."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from lab import Lab, open_browser, start_server
from workloads import OTHERS, THIRTEEN

REPEATS = 7
CASES = {"THIRTEEN[7]": THIRTEEN[7], "OTHERS[0]": OTHERS[0]}
SETUP = f"""%load_ext knok_lab
import sys, time
sys.path.insert(0, {str(Path(__file__).resolve().parent)!r})
from dataclasses import replace
import knok_lab as kl
import peers
from workloads import OTHERS, THIRTEEN"""
# Runs the code as the second cell, and gives the milliseconds to the first frame with each text.
WATCH = """async ([code, texts]) => {
  const notebook = jupyterapp.shell.currentWidget.content;
  const cell = notebook.widgets[(notebook.activeCellIndex = 1)];
  cell.model.sharedModel.setSource(code);
  cell.model.outputs.clear();
  await new Promise((done) => setTimeout(done, 500));
  const start = performance.now(), times = [];
  const run = jupyterapp.commands.execute("notebook:run-cell");
  const shows = (selector, text) => [...cell.outputArea.node.querySelectorAll(selector)].some(
    (node) => node.textContent.includes(text) && node.getBoundingClientRect().width);
  for (const [selector, text] of texts) {
    while (!shows(selector, text)) await new Promise(requestAnimationFrame);
    times.push(performance.now() - start);
  }
  await run;
  return [times, cell.outputArea.node.textContent];
}"""


def ours(lab, name, sizes):
    shapes = CASES[name].shapes(*sizes)
    parameters = ", ".join(f"x{k}: f32[{shape}]" for k, shape in enumerate(shapes))
    arguments = ", ".join(f"x{k}" for k in range(len(shapes)))
    code = f"%%knok_graph\ndef edited({parameters}):\n    return {name}.function(kl, {arguments})"
    shown = [(".knok-card .node", ""), (".knok-summary", "reference result")]
    picture, reference = lab.page.evaluate(WATCH, [code, shown])[0]
    return {"knok-lab: picture on screen": picture, "knok-lab: reference result too": reference}


def theirs(lab, name, sizes):
    code = f"""peers.all_cases = lambda _: [replace({name}, sizes={sizes})]
call = peers.with_jax(0)
start = time.perf_counter()
call()
print("took", time.perf_counter() - start)"""
    (shown,), text = lab.page.evaluate(WATCH, [code, [("pre", "took")]])
    returned = float(text.split()[-1]) * 1e3
    return {"JAX: first call returned": returned, "JAX: its output on screen": shown}


if __name__ == "__main__":
    os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()
    times = {}
    with start_server(Path(tempfile.mkdtemp())) as server, open_browser() as browser:
        lab = Lab(server, browser.new_page(viewport={"width": 1180, "height": 1000}))
        lab.create("edits.ipynb", SETUP, "")
        lab.run_all()
        time.sleep(2)
        for repeat in range(1 + REPEATS):
            for name, case in CASES.items():
                sizes = (case.sizes[0] + repeat, *case.sizes[1:])
                for step, own in (ours(lab, name, sizes) | theirs(lab, name, sizes)).items():
                    times.setdefault(step, {}).setdefault(name, []).append(own)
    print("| Step | MLP, ms | Transformer block, ms |\n| --- | --: | --: |")
    for step, cases in times.items():
        medians = (f"{statistics.median(own[1:]):,.0f}" for own in cases.values())
        print("| {} | {} | {} |".format(step, *medians))
