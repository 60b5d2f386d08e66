"""The stages of a module on its way through IREE."""

from dataclasses import dataclass

from knok_lab.ir.errors import unknown_choice

DISPATCHED = "dispatch-creation"  # after it, kernels are numbered
CONFIGURED = "executable-configurations"  # after it, kernels are checked and retiled
GENERATED = "executable-targets"  # after it, kernels are in the target's own dialect

STAGES = (
    *("input", "abi", "preprocessing", "global-optimization", DISPATCHED, "flow", "stream"),
    *("executable-sources", CONFIGURED, GENERATED, "hal", "vm"),
)


def position(stage: str) -> int:
    """Where `stage` comes. `end`, IREE's bytecode, is after them all."""
    return len(STAGES) if stage == "end" else STAGES.index(stage)


def require_stage(stage: str) -> None:
    if stage not in STAGES:
        raise unknown_choice("stage", stage, STAGES)


@dataclass(frozen=True)
class StageText:
    """MLIR from which compiling goes on."""

    stage: str
    text: str

    @property
    def chooses_tiles(self) -> bool:
        """Whether its author has set tile sizes, which must then be left alone."""
        return position(self.stage) < position(CONFIGURED) and "lowering_config" in self.text
