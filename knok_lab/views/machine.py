"""The table of targets, and whether each runs here."""

from dataclasses import dataclass

from knok_lab.compiler.targets import KINDS, find_target
from knok_lab.hardware import processor
from knok_lab.views.markup import facts


@dataclass(frozen=True)
class Availability:
    name: str
    backend: str
    can_run: bool
    device: str
    reason: str  # why it cannot run, and what to install

    @property
    def row(self) -> tuple[str, str, str]:
        return self.name, "runs" if self.can_run else "compiles only", self.reason or self.device


class Targets(list[Availability]):
    def __repr__(self) -> str:
        return "\n".join("{:7} {:14} {}".format(*item.row) for item in self)

    def _repr_html_(self) -> str:
        return str(facts(item.row for item in self))


def targets() -> Targets:
    """Each target, whether it can run here, and if not, why."""
    found = Targets()
    for name in (*KINDS, "gpu"):
        target = find_target(name)
        device = f"this {processor.family()} CPU" if target.is_host else target.device
        device = f"{target.name}: {device}" if name == "gpu" else f"{device} {target.note}".strip()
        reason = "No GPU was found." if name == "gpu" and target.obstacle else target.obstacle
        found.append(Availability(name, target.kind.backend, not reason, device, reason))
    return found
