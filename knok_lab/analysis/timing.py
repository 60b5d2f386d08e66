"""Times a graph beside its NumPy reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import Samples, format_seconds

_WIDE_SPREAD = 0.3  # of the median


@dataclass(frozen=True, repr=False)
class Timing:
    """All times are in seconds, for NumPy arrays in and NumPy arrays out."""

    target: str
    compiled: Samples
    evaluated: Samples | None = None  # by the reference, which is often slower than NumPy by hand
    device: str = ""  # the GPU, if it ran on one
    phases: Mapping[str, Samples] = field(default_factory=dict)  # upload, kernels, download

    @property
    def median(self) -> float:
        return self.compiled.median

    @property
    def spread(self) -> float:
        """The width of the middle half of the runs."""
        low, high = self.compiled.quartiles
        return high - low

    @property
    def is_unsteady(self) -> bool:
        return self.spread > _WIDE_SPREAD * self.median

    @property
    def warning(self) -> str:
        if not self.is_unsteady:
            return ""
        low, high = map(format_seconds, self.compiled.quartiles)
        return (
            f"The timing is unsteady: half of the runs lie outside {low} to {high}. "
            "Other programs may be using the machine."
        )

    @property
    def runs(self) -> int:
        return len(self.compiled.seconds)

    @property
    def reference(self) -> float | None:
        """The reference's median."""
        return self.evaluated.median if self.evaluated else None

    @property
    def comparison(self) -> str:
        if self.reference is None:
            return ""
        ratio = self.reference / self.median
        word = "faster" if ratio >= 1 else "slower"
        return f"{max(ratio, 1 / ratio):.1f}× {word} than the reference, which runs op by op"

    @property
    def rows(self) -> list[tuple[str, str]]:
        rows = ([("device", self.device)] if self.device else []) + [("run", repr(self.compiled))]
        rows += [(name, repr(samples)) for name, samples in self.phases.items()]
        return rows + ([("reference", repr(self.evaluated))] if self.evaluated is not None else [])

    def __repr__(self) -> str:
        lines = [f"{name:9} {text}" for name, text in self.rows]
        return "\n".join(filter(None, [*lines, self.comparison, self.warning]))


def time_compiled(
    instance: Instance, arguments: Sequence[Array], budget: float, first: float | None = None
) -> Timing:
    instance.require_memory("running")
    phases = instance.load().time(arguments, budget, first)
    return Timing(instance.target.name, phases.pop("run"), None, instance.target.device, phases)
