"""The targets. Adding one is a row in `KINDS` and the function that configures it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from knok_lab.hardware import gpus, processor
from knok_lab.hardware.vulkan import Abilities
from knok_lab.ir.errors import OptionError, TargetError, unknown_choice
from knok_lab.ir.nodes import Function
from knok_lab.ir.types import DType, bf16, boolean, f16, f64, i8, i16, i64, u8, u16, u64
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.primitives.terms import summed_terms

LOCAL_DRIVERS = ("local-task", "local-sync")

_CPU_NAMES = {"avx2": "x86-64-v3", "avx512": "x86-64-v4", "arm": "neoverse-n1"}
_ARM_CPUS = ("neoverse", "cortex", "apple", "ampere", "a64fx", "grace")
_LONGEST_LAVAPIPE_LOOP = 20_000  # it ends a kernel's loops after 65,535 turns, nested ones included
_F64_FUNCTION = re.compile(  # in imported MLIR
    r"= (math\.(?!absf|sqrt|rsqrt|floor|ceil|round|trunc|copysign|fma|is)\w+|arith\.remf) .*: f64\b"
)
_PTX_LEVELS = (60, 70, 75, 80, 86, 87, 89, 120, 121)  # those that IREE can generate


@dataclass(frozen=True)
class Target:
    kind: Kind
    name: str
    flags: tuple[str, ...] = ()
    arch: str = ""
    lacks: tuple[DType, ...] = ()
    lacks_in_f64: tuple[str, ...] = ()  # primitives
    longest_loop: float = math.inf  # within one kernel
    obstacle: str = ""  # why it cannot run here, whatever the code
    device: str = ""  # the GPU that runs it
    note: str = ""

    @property
    def is_host(self) -> bool:
        return self.kind.drivers == LOCAL_DRIVERS

    def require_support(self, function: Function) -> None:
        if self.lacks_in_f64 and (found := _F64_FUNCTION.search(function.mlir)):
            raise TargetError(
                f"{self.name} cannot compute {found[1]} to the precision of f64",
                "Use f32, or another target.",
            )
        for node in function.walk():
            if node.op in self.lacks_in_f64 and node.type.dtype is f64:
                raise TargetError(
                    f"{self.name} cannot compute {node.op} to the precision of f64",
                    "Use f32, or another target.",
                    node.origin.path,
                )
            steps = node.operands[2].type.size if node.op == "scatter" else summed_terms(node)
            if steps > self.longest_loop:
                raise TargetError(
                    f"{node.origin.op} takes {steps:,} steps in a row, too many for {self.device}",
                    f"It cuts loops short. The limit is {self.longest_loop:,}; use --target cpu.",
                    node.origin.path,
                )
            for value in (*node.operands, *node.results):
                if value.type.dtype in self.lacks:
                    raise TargetError(
                        f"{node.origin.op} needs {value.type.dtype}, which {self.name} lacks",
                        "Use another element type, or --target cpu.",
                        node.origin.path,
                    )


@dataclass(frozen=True)
class Kind:
    backend: str
    drivers: tuple[str, ...]  # the first is the default
    code_suffix: str  # of the files in which IREE dumps the kernels' code
    configure: Callable[[Target, str], Target]  # given the architecture that the user named


def _cpu(target: Target, arch: str) -> Target:
    arch = _CPU_NAMES.get(arch, arch) or "host"
    family = (
        processor.family()
        if arch == "host"
        else "aarch64"
        if arch.startswith(_ARM_CPUS)
        else "x86_64"
    )
    flags = [f"--iree-llvmcpu-target-cpu={arch}"]
    if arch != "host":
        flags.append(f"--iree-llvmcpu-target-triple={family}-unknown-linux-gnu")
    obstacle = processor.obstacle(family, ())
    return replace(target, flags=(*target.flags, *flags), arch=family, obstacle=obstacle)


def _without_arch(*lacks: DType, flags: tuple[str, ...] = ()) -> Callable[[Target, str], Target]:
    def configure(target: Target, arch: str) -> Target:
        if arch:
            kind = target.name.partition(":")[0]
            raise OptionError(f"{kind} has no architectures", f"Write --target {kind}.")
        return replace(target, flags=target.flags + flags, lacks=lacks)

    return configure


def _vulkan(target: Target, arch: str) -> Target:
    # These need a multiply-add that rounds once, which Vulkan does not promise.
    target = replace(target, lacks_in_f64=(*TRANSCENDENTALS, "remainder", "floor_divide"))
    if arch:  # a description that is not the device's own gives wrong sums
        flags = (*target.flags, f"--iree-vulkan-target={arch}")
        obstacle = "Code for a named architecture is only for reading. Use --target vulkan to run."
        return replace(target, flags=flags, arch=arch, obstacle=obstacle)
    gpu = gpus.find("vulkan")
    can = gpu.abilities if gpu and gpu.abilities else Abilities()
    arch = can.description
    code = f'<"vulkan-spirv", "vulkan-spirv-fb", {{iree_codegen.target_info = {arch}}}>'
    flag = f'--iree-hal-target-device=#hal.device.target<"vulkan", [#hal.executable.target{code}]>'
    needs = {
        f64: {"fp64"},
        **dict.fromkeys((i64, u64), frozenset({"int64"})),
        f16: {"fp16", "int16", "b16"},
        **dict.fromkeys((bf16, i16, u16), frozenset({"int16", "b16"})),
        **dict.fromkeys((boolean, i8, u8), frozenset({"int8", "b8"})),
    }
    longest = _LONGEST_LAVAPIPE_LOOP if gpu and gpu.name == "llvmpipe" else math.inf
    lacks = tuple(dtype for dtype, needed in needs.items() if needed - {*can.compute, *can.storage})
    return replace(target, flags=(flag,), arch=arch, lacks=lacks, longest_loop=longest)


def _cuda(target: Target, arch: str) -> Target:
    gpu = gpus.find("cuda")
    wanted = arch or (gpu.arch if gpu else "sm_80")
    found = re.fullmatch(r"sm_(\d+)", wanted)
    level = max((n for n in _PTX_LEVELS if found and n <= int(found[1])), default=None)
    if level is None:
        raise OptionError(f"unknown architecture {wanted!r}", "Write cuda:sm_80, or sm_60 and up.")
    arch = f"sm_{level}"
    note = f"IREE cannot generate {wanted}, so this is {arch} PTX, which the driver translates."
    flags = (*target.flags, f"--iree-cuda-target={arch}")
    return replace(target, flags=flags, arch=arch, note=note * (arch != wanted))


def _hip(target: Target, arch: str) -> Target:
    gpu = gpus.find("hip")
    arch = arch or (gpu and gpu.arch) or "gfx942"
    return replace(target, flags=(*target.flags, f"--iree-rocm-target={arch}"), arch=arch)


KINDS = {
    "cpu": Kind("llvm-cpu", LOCAL_DRIVERS, ".s", _cpu),
    "vmvx": Kind("vmvx", LOCAL_DRIVERS, "", _without_arch(f16, bf16, f64)),
    "vulkan": Kind("vulkan-spirv", ("vulkan",), ".spirv.mlir", _vulkan),
    "cuda": Kind("cuda", ("cuda",), ".ptx", _cuda),
    "hip": Kind("rocm", ("hip",), ".rocmasm", _hip),
    "metal": Kind(
        "metal-spirv",
        ("metal",),
        ".metal",
        _without_arch(f64, flags=("--iree-metal-compile-to-metallib=false",)),
    ),
}
_BY_BACKEND = {kind.backend: name for name, kind in KINDS.items()}


def _best_gpu() -> str:
    """Native drivers first, and a software device only if there is nothing else."""
    found = {name: gpus.find(name) for name in ("cuda", "hip", "metal", "vulkan")}
    return next((name for name, gpu in found.items() if gpu and not gpu.is_software), "vulkan")


@cache
def find_target(name: str) -> Target:
    word, _, arch = str(name).partition(":")
    word = _best_gpu() if name == "gpu" else _BY_BACKEND.get(word, word)
    if word not in KINDS:
        raise unknown_choice("target", name, [*KINDS, "gpu"])
    if not re.fullmatch(r"[\w.+-]*", arch):
        raise OptionError(f"{arch!r} is not an architecture", "Write cpu:avx2 or cuda:sm_80.")
    kind = KINDS[word]
    target = Target(
        kind, f"{word}:{arch}" if arch else word, (f"--iree-hal-target-backends={kind.backend}",)
    )
    if not target.is_host:
        gpu = gpus.find(kind.drivers[0])
        target = (
            replace(target, device=gpu.label)
            if gpu
            else replace(target, obstacle=gpus.advice(kind.drivers[0]))
        )
    return kind.configure(target, arch)
