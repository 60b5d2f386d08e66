"""What Tab and Shift-Tab know inside a `%%knok_graph` cell."""

import builtins
import inspect
import keyword
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from knok_lab.compiler.targets import KINDS
from knok_lab.frontends.cell import BUILTINS
from knok_lab.frontends.options import PARSER
from knok_lab.ir.types import DType
from knok_lab.language import inputs
from knok_lab.language.tensor import METHODS, OPS
from knok_lab.language.vocabulary import plain_signature
from knok_lab.views.card import VIEWS

_OPTIONS = {name: action for action in PARSER._actions for name in action.option_strings}
_TARGETS = (*KINDS, "gpu")
_VALUES = {"-t": _TARGETS, "--target": _TARGETS, "--show": VIEWS}
_NAME = re.compile(r"(?:(?P<owner>[\w.]*\w|[])])\.)?(?P<word>\w*)\Z")
_PROPERTIES = ("shape", "dtype", "ndim", "size", "T", "mT", "at")


def _visible(owner: str | None, variables: Mapping[str, Any]) -> Mapping[str, Any]:
    """Our names after `owner` and a dot, or with no dot. An unknown owner is taken for a tensor."""
    if owner is None:
        return {name: meaning for name, meaning in BUILTINS.items() if name not in variables}
    root = owner.partition(".")[0]
    if root in variables and not isinstance(variables[root], np.ndarray):
        return {}
    if owner == "inputs":
        return {name: getattr(inputs, name) for name in inputs.__all__}
    return dict.fromkeys(_PROPERTIES) | {
        name: OPS[name] for name in (*METHODS, "reshape", "transpose")
    }


def _open_call(before: str) -> str:
    """The text up to the bracket of the innermost call that is still open."""
    depth = 0
    for place in reversed(range(len(before))):
        depth += (before[place] == ")") - (before[place] == "(")
        if depth < 0:
            return before[:place]
    return ""


def _last_name(before: str, variables: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """The word that the text ends in, and the names that could stand there."""
    found = _NAME.search(before.rpartition("\n")[2])
    assert found is not None
    return found["word"], _visible(found["owner"], variables)


def completions(before: str, variables: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The start of a word at the end of the cell's text so far, and the ways to finish it."""
    choices: Iterable[str]
    if "\n" not in before:
        *_, previous, word = ["", *re.split(r"[\s=]+", before)]
        choices = _VALUES.get(previous, _OPTIONS if previous else ())
    else:
        word, choices = _last_name(before, variables)
        if not before.endswith(f".{word}"):
            name, names = _last_name(_open_call(before), variables)
            callee = names.get(name)
            known = (
                inspect.signature(callee).parameters.values() if inspect.isfunction(callee) else ()
            )
            arguments = (
                f"{parameter.name}="
                for parameter in known
                if parameter.default is not parameter.empty
            )
            written = re.findall(r"\b[^\W\d]\w*", before.partition("\n")[2].removesuffix(word))
            others = [*written, *variables, *dir(builtins), *keyword.kwlist]
            choices = [*arguments, *choices, *(name for name in others if name[0] != "_")]
    return word, [choice for choice in dict.fromkeys(choices) if choice.startswith(word)]


def _option_help(before: str) -> str:
    words = reversed(re.split(r"[\s=]", before))
    if (action := next(filter(None, map(_OPTIONS.get, words)), None)) is None:
        return ""
    usage = f"{', '.join(action.option_strings)} {action.metavar or ''}".strip()
    values = ", ".join(_VALUES.get(action.option_strings[-1], ()))
    return f"{usage}\n\n{action.help}" + (f": {values}" if values else "")


def help_text(cell: str, cursor: int, variables: Mapping[str, Any]) -> str:
    """For the option or the op at the cursor, or else for the call around it."""
    if "\n" not in cell[:cursor]:
        return _option_help(cell[:cursor] + re.split(r"[\s=]", cell[cursor:])[0])
    before = cell[:cursor] + re.split(r"\W", cell[cursor:])[0]
    for text in (before, _open_call(before)):
        name, names = _last_name(text, variables)
        if inspect.isfunction(meaning := names.get(name)):
            return f"{name}{plain_signature(meaning)}\n\n{inspect.getdoc(meaning)}"
        if isinstance(meaning, DType):
            return f"{name}[rows, columns, ...]\n\nThe type of a tensor of {meaning.numpy_name}."
    return ""


def _is_ours(before: str) -> bool:
    """`%%knok_mlir` has the same options, but not the ops."""
    return before.startswith("%%knok_graph" if "\n" in before else ("%%knok_graph", "%%knok_mlir"))


def assist(kernel: Any, variables: Mapping[str, Any]) -> None:
    """Answers before the kernel does. IPython's help hooks are not given the cell."""
    do_complete, do_inspect = (
        getattr(type(kernel), name) for name in ("do_complete", "do_inspect")
    )

    async def complete(code: str, cursor_pos: int) -> Any:
        is_ours = _is_ours(code[:cursor_pos])
        word, matches = completions(code[:cursor_pos], variables) if is_ours else ("", [])
        if not matches:
            return await _awaited(do_complete(kernel, code, cursor_pos))
        place = {"cursor_start": cursor_pos - len(word), "cursor_end": cursor_pos}
        return {"status": "ok", "matches": matches, "metadata": {}, **place}

    async def explain(code: str, cursor_pos: int, *options: Any) -> Any:
        if _is_ours(code[:cursor_pos]) and (text := help_text(code, cursor_pos, variables)):
            return {"status": "ok", "found": True, "data": {"text/plain": text}, "metadata": {}}
        return await _awaited(do_inspect(kernel, code, cursor_pos, *options))

    kernel.do_complete, kernel.do_inspect = complete, explain


async def _awaited(reply: Any) -> Any:
    return await reply if inspect.isawaitable(reply) else reply
