import re
import runpy
from pathlib import Path

import pytest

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
