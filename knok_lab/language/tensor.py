"""The tensor that a graph's code handles while it is traced."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from knok_lab.ir.errors import ShapeError, SourceError, nearest
from knok_lab.ir.nodes import Node, Value
from knok_lab.ir.types import DType, Shape, TensorType

# Every public op by name. The ops are written on Tensor, so its operators find them here.
OPS: dict[str, Callable[..., Any]] = {}

METHODS = (
    *("all", "any", "argmax", "argmin", "astype", "clip", "cumsum", "diagonal", "dot", "flatten"),
    *("max", "mean", "min", "prod", "ptp", "ravel", "repeat", "round", "squeeze", "std", "sum"),
    *("swapaxes", "take", "trace", "unsqueeze", "var"),
)
_NUMPY_NAMES = {
    "fabs": "abs",
    "amax": "max",
    "amin": "min",
    "around": "round",
    "add.reduce": "sum",
    "multiply.reduce": "prod",
    "maximum.reduce": "max",
    "minimum.reduce": "min",
}


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda self: OPS[name](self)


def _binary(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: OPS[name](self, other)


def _reflected(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: OPS[name](other, self)


def _augmented(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: self._updated(name, other)


def _spread(name: str) -> Callable[..., Tensor]:
    """A method that takes its sizes or axes either as one tuple or one by one."""

    def method(self: Tensor, *items: Any, **options: Any) -> Any:
        return OPS[name](self, *(items if len(items) <= 1 else (items,)), **options)

    return method


def _from_numpy(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs.pop("out", None) is not None:
        raise SourceError(
            "a NumPy array cannot be updated in place with a tensor", "Write a = a + x."
        )
    if name in ("shape", "ndim", "size") and len(args) == 1:
        return getattr(args[0], name)
    if name.endswith(".reduce") and len(args) == 1:
        kwargs.setdefault("axis", 0)
    function = OPS.get(_NUMPY_NAMES.get(name, name))
    if function is None:
        raise SourceError(f"np.{name} does not work on tensors", "docs/ops.md lists the ops.")
    return function(*args, **kwargs)


class Tensor:
    """A value in the graph being traced. It has a type, but no numbers yet."""

    __slots__ = ("base", "depth", "last_read", "node", "operands", "value")
    is_written = False  # whether it is an Out or InOut parameter

    def __init__(
        self,
        value: Value,
        node: Node | None,
        operands: tuple[Tensor, ...],
        depth: int | None = None,
    ) -> None:
        self.value = value
        self.node = node  # None for a parameter
        self.operands = operands
        # How many loop or branch bodies it was made in, or None if no call may write to it.
        self.depth = depth
        # For `lost_updates.py`: what NumPy would make this a view of, and when an op last read it.
        self.base: Tensor | None = None
        self.last_read = 0

    @property
    def name(self) -> str | None:
        return self.value.name

    def _updated(self, op: str, other: Any) -> Tensor:
        """What `x += e` and the like bind to `x`."""
        from knok_lab.language.tracer import current  # it imports this module

        new: Tensor = OPS[op](self, other)
        if (trace := current()).origin is None:  # in the user's code, and not in an op's
            trace.user.updates.record(self, new, trace.user.time)
        return new

    @property
    def type(self) -> TensorType:
        return self.value.type

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def op(self) -> str:
        """The primitive or composite that made this tensor, or `parameter`."""
        if self.node is None:
            return "parameter"
        return self.node.attributes["name"] if self.node.is_composite else self.node.op

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.node.attributes if self.node else {}

    @property
    def number(self) -> Any:
        """The number that fills this tensor if it is a constant, else None."""
        return self.attributes["value"] if self.op == "constant" else None

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return _unary("matrix_transpose")(self)

    @property
    def at(self) -> Update:
        """`x.at[i].set(v)` and `x.at[i].add(v)` give an updated copy."""
        return Update(self, ())

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __iadd__, __isub__ = _augmented("add"), _augmented("subtract")
    __imul__, __itruediv__ = _augmented("multiply"), _augmented("divide")
    __ifloordiv__, __imod__ = _augmented("floor_divide"), _augmented("remainder")
    __ipow__, __imatmul__ = _augmented("power"), _augmented("matmul")
    __iand__, __ior__ = _augmented("bitwise_and"), _augmented("bitwise_or")
    __ixor__ = _augmented("bitwise_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("invert")
    __getitem__ = _binary("index")
    __hash__ = object.__hash__
    reshape = _spread("reshape")
    transpose = _spread("transpose")
    permute = _spread("permute")

    copy = _unary("copy")

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name in METHODS:
            return lambda *args, **kwargs: OPS[name](self, *args, **kwargs)
        if name in OPS:
            hint = f"Write {name}(x)."
        else:
            hint = nearest(name, [*METHODS, *(n for n in dir(Tensor) if n[0] != "_")])
        raise AttributeError(f"a tensor has no attribute {name!r}. {hint}".strip())

    def __round__(self, decimals: int = 0) -> Tensor:
        return self.round(decimals)

    def __len__(self) -> int:
        if not self.shape:
            raise ShapeError(f"a rank-0 tensor ({self.type}) has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise SourceError(
            f"{self.value.name or 'this tensor'} cannot be changed in place",
            "Make an updated copy with x = x.at[i].set(v), or declare a parameter InOut[...].",
        )

    def __bool__(self) -> NoReturn:
        raise SourceError(
            f"cannot branch on a tensor ({self.type})",
            "Its values are not known until the graph runs. Use where(condition, a, b) or\n"
            "cond(condition, if_true, if_false), and & | ~ in place of and, or, not.",
        )

    def _no_value(self, *_: Any, **__: Any) -> NoReturn:
        raise SourceError(
            f"a tensor ({self.type}) has no values while the graph is traced",
            "Use the graph's ops on it, not math or other libraries. To index a NumPy array\n"
            "with it, write asarray(table)[ids].",
        )

    __int__ = __float__ = __index__ = __array__ = item = tolist = _no_value

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        suffix = "" if method == "__call__" else f".{method}"
        return _from_numpy(ufunc.__name__ + suffix, args, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _from_numpy(function.__name__, args, dict(kwargs))

    def __repr__(self) -> str:
        return f"<tensor {self.value.name + ': ' if self.value.name else ''}{self.type}>"


@dataclass(frozen=True)
class Update:
    tensor: Tensor
    key: Any

    def __getitem__(self, key: Any) -> Update:
        return Update(self.tensor, key)

    def set(self, values: Any) -> Tensor:
        updated: Tensor = OPS["index_set"](self.tensor, self.key, values)
        return updated

    def add(self, values: Any) -> Tensor:
        updated: Tensor = OPS["index_add"](self.tensor, self.key, values)
        return updated
