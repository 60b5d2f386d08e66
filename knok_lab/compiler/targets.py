"""The targets that a graph can be compiled for."""

import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from knok_lab.ir.errors import TargetError, unknown_choice
from knok_lab.ir.nodes import Function
from knok_lab.ir.types import DType, bf16, f16, f64


@dataclass(frozen=True)
class Target:
    name: str
    backend: str
    flags: tuple[str, ...]
    lacks: tuple[DType, ...] = ()

    def require_support(self, function: Function) -> None:
        for node in function.walk():
            for value in (*node.operands, *node.results):
                if value.type.dtype in self.lacks:
                    raise TargetError(
                        f"the target {self.name} has no {value.type.dtype}",
                        "Use another element type, or --target cpu.",
                        node.origin.path,
                    )


def _local(backend: str) -> tuple[str, ...]:
    return "--iree-hal-target-device=local", f"--iree-hal-local-target-device-backends={backend}"


TARGETS = {
    "cpu": Target("cpu", "llvm-cpu", (*_local("llvm-cpu"), "--iree-llvmcpu-target-cpu=host")),
    "vmvx": Target("vmvx", "vmvx", _local("vmvx"), lacks=(f16, bf16, f64)),
}
_BY_ANY_NAME = TARGETS | {target.backend: target for target in TARGETS.values()}


def find_target(name: str) -> Target:
    if name not in _BY_ANY_NAME:
        raise unknown_choice("target", name, TARGETS)
    return _BY_ANY_NAME[name]


@cache
def host_cpu() -> str:
    """Tells apart machines that share a cache folder but cannot run each other's code."""
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    facts = [platform.system(), platform.machine(), *(k for k, has in features.items() if has)]
    if (cpuinfo := Path("/proc/cpuinfo")).exists():  # more complete than NumPy's list
        first = cpuinfo.read_text().partition("\n\n")[0].splitlines()
        facts += [line for line in first if line.startswith(("model", "flags", "Features"))]
    return " ".join(facts)
