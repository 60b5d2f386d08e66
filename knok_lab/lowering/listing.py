"""Cuts LLVM's assembly listing down to what is worth reading."""

import re

_FUNCTION = re.compile(
    r"^([\w$.]+):\n\.Lfunc_begin\d+:\n(.*?)^\.Lfunc_end", re.MULTILINE | re.DOTALL
)
_BOOKKEEPING = re.compile(r"\s*(\.(loc|file|cfi_\w+|p2align)\b|\.Ltmp\d+:)")


def kernel_assembly(listing: str) -> str:
    """The kernels alone, without debugging directives and IREE's support library."""
    kernels = ((name, body) for name, body in _FUNCTION.findall(listing) if "dispatch" in name)
    return "\n".join(
        f"{name}:\n"
        + "".join(line for line in body.splitlines(True) if not _BOOKKEEPING.match(line))
        for name, body in kernels
    )
