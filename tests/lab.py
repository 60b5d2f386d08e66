"""Real JupyterLab, started by `knok-lab` and driven in headless Chromium."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},  # every cell stays in the page
}

LAYER = "%%knok_graph\ndef layer(x: f32[8, 16], w: f32[16, 4]):\n    h = x @ w\n    return relu(h)"

expect.set_options(timeout=60_000)


def find_browser():
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


@contextlib.contextmanager
def open_browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_browser(), args=[*_OFFLINE, "--disable-gpu"]
        )


@contextlib.contextmanager
def start_server(home):
    """Gives the server's description, with its `url`, `token` and `root_dir`."""
    for plugin, settings in _SETTINGS.items():
        path = home / "settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    folders = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTER_DATA_DIR": "data",
    }
    environment = os.environ | {name: str(home / part) for name, part in folders.items()}
    options = ["--no-browser", "--port=0", "--expose-app-in-browser"]
    options.append("--LabApp.extension_manager=readonly")  # the other one asks PyPI
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "knok_lab", *options], cwd=home, env=environment, stderr=log
        )
    try:
        yield _description(server, home)
    finally:
        server.terminate()
        server.wait()


def _description(server, home):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError):
            return json.loads((home / f"runtime/jpserver-{server.pid}.json").read_text())
        time.sleep(0.1)
    raise AssertionError((home / "server.log").read_text())


class Lab:
    def __init__(self, server, page):
        self.server, self.page = server, page
        self.folder = Path(server["root_dir"])
        self.cards = page.locator(".knok-card:visible")
        self.saved_cards = page.locator(".knok-saved:visible")
        self.text = page.locator(".jp-Notebook:visible")

    def open(self, name):
        self.page.goto(f"{self.server['url']}lab/tree/{name}?reset&token={self.server['token']}")
        self.wait_for_kernel()
        self.command("application:toggle-left-area")

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )

    def open_untrusted(self, name):
        notebook = nbformat.read(self.folder / name, 4)
        notebook.cells[0].source += "  # edited elsewhere, so the signature no longer fits"
        nbformat.write(notebook, self.folder / f"untrusted-{name}")
        self.open(f"untrusted-{name}")
        assert not self.page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(1).trusted")

    def create(self, name, *cells):
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        made = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        made.metadata.update(kernel)
        nbformat.write(made, self.folder / name)
        self.open(name)

    def command(self, name, **arguments):
        """Run one of JupyterLab's commands, and wait for it."""
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def execute(self, code, waits=True):
        """In the notebook's kernel, from no cell."""
        script = """async ([code, waits]) => {
            const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
            const request = kernel.requestExecute({ code }).done;
            if (waits) await request; else request.catch(() => {});
        }"""
        self.page.evaluate(script, [code, waits])

    def run_all(self):
        """Until each card's widget has taken the place of its saved form."""
        self.command("notebook:run-all-cells")
        expect(self.saved_cards).to_have_count(0)

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")

    def stop_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")


def open_tab(card, name):
    card.get_by_role("tab", name=name).click()


def lower_to(card, stage):
    open_tab(card, "MLIR")
    card.get_by_role("button", name=stage, exact=True).click()
