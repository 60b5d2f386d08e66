"""Runs the shipped notebooks, and stores their outputs so that they show with no kernel."""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
WIDGET = "application/vnd.jupyter.widget-view+json"


def refresh(path):
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, store_widget_state=False, record_timing=False).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":  # a widget would only say that its kernel is gone
            cell.outputs = [own for own in cell.outputs if WIDGET not in own.get("data", {})]
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ["KNOK_LAB_CACHE"] = tempfile.mkdtemp()
    for path in map(Path, sys.argv[1:] or sorted(NOTEBOOKS.glob("*.ipynb"))):
        refresh(path)
