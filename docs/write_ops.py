"""Writes ops.md from the ops' signatures and docstrings: python docs/write_ops.py"""

from pathlib import Path

from knok_lab.language.ops import ALIASES, FAMILIES, OPS
from knok_lab.language.vocabulary import plain_signature

_HEAD = """# Ops

<!-- Written by write_ops.py from the code. -->

Each op is a builtin in a cell, and `kl.NAME` elsewhere. Where NumPy has the same name, its
function works on tensors too. Given only NumPy arrays, an op gives an array at once.
"""
_TITLES = {"linalg": "Linear algebra"}


def _row(name):
    call = f"`{name}{plain_signature(OPS[name])}`"
    others = ", ".join(f"`{alias}`" for alias, own in ALIASES.items() if own == name)
    meaning = " ".join(OPS[name].__doc__.split()) + (f" Also {others}." if others else "")
    return "| {} | {} |".format(call, meaning.replace("|", r"\|"))


def reference():
    lines = [_HEAD]
    for family in FAMILIES:
        title = family.__name__.rpartition(".")[2]
        names = sorted(
            n for n in OPS.keys() - ALIASES.keys() if OPS[n].__module__ == family.__name__
        )
        lines += [f"## {_TITLES.get(title, title.capitalize())}", "", family.__doc__.strip(), ""]
        lines += ["| Op | Gives |", "| --- | --- |", *map(_row, names), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("ops.md").write_text(reference(), encoding="utf-8")
