"""Times a graph beside its NumPy reference."""

from dataclasses import dataclass

from knok_lab.runtime.timing import Samples


@dataclass(frozen=True, repr=False)
class Timing:
    """All times are in seconds, for NumPy arrays in and NumPy arrays out."""

    target: str
    compiled: Samples
    numpy: Samples | None

    @property
    def median(self) -> float:
        return self.compiled.median

    @property
    def spread(self) -> float:
        """The width of the middle half of the runs."""
        low, high = self.compiled.quartiles
        return high - low

    @property
    def runs(self) -> int:
        return len(self.compiled.seconds)

    @property
    def reference(self) -> float | None:
        """The reference's median."""
        return self.numpy.median if self.numpy else None

    @property
    def comparison(self) -> str:
        if self.reference is None:
            return ""
        ratio = self.reference / self.median
        return f"{max(ratio, 1 / ratio):.1f}× {'faster' if ratio >= 1 else 'slower'} than NumPy"

    def __repr__(self) -> str:
        return f"{self.target:6} {self.compiled}\nNumPy  {self.numpy}\n{self.comparison}"
