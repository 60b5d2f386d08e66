"""Cuts a target's listing down to what is worth reading, and says where each line came from."""

import re
from collections.abc import Iterator

# A line's text, its location, and the name of its kernel without the graph's own name.
Line = tuple[str, str, str]

_KERNEL = re.compile(r"(?:dispatch|encoding)_\d+(?:_(?!param_\d)[a-zA-Z0-9]+)*|__builtin_\w+")
_FUNCTION = re.compile(
    r"^([\w$.]+):\n\.Lfunc_begin\d+:\n(.*?)^\.Lfunc_end", re.MULTILINE | re.DOTALL
)
_LOCATION = re.compile(r"\s*\.loc\s+(\d+) (\d+) (\d+)")
_BOOKKEEPING = re.compile(r"\s*(\.(loc|file|cfi_\w+|p2align)\b|\.Ltmp\d+:)")


def cpu_lines(listing: str) -> Iterator[Line]:
    """The kernels alone, without debugging directives and IREE's support library."""
    ours = re.findall(r'\.file\s+(\d+) (?:"[^"]*" )?"node"', listing)
    for name, body in _FUNCTION.findall(listing):
        if kernel := _KERNEL.search(name):
            yield f"{name}:", "", kernel[0]
            location = ""
            for line in body.splitlines():
                if mark := _LOCATION.match(line):
                    location = f'"node":{mark[2]}:{mark[3]}' if mark[1] in ours else ""
                elif not _BOOKKEEPING.match(line):
                    yield line, location if line.startswith("\t") else "", kernel[0]
            yield "", "", ""


def gpu_lines(listing: str) -> Iterator[Line]:
    """These keep no locations, so a line is known only by the kernel named last above it."""
    kernel = ""
    for line in listing.splitlines():
        kernel = found[0] if (found := _KERNEL.search(line)) else kernel
        yield line, "", kernel
