"""Makes artifacts from programs, and builds a variant again from its MLIR."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from knok_lab.artifacts.artifact import Artifact, Variant
from knok_lab.compiler.binary import IreeBinary, iree_version
from knok_lab.compiler.client import Compiler
from knok_lab.compiler.program import Program
from knok_lab.compiler.targets import Target, find_target
from knok_lab.compiler.tuning import PORTABLE_FLAGS
from knok_lab.hardware import processor
from knok_lab.ir.errors import ArtifactError, OptionError
from knok_lab.ir.nodes import Layout
from knok_lab.ir.options import Options
from knok_lab.ir.stages import StageText
from knok_lab.language.signature import Signature
from knok_lab.process import WorkerFailure


def choose_drivers(requests: Sequence[str | tuple[str, str]]) -> dict[str, Target]:
    chosen: dict[str, Target] = {}
    for request in requests:
        name, driver = request if isinstance(request, tuple) else (request, "")
        target = find_target(name)
        driver = driver or target.kind.drivers[0]
        if driver not in target.kind.drivers:
            raise OptionError(
                f"the backend {target.kind.backend} cannot use the driver {driver!r}",
                f"It runs on {' or '.join(target.kind.drivers)}.",
            )
        if driver in chosen:
            raise OptionError(
                f"{chosen[driver].name} and {target.name} would both be for the driver {driver}",
                "An engine picks a variant by its driver, so each needs its own.",
            )
        chosen[driver] = target
    return chosen


def build_artifact(
    signature: Signature, layout: Layout, programs: Mapping[str, Program]
) -> Artifact:
    variants = (
        Variant(p.target.name, driver, p.flags, iree_version(), p.source("input"), p.binary)
        for driver, p in programs.items()
    )
    return Artifact(signature, layout, tuple(variants))


def rebuild(variant: Variant) -> Variant:
    """The variant as this machine's IREE compiles it.

    A file's flags could name programs to run or files to write, so only ours are passed on.
    """
    target = find_target(variant.target)
    flags = (*target.flags, *(flag for flag in variant.compile_flags if flag in PORTABLE_FLAGS))
    options = Options(target.kind.backend, retiles=False)
    try:
        source = StageText("input", variant.mlir)
        bytecode, report = Compiler(flags).ask("compile_module", source, details=[options])
    except WorkerFailure as failure:
        raise ArtifactError(
            f"{variant.binary.name} was built with IREE {variant.iree_version} for another setup, "
            "and could not be built again here",
            failure.log.strip().partition("\n")[0][:300],
        ) from None
    sets = processor.instruction_sets(report.features)
    assert isinstance(variant.binary, IreeBinary)
    binary = replace(variant.binary, bytecode=bytecode, arch=target.arch, instruction_sets=sets)
    return replace(variant, compile_flags=flags, iree_version=iree_version(), binary=binary)
