"""RNN, GRU and LSTM with their usual activations, as scans."""

from collections.abc import Callable, Sequence
from typing import Literal

from knok_lab.frontends.onnx.rules.table import rule
from knok_lab.ir.errors import ShapeError, SourceError
from knok_lab.ir.types import i64
from knok_lab.language.operands import cast
from knok_lab.language.ops.control import emit_scan
from knok_lab.language.ops.creation import arange, zeros
from knok_lab.language.ops.elementwise import tanh, where
from knok_lab.language.ops.networks import sigmoid
from knok_lab.language.ops.shapes import split, stack
from knok_lab.language.tensor import Tensor

Direction = Literal["forward", "reverse", "bidirectional"]
Given = Tensor | None
# From the direction's number, the input's share of the gates, the state's weights and bias, and
# the states, to the next states.
Cell = Callable[[int, Tensor, Tensor, Tensor, list[Tensor]], list[Tensor]]


def _require_usual(activations: list[str] | None, *usual: str) -> None:
    if activations and activations not in ([*usual], [*usual] * 2):
        raise SourceError(f"the activations {activations} are not supported", f"Only {usual} are.")


def _recur(
    cell: Cell,
    weights: Sequence[Tensor],
    bias: Given,
    lengths: Given,
    starts: Sequence[Given],
    direction: Direction,
    layout: int,
    hidden_size: int | None,
) -> list[Tensor]:
    """Every hidden state, and then the last of each state."""
    x, w, r = weights
    x, size = x.swapaxes(0, 1) if layout else x, r.shape[-1]
    if hidden_size not in (None, size) or len(w) != 1 + (direction == "bidirectional"):
        raise ShapeError(f"the weights {r.type} do not fit the hidden size or the direction")
    biases = split(zeros((len(w), 2 * w.shape[1]), x.dtype) if bias is None else bias, 2, 1)
    empty = zeros((len(w), x.shape[1], size), x.dtype)
    states = [
        empty if start is None else start.swapaxes(0, 1) if layout else start for start in starts
    ]

    def run(way: int) -> list[Tensor]:
        recurrent, shift = r[way].T, biases[1][way]

        def step(old: list[Tensor], items: list[Tensor]) -> list[Tensor]:
            new = cell(way, items[0], recurrent, shift, old)
            if lengths is None:
                return [*new, new[0]]
            is_live = (items[1] < cast(lengths, i64))[:, None]
            kept = (where(is_live, *pair) for pair in zip(new, old, strict=True))
            return [*kept, where(is_live, new[0], 0)]

        sequences = [x @ w[way].T + biases[0][way], arange(len(x))]
        is_backward = bool(way) or direction == "reverse"
        return emit_scan(step, [state[way] for state in states], sequences, len(x), is_backward)

    *lasts, hidden = zip(*map(run, range(len(w))), strict=True)
    every = stack(hidden, 1)
    return [every.transpose(2, 0, 1, 3) if layout else every, *(stack(s, layout) for s in lasts)]


@rule("RNN", outputs=2)
def _rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Given = None,
    lengths: Given = None,
    hidden: Given = None,
    *,
    activations: list[str],
    direction: Direction,
    layout: Literal[0, 1],
    hidden_size: int | None = None,
) -> list[Tensor]:
    _require_usual(activations, "Tanh")

    def cell(_: int, given: Tensor, r: Tensor, shift: Tensor, old: list[Tensor]) -> list[Tensor]:
        return [tanh(given + old[0] @ r + shift)]

    return _recur(cell, (x, w, r), bias, lengths, [hidden], direction, layout, hidden_size)


@rule("GRU", outputs=2)
def _gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Given = None,
    lengths: Given = None,
    hidden: Given = None,
    *,
    direction: Direction,
    layout: Literal[0, 1],
    linear_before_reset: int,
    activations: list[str] | None = None,
    hidden_size: int | None = None,
) -> list[Tensor]:
    _require_usual(activations, "Sigmoid", "Tanh")

    def cell(_: int, given: Tensor, r: Tensor, shift: Tensor, old: list[Tensor]) -> list[Tensor]:
        (h,), cut = old, 2 * len(r)
        update, reset = split(sigmoid(given[:, :cut] + h @ r[:, :cut] + shift[:cut]), 2, 1)
        if linear_before_reset:
            recalled = reset * (h @ r[:, cut:] + shift[cut:])
        else:
            recalled = (reset * h) @ r[:, cut:] + shift[cut:]
        return [(1 - update) * tanh(given[:, cut:] + recalled) + update * h]

    return _recur(cell, (x, w, r), bias, lengths, [hidden], direction, layout, hidden_size)


@rule("LSTM", outputs=3)
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Given = None,
    lengths: Given = None,
    hidden: Given = None,
    memory: Given = None,
    peepholes: Given = None,
    *,
    direction: Direction,
    input_forget: Literal[0],
    layout: Literal[0, 1],
    activations: list[str] | None = None,
    hidden_size: int | None = None,
) -> list[Tensor]:
    _require_usual(activations, "Sigmoid", "Tanh", "Tanh")

    def cell(way: int, given: Tensor, r: Tensor, shift: Tensor, old: list[Tensor]) -> list[Tensor]:
        gates = split(given + old[0] @ r + shift, 4, 1)  # input, output, forget, and the new part

        def gate(number: int, c: Tensor) -> Tensor:
            if peepholes is None:
                return sigmoid(gates[number])
            return sigmoid(gates[number] + split(peepholes[way], 3)[number] * c)

        c = gate(2, old[1]) * old[1] + gate(0, old[1]) * tanh(gates[3])
        return [gate(1, c) * tanh(c), c]

    return _recur(cell, (x, w, r), bias, lengths, [hidden, memory], direction, layout, hidden_size)
