"""The public ops, in families."""

from knok_lab.language.ops import (
    control,
    creation,
    einsum,
    elementwise,
    images,
    indexing,
    linalg,
    networks,
    reductions,
    shapes,
)
from knok_lab.language.tensor import OPS

__all__ = ["ALIASES", "FAMILIES", "OPS"]

FAMILIES = (
    elementwise,
    reductions,
    shapes,
    indexing,
    linalg,
    einsum,
    creation,
    networks,
    images,
    control,
)

# Other names for the same op, from NumPy and from knok.
ALIASES = {
    "absolute": "abs",
    "array": "asarray",
    "bitwise_not": "invert",
    "broadcast": "broadcast_to",
    "concat": "concatenate",
    "mod": "remainder",
    "permute": "transpose",
    "permute_dims": "transpose",
    "pow": "power",
    "ravel": "flatten",
    "true_divide": "divide",
    "unsqueeze": "expand_dims",
}
OPS.update({alias: OPS[name] for alias, name in ALIASES.items()})
