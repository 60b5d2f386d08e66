"""Respells one expression from NumPy, PyTorch or JAX, or a slip, as code that a graph accepts."""

import ast
import copy
from collections.abc import Container
from typing import Any

from knok_lab.ir.types import DTYPES
from knok_lab.language.tensor import METHODS, OPS

LIBRARIES = "torch", "F", "nn", "jax", "jnp", "lax", "math", "np", "numpy", "scipy", "tf"
_TYPE_NAMES = {dtype.numpy_name: name for name, dtype in DTYPES.items()}
_TYPE_NAMES |= {"float": "f32", "half": "f16", "double": "f64", "int": "i32", "long": "i64"}
_TYPE_NAMES |= {name.upper(): name for name in DTYPES}
_OP_NAMES = {"cat": "concatenate", "clamp": "clip", "view": "reshape", "chunk": "split"}
_OP_NAMES |= {"mm": "matmul", "bmm": "matmul", "detach": "stop_gradient", "neg": "negative"}
_KEYWORDS = {"dim": "axis", "dims": "axis", "axes": "axis", "keepdim": "keepdims"}
# PyTorch's ops of these names take other arguments, or give other numbers.
_OTHER_MEANINGS = frozenset(
    ("split", "var", "std", "repeat", "pad", "conv2d", "max_pool2d", "avg_pool2d", "batch_norm")
) | {"layer_norm", "rms_norm", "index_add", "take", "dot"}

# In these, a name of one letter stands for any expression, and `*r` for any further arguments.
_PATTERNS = {
    **{f"x.{word}()": f"x.astype({_TYPE_NAMES[word]})" for word in ("float", "half", "double")},
    **{f"x.{word}()": f"x.astype({_TYPE_NAMES[word]})" for word in ("int", "long")},
    "x.to('cuda')": "x",
    **dict.fromkeys(("x.to(t)", "x.type(t)"), "x.astype(t)"),
    **{f"x.{word}()": "x" for word in ("contiguous", "cuda", "cpu", "numpy", "clone")},
    **dict.fromkeys(("x.size()", "x.shape()"), "x.shape"),
    **dict.fromkeys(("x.t()", "x.T()"), "x.T"),
    "x.size(a)": "x.shape[a]",
    "x.numel()": "x.size",
    "x.dim()": "x.ndim",
    "x.flatten(a)": "x.reshape(*x.shape[:a], -1)",
    "x.expand(a, b, *r)": "broadcast_to(x, (a, b, *r))",
    "x.masked_fill(m, v)": "where(m, v, x)",
    "clip(x, min=a)": "maximum(x, a)",
    "clip(x, max=a)": "minimum(x, a)",
    "transpose(x, a, b)": "swapaxes(x, a, b)",
    "reshape(x, a, b, *r)": "reshape(x, (a, b, *r))",
    "relu(x, inplace=a)": "relu(x)",
    **{f"nn.{name}()(x)": f"{name.lower()}(x)" for name in ("ReLU", "GELU", "Tanh", "Sigmoid")},
    **{f"x ^ {power}": f"x ** {power}" for power in (2, 3, 0.5)},
    **dict.fromkeys(("Tensor", "torch.Tensor", "jax.Array"), "f32[4, 4]"),
    "a and b": "a & b",
    "a or b": "a | b",
    "not a": "~a",
    "a if c else b": "where(c, a, b)",
}


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _matches(pattern: Any, code: Any, found: dict[str, Any]) -> bool:
    if isinstance(pattern, ast.Name) and len(pattern.id) == 1:
        found[pattern.id] = code
        return True
    if isinstance(pattern, list):
        if pattern and isinstance(pattern[-1], ast.Starred):
            pattern, found["r"], code = (
                pattern[:-1],
                code[len(pattern) - 1 :],
                code[: len(pattern) - 1],
            )
        pairs = zip(pattern, code, strict=False)
        return len(pattern) == len(code) and all(_matches(*pair, found) for pair in pairs)
    if not isinstance(pattern, ast.AST):
        return bool(pattern == code)
    fields = ((value, getattr(code, name, None)) for name, value in ast.iter_fields(pattern))
    return type(pattern) is type(code) and all(_matches(*pair, found) for pair in fields)


class _Filler(ast.NodeTransformer):
    def __init__(self, found: dict[str, Any]) -> None:
        self._found = found

    def visit_Name(self, name: ast.Name) -> Any:
        return self._found.get(name.id, name)

    def visit_Starred(self, starred: ast.Starred) -> Any:
        return self._found["r"] if ast.unparse(starred) == "*r" else self.generic_visit(starred)


def _by_pattern(code: ast.expr) -> ast.expr | None:
    for pattern, replacement in _PATTERNS.items():
        if _matches(_parsed(pattern), code, found := {}):  # type: ignore[var-annotated]
            filled: ast.expr = _Filler(found).visit(_parsed(replacement))
            return filled
    return None


