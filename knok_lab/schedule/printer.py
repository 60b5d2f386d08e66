"""Writes a kernel as a loop nest in Python. Tensors are flat, as they are in memory."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from knok_lab.schedule.formulas import REDUCTIONS, Access, starting_value
from knok_lab.schedule.indices import Index, Loop
from knok_lab.schedule.plan import Kernel
from knok_lab.schedule.threads import GpuTiling
from knok_lab.schedule.tiles import Tiling

_LOOP_NAMES = "ijklmnpqrs"
_LONGEST_EXPRESSION = 48  # characters. A longer one gets a line of its own
_COMBINERS = {"sum": "+=", "cumsum": "+=", "prod": "*="}

# How tightly each operator binds.
_COMPARISON, _SUM, _PRODUCT, _ATOM = range(4)
_OPERATORS = {
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "equal": ("==", _COMPARISON),
    "not_equal": ("!=", _COMPARISON),
    "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON),
    "greater": (">", _COMPARISON),
    "greater_equal": (">=", _COMPARISON),
}


class Line(NamedTuple):
    text: str
    terms: frozenset[int] = frozenset()  # those that it computes


class _Expression(NamedTuple):
    text: str
    terms: frozenset[int] = frozenset()
    binding: int = _ATOM

    def bracketed(self, least_binding: int) -> str:
        return self.text if self.binding >= least_binding else f"({self.text})"


def _remark(tiling: Tiling | GpuTiling, loop: Loop) -> str:
    """How the loop is really run."""
    if isinstance(tiling, GpuTiling):
        share = next((share for share in tiling.shares if loop in share.loops), None)
        if share and share.is_team:
            return f"shared by {share.threads} threads" if share.threads > 1 else ""
        each = share.each if share and loop == share.loops[-1] else 1
        return f"{each} for each thread" if share else ""
    tile = tiling.tile(tiling.row if loop in tiling.row_parts[-1:] else loop)
    if loop == tiling.lane and tiling.lanes > 1:
        return f"{min(max(tile, tiling.lanes), loop.length)} at a time, in vectors"
    return f"{min(tile, loop.length)} at a time" if tile > 1 else ""


class _Printer:
    def __init__(self, kernel: Kernel, names: Sequence[str], starts: Sequence[int]) -> None:
        self.formula, self.tiling = kernel.formula, kernel.tiling
        self.names, self.starts = names, starts
        self.lines: list[Line] = []
        self.depth = 0
        self.variables: dict[int, str] = {}
        free = [name for name in _LOOP_NAMES if name not in names]
        loops = dict.fromkeys(self.formula.loops + self.formula.reduced)
        self.loop_names = {x: free[n] if n < len(free) else f"i{n}" for n, x in enumerate(loops)}

    def write(self) -> list[Line]:
        formula = self.formula
        if formula.stop:
            needed, rows = self._compute(formula.stop.term)[formula.stop.term], formula.loops[0]
            each_row = f"for {self.loop_names[rows]} in range({rows.length})"
            self._add(f"stop = max({needed.text} {each_row})")
        for loop in formula.loops:
            if loop not in formula.reduced:
                self._open(loop)
        outer_depth = self.depth
        for reduction in formula.reductions:
            self._reduce(reduction)
            if formula.terms[reduction].op != "cumsum":  # which stores each running total
                self.depth = outer_depth
        for loop in formula.loops:
            if loop in formula.reduced:
                self._open(loop)
        known = self._compute(*formula.results)
        for store, result in zip(formula.stores, formula.results, strict=True):
            value = known[result]
            self._add(f"{self._element(store, known)} = {value.text}", value.terms)
        return self.lines

    def _add(self, text: str, terms: frozenset[int] = frozenset()) -> None:
        self.lines.append(Line("    " * self.depth + text, terms))

    def _open(self, loop: Loop) -> None:
        remark = f"  # {text}" if (text := _remark(self.tiling, loop)) else ""
        steps = "stop" if loop == self.formula.stopped_loop else loop.length
        self._add(f"for {self.loop_names[loop]} in range({steps}):{remark}")
        self.depth += 1

    def _variable(self, number: int, stem: str) -> str:
        if number not in self.variables:
            name, taken = stem, {*self.names, *self.variables.values()}
            for count in range(2, len(taken) + 3):
                name = f"{stem}{count}" if name in taken else name
            self.variables[number] = name
        return self.variables[number]

    def _reduce(self, number: int) -> None:
        op, dtype, (operand,), _ = self.formula.terms[number]
        name = self._variable(number, {"max": "largest", "min": "smallest"}.get(op, "total"))
        self._add(f"{name} = {starting_value(op, dtype)}", frozenset([number]))
        for loop in self.formula.reduced:
            self._open(loop)
        value = self._compute(operand)[operand]
        if op in _COMBINERS:
            self._add(f"{name} {_COMBINERS[op]} {value.text}", value.terms | {number})
        else:
            self._add(f"{name} = {op}imum({name}, {value.text})", value.terms | {number})

    def _compute(self, *roots: int) -> dict[int, _Expression]:
        """An expression for each term behind `roots`. Shared and long ones go into variables."""
        terms, numbers = self.formula.terms, self.formula.behind(roots)
        computed = [number for number in numbers if terms[number].op not in REDUCTIONS]
        uses = Counter(operand for number in computed for operand in terms[number].operands)
        uses.update(roots)
        known = {n: _Expression(self.variables[n]) for n in numbers if n not in computed}
        for number in computed:
            value = known[number] = self._expression(number, known)
            is_shared = uses[number] > 1 and terms[number].op != "constant"
            if is_shared or (len(value.text) > _LONGEST_EXPRESSION and number not in roots):
                is_guard = any(access.guard == number for access in self.formula.loads.values())
                known[number] = _Expression(
                    self._variable(number, "inside" if is_guard else "value")
                )
                self._add(f"{known[number].text} = {value.text}", value.terms)
        return known

    def _expression(self, number: int, known: dict[int, _Expression]) -> _Expression:
        op, dtype, numbers, detail = self.formula.terms[number]
        operands = [known[operand] for operand in numbers]
        terms = frozenset([number]).union(*(operand.terms for operand in operands))
        if op == "constant":
            return _Expression(str(dtype.dtype.type(detail)), terms)
        load = self.formula.loads.get(numbers[1]) if op == "select" else None
        if load and load.guard == numbers[0]:  # the choice is the load's own guard
            text = f"({self._element(load, known)} if {operands[0].text} else {operands[2].text})"
            return _Expression(text, terms)
        if op == "load" and detail.guard is not None:
            text = f"({self._element(detail, known)} if {known[detail.guard].text} else 0)"
            return _Expression(text, terms)
        if op == "load":
            return _Expression(self._element(detail, known), terms)
        if op == "position":
            text = self._index(detail)
            return _Expression(text, terms, _ATOM if text.isalnum() else _SUM)
        if op in _OPERATORS:
            (symbol, binding), (left, right) = _OPERATORS[op], operands
            text = f"{left.bracketed(max(binding, _SUM))} {symbol} {right.bracketed(binding + 1)}"
            return _Expression(text, terms, binding)
        name = {"convert": dtype.name, "select": "where"}.get(op, op)
        return _Expression(f"{name}({', '.join(operand.text for operand in operands)})", terms)

    def _index(self, index: Index, *more: tuple[str, int]) -> str:
        parts = [*more, *((self.loop_names[loop], step) for loop, step in index.steps)]
        parts.sort(key=lambda part: -abs(part[1]))
        texts = [name if step == 1 else f"{step} * {name}" for name, step in parts]
        if index.offset or not parts:
            texts.append(str(index.offset))
        return " + ".join(texts).replace("+ -1 * ", "- ").replace("+ -", "- ")

    def _element(self, access: Access, known: dict[int, _Expression]) -> str:
        index, more = access.position.shifted(self.starts[access.buffer]), []
        if access.row is not None:
            more.append((known[access.row].bracketed(_ATOM), access.row_stride))
        if access.panels and (lane := self.formula.loops[-1]).length > access.panels[0]:
            (width, distance), name = access.panels, self.loop_names[lane]
            column = f"{name} % {width}"
            if lane.length % width:  # the last panel moves back to end with the matrix
                column = f"{name} - minimum({name} // {width} * {width}, {lane.length - width})"
            index = index.without(lane)
            more += [(f"({name} // {width})", distance), (column, 1)]
        return f"{self.names[access.buffer]}[{self._index(index, *more)}]"


def loop_nest(kernel: Kernel, names: Sequence[str], starts: Sequence[int]) -> list[Line]:
    """`names` and `starts` say what each of the kernel's buffers is called, and where it begins."""
    return _Printer(kernel, names, starts).write()
