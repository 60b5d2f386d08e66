"""A compiled graph with all that is needed to run it, and nothing of the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version

from knok_lab.hardware import gpus, processor
from knok_lab.ir.captured import Captured
from knok_lab.ir.errors import KnokError, TargetError
from knok_lab.ir.source import Span
from knok_lab.ir.types import TensorType
from knok_lab.machine_code import Code, Processor, system, to_code
from knok_lab.primitives.elementwise import range_error
from knok_lab.schedule.plan import Schedule

ENTRY = "main"  # the name outside artifacts, so that renaming a graph compiles nothing


@cache
def iree_version() -> str:
    """The runtime's major and minor version, within which modules stay loadable."""
    return ".".join(version("iree-base-runtime").split(".")[:2])


@dataclass(frozen=True)
class RangeCheck:
    subject: str
    low: int
    high: int
    path: tuple[Span, ...]

    def error(self) -> KnokError:
        return range_error(self.subject, self.low, self.high).at(self.path)


@dataclass(frozen=True, eq=False)
class Binary:
    """What the two kinds of compiled graph have in common."""

    name: str
    backend: str
    arch: str
    instruction_sets: frozenset[str]
    inputs: tuple[TensorType, ...]
    weights: tuple[Captured, ...]
    outputs: tuple[TensorType, ...]
    written: int  # how many of the last outputs are new values of arguments
    checks: Mapping[int, RangeCheck]
    seconds: float  # an estimate, for one CPU core

    @property
    def is_for_other_device(self) -> bool:
        """Whether it is Vulkan code that was fitted to another device than the one here."""
        gpu = gpus.find("vulkan") if self.backend == "vulkan-spirv" else None
        return gpu is not None and gpu.arch != self.arch

    def require_hardware(self, driver: str) -> None:
        """Code for other hardware would crash, or worse, give wrong numbers."""
        if obstacle := self._obstacle(driver):
            raise TargetError(f"cannot run {self.name} with the driver {driver} here", obstacle)

    def _obstacle(self, driver: str) -> str:
        if driver.startswith("local"):
            is_native = self.backend == "llvm-cpu"
            return processor.obstacle(self.arch, self.instruction_sets) if is_native else ""
        if (gpu := gpus.find(driver)) is None:
            return gpus.advice(driver)
        # PTX runs on any later GPU.
        fits = (
            int(self.arch[3:]) <= int(gpu.arch[3:]) if driver == "cuda" else self.arch == gpu.arch
        )
        built_for = "another Vulkan device" if driver == "vulkan" else self.arch
        return (
            "" if fits or not gpu.arch else f"The code is for {built_for}, and this is {gpu.name}."
        )


@dataclass(frozen=True, eq=False)
class IreeBinary(Binary):
    """A module for IREE's runtime. Its entry takes `inputs` and `weights`, leaving out empty ones.

    If there are `checks`, it gives the number of the first that failed after its `outputs`.
    """

    bytecode: bytes
    has_branches: bool


@dataclass(frozen=True, eq=False)
class NativeBinary(Binary):
    """A plan's steps, and the machine code of each of its kernels."""

    schedule: Schedule
    codes: tuple[Code, ...]
    processor: Processor
    system: str  # that its object files are for

    def for_this_system(self) -> NativeBinary:
        """With object files for this operating system and llvmlite. It needs nothing of IREE's."""
        if self.system == system() or processor.obstacle(self.arch, ()):
            return self
        codes = tuple(to_code(code.llvm_ir, self.processor) for code in self.codes)
        return replace(self, codes=codes, system=system())
