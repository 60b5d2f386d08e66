"""Tensor graphs in Jupyter, drawn, lowered to MLIR, compiled with IREE, run, checked and timed.

The public names are in `api.py`. They load on first use, so that worker processes start quickly.
"""

import importlib
from typing import Any

__version__ = "0.1.0"


def _public() -> dict[str, Any]:
    public: dict[str, Any] = importlib.import_module("knok_lab.api").PUBLIC
    globals().update(public, __all__=sorted(public))
    return public


def __getattr__(name: str) -> Any:
    if name == "__all__" or not name.startswith("_"):
        _public()
    if name not in globals():
        raise AttributeError(f"module 'knok_lab' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return list(_public())


def load_ipython_extension(shell: Any) -> None:
    # The workers load in their own processes while this one imports the rest.
    importlib.import_module("knok_lab.workers").start_workers()
    importlib.import_module("knok_lab.magics").register(shell)
