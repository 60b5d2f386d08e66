"""The CPU's instruction sets."""

import os
import platform
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

# Those that compiled kernels can use. LLVM also lists many that only an operating system would.
_USED = re.compile(
    r"s?sse[34].*|avx(2|512.+|vnni|ifma)?|amx(tile|int8|bf16)|fma4?|f16c|bmi2?|lzcnt|movbe|popcnt|gfni"
    r"|dotprod|fullfp16|sve2?|sme|i8mm|bf16"
)
# Linux's and NumPy's names, where they differ from LLVM's.
_LLVM_NAMES = {"pni": "sse3", "bmi1": "bmi", "abm": "lzcnt", "fma3": "fma"}
_LLVM_NAMES |= {"asimddp": "dotprod", "asimdhp": "fullfp16"}


def instruction_sets(names: Iterable[str]) -> frozenset[str]:
    plain = (re.sub(r"[^a-z0-9]", "", name.lower()) for name in names)
    return frozenset(filter(_USED.fullmatch, (_LLVM_NAMES.get(name, name) for name in plain)))


@cache
def description() -> str:
    """Tells apart machines that share a cache folder but cannot run each other's code."""
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    facts = [platform.system(), platform.machine(), *(k for k, has in features.items() if has)]
    if (cpuinfo := Path("/proc/cpuinfo")).exists():  # more complete than NumPy's list
        first = cpuinfo.read_text().partition("\n\n")[0].splitlines()
        facts += [line for line in first if line.startswith(("model", "flags", "Features"))]
    return " ".join(facts)


def family() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def obstacle(needed_family: str, needed_sets: Iterable[str]) -> str:
    """Why this CPU cannot run code that was built for those, or nothing if it can."""
    if needed_family != family():
        return f"The code is for {needed_family}, and this CPU is {family()}."
    missing = sorted(set(needed_sets) - instruction_sets(description().split()))
    return f"The code uses {', '.join(missing)}, which this CPU lacks." if missing else ""


@cache
def cores() -> int:
    """The physical cores that this process may use, each of which gets one of IREE's threads."""
    import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return min(filter(None, (psutil.cpu_count(logical=False), allowed)), default=1)
