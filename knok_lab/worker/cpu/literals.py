"""Respells the floats in LLVM IR for llvmlite, whose LLVM is older than IREE's."""

import re

import ml_dtypes
import numpy as np

_TYPES = {
    "half": np.float16,
    "bfloat": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
_HALF_PREFIXES = {"half": "0xH", "bfloat": "0xR"}
_TYPE_OR_FLOAT = re.compile(
    r"\b(half|bfloat|float|double)\b"
    r"|(?<![\w.%@])(f0x[0-9A-F]+|[-+]?\d\.\d+e[-+]\d+|[-+](?:inf|[qs]?nan)(?:\(0x\w+\))?)"
)


def _number(text: str, dtype: type) -> np.ndarray:
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    if text.startswith("f0x"):
        return np.array(int(text[3:], 16), bits).view(dtype)
    return np.array(float(text[0] + "nan" if "nan" in text else text)).astype(dtype)


def with_old_floats(text: str) -> str:
    """Each becomes its bits in hexadecimal. A `float` is written as the `double` that equals it."""
    type = ""

    def respell(found: re.Match[str]) -> str:
        nonlocal type
        if found[1]:  # a number has the type that was named last
            type = found[1]
            return type
        number = _number(found[2], _TYPES[type])
        if type in _HALF_PREFIXES:
            return f"{_HALF_PREFIXES[type]}{int(number.view(np.uint16)):04X}"
        return f"0x{int(number.astype(np.float64).view(np.uint64)):016X}"

    return _TYPE_OR_FLOAT.sub(respell, text)
