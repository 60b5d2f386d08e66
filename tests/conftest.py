import os

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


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
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.reset()
    shell.run_line_magic("load_ext", "knok_lab")
    shell.run_line_magic("config", "KnokMagics.target = 'cpu'")
    shell.run_cell("import numpy as np")
    return Notebook(shell)
