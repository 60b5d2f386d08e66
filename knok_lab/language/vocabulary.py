"""The names that a graph's code can use: a cell's builtins, and most of `knok_lab`."""

import builtins
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from knok_lab.ir.errors import SourceError
from knok_lab.ir.types import DTYPES, MODES, RANKED_SPELLINGS
from knok_lab.language import inputs
from knok_lab.language.ops import OPS
from knok_lab.language.tensor import Tensor

_SHARED_WITH_PYTHON = ("sum", "min", "max", "abs", "any", "all", "pow", "round")


def _either(name: str) -> Callable[..., Any]:
    """The op on tensors and NumPy arrays, and Python's own function on anything else."""
    op, python = OPS[name], getattr(builtins, name)

    @functools.wraps(op)
    def either(*args: Any, **kwargs: Any) -> Any:
        operands = args if name in ("min", "max", "pow") else args[:1]
        is_op = any(isinstance(x, Tensor | np.ndarray) for x in operands) or not args
        if not is_op and not kwargs.keys() & {"axis", "keepdims"}:
            return python(*args, **kwargs)
        if name in ("min", "max") and len(args) > 1:
            raise SourceError(
                f"{name} of a tensor and a second argument is ambiguous",
                f"Write {name}(x, axis=0) to reduce an axis, or {name}imum(x, 0) to compare.",
            )
        return op(*args, **kwargs)

    return either


VOCABULARY: dict[str, Any] = {
    **DTYPES,
    **RANKED_SPELLINGS,
    **MODES,
    **OPS,
    **{name: _either(name) for name in _SHARED_WITH_PYTHON},
    "inputs": inputs,
    "inf": math.inf,
    "nan": math.nan,
    "pi": math.pi,
    "newaxis": None,
}


def plain_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Without the annotations, which tell a user little."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    )
