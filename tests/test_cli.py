import os
import subprocess
import sys
from pathlib import Path

import pytest
from test_onnx import classifier

from knok_lab.cli import main

SOURCE = """# Größe
def g(x: f32[2] = [1, 2]):
    größe = x * 3
    return größe
"""


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *options):
        path = tmp_path / "a model.py"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["run", str(path), *options])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "content",
    [SOURCE, SOURCE.replace("\n", "\r\n"), "\ufeff" + SOURCE, SOURCE.replace("    ", "\t")],
)
def test_files_as_people_save_them(run, content):
    status, out, _ = run(content)
    assert status == 0 and "matches reference" in out
    assert "result (größe)" in out and "3.000  6.000" in out


def test_a_module_with_the_decorator(run):
    module = "import knok_lab as kl\n@kl.graph\ndef g(x: kl.f32['B']):\n    return kl.relu(x)\n"
    status, out, _ = run(module + "if __name__ == '__main__':\n    1 / 0\n", "--dim", "B=3")
    assert status == 0 and out.startswith("g(x: f32[3]) → f32[3]")


def test_mistakes_are_short(run, tmp_path, capsys):
    status, _, err = run("def g(x: f32[2, 3]):\n    return x @ x\n")
    assert status == 1 and "a model.py line 2 |" in err and "Traceback" not in err
    assert run(b"\xff\xfe")[2].endswith("is not UTF-8 text\n  Save it as UTF-8.\n")
    assert "unknown target 'tpu'" in run(SOURCE, "--target", "tpu")[2]
    assert "cannot write" in run(SOURCE, "--html", str(tmp_path / "no/such.html"))[2]
    assert main(["run", str(tmp_path / "missing.py")]) == 1
    assert "No such file" in capsys.readouterr().err


def test_the_installed_command_prints_nothing_else(tmp_path):
    (tmp_path / "g.py").write_text(SOURCE, encoding="utf-8")
    command = [sys.executable, "-m", "knok_lab", "run", "g.py", "--html", "g.html"]
    narrow = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=narrow)
    assert (done.returncode, done.stderr) == (0, "") and (tmp_path / "g.html").exists()


def test_the_users_copy_of_the_tour_is_never_overwritten(tmp_path):
    assert main(["notebooks", str(tmp_path)]) == 0
    (tmp_path / "tour.ipynb").write_text("mine")
    assert main(["notebooks", str(tmp_path)]) == 0
    assert (tmp_path / "tour.ipynb").read_text() == "mine"
    assert len(list(tmp_path.glob("lesson-*"))) == 8 and not list(tmp_path.glob("solutions*"))
    assert main(["notebooks", str(tmp_path / "tour.ipynb")]) == 1


@pytest.mark.parametrize("suffix", [".onnx", ".mlir", ".rs"])
def test_each_kind_of_file_runs_and_gets_its_page(suffix, tmp_path, capsys):
    path, page = tmp_path / f"größe model{suffix}", tmp_path / "page.html"
    if suffix == ".onnx":
        path.write_bytes(classifier().SerializeToString())
    else:
        path.write_bytes(next(Path(__file__).with_name("fixtures").glob(f"*{suffix}")).read_bytes())
    assert main(["run", str(path), "--html", str(page)]) == 0
    assert ("not checked" if suffix == ".mlir" else "matches reference") in capsys.readouterr().out
    assert all(f'"{view}"' in page.read_text("utf-8") for view in ("text/assembly", "profile"))
    path.write_bytes(path.read_bytes()[:900])
    assert main(["run", str(path)]) == 1 and len(capsys.readouterr().err.splitlines()) < 6
