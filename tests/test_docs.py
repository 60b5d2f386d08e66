import os
import re
import runpy
import subprocess
import sysconfig
from pathlib import Path

import pytest
from traitlets.config import Config

from knok_lab.language.ops import OPS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_op_reference_is_current_and_complete():
    written = runpy.run_path(str(ROOT / "docs/write_ops.py"))["reference"]()
    assert (ROOT / "docs/ops.md").read_text(encoding="utf-8") == written
    assert [name for name in OPS if not re.search(rf"`{name}[(`]", written)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, notebook, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!http)([\w./-]+)[#)]", re.sub(r"`.*?`", "", text))
    assert [link for link in links if not (page.parent / link).exists()] == []
    monkeypatch.chdir(tmp_path)
    notebook.run("import knok_lab as kl")
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        notebook.run(example)


def test_the_hubs_settings_copy_the_lessons_and_then_start_the_server(tmp_path):
    page = (ROOT / "docs/install.md").read_text(encoding="utf-8")
    exec(re.search(r"```text\n(.*?)```", page, re.DOTALL)[1], {"c": (config := Config())})
    (server := tmp_path / "jupyterhub-singleuser").write_text('#!/bin/sh\necho "$@"')
    server.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), sysconfig.get_path("scripts"), os.defpath])
    command = [*config.Spawner.cmd, "--port=1"]
    assert subprocess.check_output(command, cwd=tmp_path, env={"PATH": path}) == b"--port=1\n"
    assert (tmp_path / config.Spawner.default_url.removeprefix("/lab/tree/")).is_file()
