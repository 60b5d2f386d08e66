import ctypes
import os
import platform

import pytest
from IPython.core.interactiveshell import InteractiveShell
from lab import Lab, find_browser, open_browser, start_server
from traitlets.config import Config

from knok_lab.compiler import client
from knok_lab.hardware import processor
from knok_lab.process import Worker
from knok_lab.runtime.instance import Instance
from knok_lab.workers import compiler_worker

_POISON = "165"


def pytest_configure():
    """glibc overwrites freed memory in every process that the tests start, xdist's among them."""
    os.environ.setdefault("MALLOC_PERTURB_", _POISON)
    if platform.libc_ver()[0] == "glibc":  # and in this one, which has read its environment
        ctypes.CDLL(None).mallopt(-6, int(_POISON))  # M_PERTURB


def pytest_collection_modifyitems(items):
    """Tests that may open a Vulkan device go last: with lavapipe, two threads then spin on."""

    def may_use_vulkan(item):
        reasons = (mark.kwargs.get("reason", "") for mark in item.iter_markers("skipif"))
        is_marked = any("Vulkan" in reason for reason in reasons)
        return is_marked or item.path.stem in ("test_artifacts", "test_docs", "test_targets")

    items.sort(key=may_use_vulkan)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests compile afresh, and leave the user's cache and Jupyter settings alone."""
    for variable in ("KNOK_LAB_CACHE", "IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"):
        os.environ[variable] = str(tmp_path_factory.mktemp(variable.lower()))


class Notebook:
    """An IPython shell with the extension loaded."""

    def __init__(self, shell):
        self.shell = shell

    def __getitem__(self, name):
        return self.shell.user_ns[name]

    def __contains__(self, name):
        return name in self.shell.user_ns

    def run(self, code):
        self.shell.run_cell(code).raise_error()

    def graph(self, code, options="-q"):
        self.run(f"%%knok_graph {options}\n{code}")


@pytest.fixture
def notebook():
    # With an output cache, each reset would collect the garbage of the whole test run.
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"cache_size": 0})
    shell = InteractiveShell.instance(config=config)
    shell.reset()
    shell.user_ns["__spec__"] = None  # it is now __main__, where multiprocessing looks for this
    shell.run_line_magic("load_ext", "knok_lab")
    shell.run_line_magic("config", "KnokMagics.target = 'cpu'")
    shell.run_cell("import numpy as np")
    return Notebook(shell)


@pytest.fixture
def compiles(monkeypatch):
    """The jobs that are sent to the compiler's worker."""
    jobs, call = [], compiler_worker.call
    monkeypatch.setattr(client, "helping_compilers", lambda cores: [])
    monkeypatch.setattr(compiler_worker, "call", lambda *job: jobs.append(job[0]) or call(*job))
    return jobs


@pytest.fixture(scope="session")
def altered_worker():
    return Worker("altered_compiler")


@pytest.fixture
def any_x86(altered_worker, monkeypatch):
    """Lets `cpu:avx512` run on a CPU that has only AVX2."""
    if processor.obstacle("x86_64", ["avx2"]):
        pytest.skip("this CPU lacks AVX2")
    if processor.obstacle("x86_64", ["avx512f"]):
        altered_worker.call("emulate_avx512")
        monkeypatch.setattr(client, "compiler_worker", altered_worker)
        monkeypatch.setattr(client, "helping_compilers", lambda cores: [])
        description, sets = processor.description() + " emulated", processor.instruction_sets
        monkeypatch.setattr(processor, "description", lambda: description)
        monkeypatch.setattr(
            processor, "instruction_sets", lambda names: sets(x for x in names if "512" not in x)
        )


@pytest.fixture
def without_plans(monkeypatch):
    """IREE forms the CPU's kernels and runs them, as it does when the input stage is resumed."""
    monkeypatch.setattr(Instance, "has_plan", False)


@pytest.fixture(params=["planned", "formed by IREE"])
def either_way(request):
    if request.param != "planned":
        request.getfixturevalue("without_plans")


@pytest.fixture
def snapshot(request):
    """Compares text with a file beside the tests. UPDATE_SNAPSHOTS=1 rewrites the file first."""

    def compare(name, text):
        path = request.path.parent / name
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8")

    return compare


@pytest.fixture(scope="session")
def server_and_browser(tmp_path_factory):
    if not find_browser() and "CI" not in os.environ:
        pytest.skip("Chromium is not installed")
    with start_server(tmp_path_factory.mktemp("lab")) as server, open_browser() as browser:
        yield server, browser


@pytest.fixture
def lab(server_and_browser, request):
    """SCREENSHOTS=folder keeps a picture of how each test ends."""
    server, browser = server_and_browser
    page = browser.new_page(viewport={"width": 1180, "height": 1400})
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack or ""))
    yield Lab(server, page)
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{request.node.name}.png")
    page.evaluate("window.jupyterapp?.serviceManager.sessions.shutdownAll()")
    page.close()
    assert not [stack for stack in errors if "knok" in stack or "blob:" in stack]
