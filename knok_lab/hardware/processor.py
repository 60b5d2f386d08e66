"""The CPU's instruction sets and cores."""

import contextlib
import itertools
import os
import platform
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from knok_lab.ir.errors import OptionError

# Those that compiled kernels can use. LLVM also lists many that only an operating system would.
_USED = re.compile(
    r"s?sse[34].*|avx(2|512.+|vnni|ifma)?|amx(tile|int8|bf16)|fma4?|f16c|bmi2?|lzcnt|movbe|popcnt|gfni"
    r"|dotprod|fullfp16|sve2?|sme|i8mm|bf16"
)
# Linux's and NumPy's names, where they differ from LLVM's.
_LLVM_NAMES = {"pni": "sse3", "bmi1": "bmi", "abm": "lzcnt", "fma3": "fma"}
_LLVM_NAMES |= {"asimddp": "dotprod", "asimdhp": "fullfp16"}
_QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")  # in versions 2 and 1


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
def second_cache_bytes() -> int | None:
    """The size of a core's level 2 cache, where the system says it."""
    size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")  # as "512K"
    return 1024 * int(size.read_text().strip().removesuffix("K")) if size.exists() else None


def _quota(
    groups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int | None:
    """The cores' worth of time that Linux's control groups allow, as in a container."""
    folders = [groups, groups / "cpu"]
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            path = Path(line.split(":", 2)[2].lstrip("/"))
            folders += [root / part for root in folders[:2] for part in (path, *path.parents)]
    quotas = []
    for folder, names in itertools.product(set(folders), _QUOTA_FILES):
        with contextlib.suppress(OSError, ValueError):  # no such file, or the limit is "max"
            allowed, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if allowed > 0:
                quotas.append(max(1, allowed // period))
    return min(quotas, default=None)


def _users_cap() -> int | None:
    setting = os.environ.get("KNOK_LAB_THREADS", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise OptionError(f"KNOK_LAB_THREADS is {setting!r}", "Set it to a whole number from 1 up.")
    return int(setting) if setting else None


@cache
def cores() -> int:
    """The physical cores that this process may use, each of which gets one thread."""
    import psutil

    limits = psutil.cpu_count(logical=False), os.process_cpu_count(), _quota(), _users_cap()
    return min(filter(None, limits), default=1)
