"""The options of `%%knok_graph`. `knok-lab run` shares most of them."""

import argparse
import contextlib
import json
import keyword
import shlex
from typing import Any, NoReturn

from knok_lab.compiler.targets import find_target
from knok_lab.ir.errors import OptionError, nearest, unknown_choice
from knok_lab.ir.source import Source, Span
from knok_lab.views.card import VIEWS


def _size(text: str) -> tuple[str, Any]:
    """A list is for an imported model's input whose value decides a shape."""
    name, _, size = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if name:
            return name, json.loads(size)
    raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE, as in B=32")


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-t", "--target", metavar="T", help="where to run the graph")
    add("--dim", action="append", default=[], type=_size, metavar="B=32", help="a named size")
    add("--entry", metavar="NAME", help="show this graph instead of the last")
    add("--no-run", action="store_true", help="draw and compile only")
    add("--flag", action="append", default=[], help="an extra IREE flag, as --flag=--name=value")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(message.removeprefix("argument "), _usage())


PARSER = _Parser(add_help=False, allow_abbrev=False)
add_shared_options(PARSER)
PARSER.add_argument("-o", dest="output", metavar="NAME", help="store the result in this variable")
PARSER.add_argument(
    "--show", default=VIEWS[0], type=str.lower, metavar="VIEW", help="the first view"
)
PARSER.add_argument("-q", "--quiet", action="store_true", help="type-check, and show nothing")

_NAMES = ("--target", "-o", "--dim", "--entry", "--show", "--no-run", "--quiet", "--flag=")


def _usage() -> str:
    return f"The options are {', '.join(_NAMES)}."


def locate(line: str, word: str = "") -> list[Span]:
    """The place of `word` on the cell's first line, or of the whole line."""
    text = line.rstrip().encode()
    start = text.rfind(word.encode()) if word else -1
    start, stop = (start, start + len(word.encode())) if start >= 0 else (0, len(text))
    return [Span(Source("cell", (text.decode(),)), 1, start, 1, stop)]


def parse_options(line: str, default_target: str) -> argparse.Namespace:
    """`line` starts with the magic's name."""
    word = ""
    try:
        words = shlex.split(line)[1:]
        comment = next((i for i, word in enumerate(words) if word.startswith("#")), None)
        options, unknown = PARSER.parse_known_args(words[:comment])
        if unknown:
            word = unknown[0]
            raise OptionError(
                f"unknown option {word}", f"{nearest(word, _NAMES)} {_usage()}".strip()
            )
        find_target(word := options.target or default_target)
        if (word := options.show) not in VIEWS:
            raise unknown_choice("view", word, VIEWS)
        word = options.output
        if word is not None and (not word.isidentifier() or keyword.iskeyword(word)):
            raise OptionError(f"{word!r} is not a variable name", "Write -o result.")
        if word and options.no_run:
            word = "--no-run"
            raise OptionError("-o needs a run to take its result from", "Drop -o or --no-run.")
    except OptionError as error:
        raise error.at(locate(line, word)) from None
    except ValueError as error:  # from shlex
        raise OptionError(f"cannot read the options: {error}", _usage(), locate(line)) from None
    return options