def library_of(code: ast.expr) -> str:
    """`jax`, for `jax.nn.relu`."""
    root = code
    while isinstance(root, ast.Attribute):
        root = root.value
    is_library = root is not code and isinstance(root, ast.Name) and root.id in LIBRARIES
    return ast.unparse(root) if is_library else ""


def _last_word(code: ast.expr) -> str:
    if isinstance(code, ast.Attribute):
        return code.attr
    return code.id if isinstance(code, ast.Name) else ""


def _element_type(code: ast.expr) -> ast.expr | None:
    word = _last_word(code) if isinstance(code, ast.Name) or library_of(code) else ""
    name = word if word in DTYPES else _TYPE_NAMES.get(word)
    return ast.Name(name) if name else None


def _size(code: ast.expr, names: Container[str]) -> ast.expr:
    if isinstance(code, ast.Name) and code.id not in names:
        return ast.Constant(code.id)
    return ast.Constant("N") if ast.unparse(code) in ("None", "-1") else code


def _tensor_type(code: ast.expr, names: Container[str]) -> ast.expr | None:
    sizes: list[ast.expr] = []
    if isinstance(code, ast.Call) and len(code.args) > 1:
        sizes, code = code.args, code.func
    while isinstance(code, ast.Subscript):
        inside = code.slice.elts if isinstance(code.slice, ast.Tuple | ast.List) else [code.slice]
        code, sizes = code.value, inside + sizes
    if not (element := _element_type(code)) or not sizes:
        return element
    sizes = [_size(size, names) for size in sizes]
    return ast.Subscript(element, ast.Tuple(sizes) if sizes[1:] else sizes[0])


def _is_number(code: ast.expr) -> bool:
    return ast.unparse(code).lstrip("-").isdigit()


def _may_be_a_size(code: ast.expr) -> bool:
    return _is_number(code) or not (isinstance(code, ast.Constant) or _element_type(code))


def _with_our_arguments(call: ast.Call) -> ast.Call:
    name, arguments = _last_word(call.func), call.args
    if name in ("concatenate", "stack") and arguments[1:] and not _is_number(arguments[1]):
        count = len(arguments) - _is_number(arguments[-1])
        arguments = [ast.List(arguments[:count]), *arguments[count:]]
    elif name in ("zeros", "ones") and arguments[1:] and _may_be_a_size(arguments[1]):
        arguments = [ast.Tuple(arguments)]
    elif name == "full" and arguments[2:] and not _element_type(arguments[2]):
        arguments = [ast.Tuple(arguments[:-1]), arguments[-1]]
    keywords = [ast.keyword(_KEYWORDS.get(k.arg or "", k.arg), k.value) for k in call.keywords]
    return ast.Call(call.func, arguments, keywords)


def _our_call(call: ast.Call, names: Container[str]) -> ast.expr | None:
    """With our name for the op, as a function unless it is one of a tensor's methods."""
    function, word = call.func, _last_word(call.func)
    library, name = library_of(function), _OP_NAMES.get(word, word)
    is_torchs = library in ("torch", "F", "nn") or any(k.arg == "dim" for k in call.keywords)
    is_method = isinstance(function, ast.Attribute) and not library
    is_users = isinstance(function, ast.Name) and word in names and word not in OPS
    is_working = library in ("np", "numpy") and library in names  # NumPy's functions take tensors
    if name not in OPS or is_users or is_working or (is_torchs and word in _OTHER_MEANINGS):
        return None
    if isinstance(function, ast.Attribute) and is_method:
        if word in METHODS or name == "reshape":
            ours = ast.Attribute(function.value, name)
            return _with_our_arguments(ast.Call(ours, call.args, call.keywords))
        return _with_our_arguments(
            ast.Call(ast.Name(name), [function.value, *call.args], call.keywords)
        )
    return _with_our_arguments(ast.Call(ast.Name(name), call.args, call.keywords))


def _for_a_module(code: ast.expr, names: Container[str]) -> ast.expr:
    """Outside a cell, our names may have to come from `kl`."""
    for part in ast.walk(code := copy.deepcopy(code)):
        if isinstance(part, ast.Name) and part.id not in names and part.id in {*OPS, *DTYPES}:
            part.id = f"kl.{part.id}"
    return code


def respelled(code: ast.expr, names: Container[str]) -> str:
    """Nothing, if no better spelling is known. `names` are those that have a value there."""
    is_librarys_call = isinstance(code, ast.Call) and library_of(code.func)
    new = _tensor_type(code, names) or (None if is_librarys_call else _by_pattern(code)) or code
    if isinstance(new, ast.Call):
        new = _our_call(new, names) or new
        new = _by_pattern(new) or new
    if ast.unparse(new) == ast.unparse(code):
        return ""
    text = ast.unparse(_for_a_module(new, names))
    return text if '"' in text else text.replace("'", '"')
