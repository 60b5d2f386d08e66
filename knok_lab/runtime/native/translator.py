"""Turns functions that keep to `language.py` into LLVM IR."""

import ast
import builtins
import inspect
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, NamedTuple

from llvmlite import ir

from knok_lab.runtime.native.language import WORD, CFunction, Intrinsic, Record, Shared, Words

_I8, _I32, _I64, _VOID = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.VoidType()
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.LShift: "shl",
    ast.RShift: "lshr",
}
_COMPARISONS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_PAUSES = {"x86_64": "llvm.x86.sse2.pause", "aarch64": "llvm.aarch64.hint"}
_ORDER = "seq_cst"


class _Typed(NamedTuple):
    """An LLVM value or pointer, and the annotation of what it holds."""

    value: Any
    type: Any = int


def _signature(count: int) -> Any:
    return ir.FunctionType(_I64, [_I64] * count)


class _Module:
    def __init__(self, family: str) -> None:
        self.llvm, self.family = ir.Module(), family
        self.pending: list[FunctionType] = []

    def declare(self, name: str, type: Any) -> Any:
        return self.llvm.globals.get(name) or ir.Function(self.llvm, type, name)

    def function(self, function: FunctionType) -> Any:
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        if name not in self.llvm.globals:
            self.pending.append(function)
        return self.declare(name, _signature(function.__code__.co_argcount))


class _Function:
    def __init__(self, module: _Module, function: FunctionType) -> None:
        self.module, self.globals = module, vars(builtins) | vars(sys.modules[function.__module__])
        self.llvm = module.function(function)
        self.prologue = ir.IRBuilder(self.llvm.append_basic_block())
        self.builder = ir.IRBuilder(start := self.llvm.append_basic_block())
        self.variables: dict[str, _Typed] = {}
        self.loops: list[tuple[Any, Any]] = []  # where `continue` and `break` go
        (definition,) = ast.parse(inspect.getsource(function)).body
        assert isinstance(definition, ast.FunctionDef)
        for parameter, value in zip(definition.args.args, self.llvm.args, strict=True):
            type = function.__annotations__[parameter.arg]
            self.assign(ast.Name(parameter.arg), _Typed(value, type))
        self.statements(definition.body)
        self.builder.ret(_I64(0))
        self.prologue.branch(start)

    def statements(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, statement: ast.stmt) -> None:
        builder = self.builder
        match statement:
            case ast.Expr(ast.Constant()):  # a docstring
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                typed = self.expression(value)
                for target in targets:
                    self.assign(target, typed)
            case ast.AugAssign(target, op, value):
                if (place := self.place(target)).type is Shared:
                    builder.atomic_rmw(
                        _ARITHMETIC[type(op)], place.value, self.value(value), _ORDER
                    )
                else:
                    self.assign(target, self.expression(ast.BinOp(target, op, value)))
            case ast.If(test, body, otherwise):
                with builder.if_else(self.truth(test)) as sides:
                    for side, statements in zip(sides, (body, otherwise), strict=True):
                        with side:
                            self.statements(statements)
            case ast.While(test, body):
                self.loop(lambda: self.truth(test), body)
            case ast.For(counter, ast.Call(ast.Name("range"), [length]), body):
                self.count(counter, self.value(length), body)
            case ast.Return(value):
                builder.ret(self.value(value) if value else _I64(0))
                builder.position_at_end(builder.append_basic_block())
            case ast.Continue() | ast.Break():
                builder.branch(self.loops[-1][isinstance(statement, ast.Break)])
                builder.position_at_end(builder.append_basic_block())
            case _:
                raise SyntaxError(f"cannot translate {ast.unparse(statement)}")

    def loop(self, goes_on: Callable[[], Any], body: list[ast.stmt]) -> None:
        test, inside, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(goes_on(), inside, after)
        self.builder.position_at_end(inside)
        self.loops.append((test, after))
        self.statements(body)
        self.builder.branch(self.loops.pop()[0])
        self.builder.position_at_end(after)

    def count(self, counter: ast.expr, length: Any, body: list[ast.stmt]) -> None:
        def goes_on() -> Any:
            self.assign(counter, _Typed(now := self.builder.add(self.value(counter), _I64(1))))
            return self.builder.icmp_signed("<", now, length)

        self.assign(counter, _Typed(_I64(-1)))
        self.loop(goes_on, body)

    def assign(self, target: ast.expr, typed: _Typed) -> None:
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = _Typed(self.prologue.alloca(_I64), typed.type)
        if (place := self.place(target)).type is Shared:
            self.builder.atomic_rmw("xchg", place.value, typed.value, _ORDER)
        else:
            self.builder.store(typed.value, place.value)

    def pointer(self, address: Any, offset: Any = 0, to: Any = _I64) -> Any:
        offset = _I64(offset) if isinstance(offset, int) else offset
        return self.builder.inttoptr(self.builder.add(address, offset), to.as_pointer())

    def place(self, expression: ast.expr) -> _Typed:
        """Where a variable, a field or an item of `Words` is stored."""
        match expression:
            case ast.Name(name):
                return self.variables[name]
            case ast.Attribute(owner, name):
                address, record = self.expression(owner)
                offset = WORD * list(record.fields()).index(name)
                return _Typed(self.pointer(address, offset), record.fields()[name])
            case ast.Subscript(words, index):
                offset = self.builder.mul(self.value(index), _I64(WORD))
                return _Typed(self.pointer(self.value(words), offset))
        raise SyntaxError(f"cannot assign to {ast.unparse(expression)}")

    def value(self, expression: ast.expr) -> Any:
        return self.expression(expression).value

    def truth(self, expression: ast.expr) -> Any:
        return self.builder.icmp_signed("!=", self.value(expression), _I64(0))

    def expression(self, expression: ast.expr) -> _Typed:
        builder = self.builder
        match expression:
            case ast.Constant(number):
                return _Typed(_I64(int(number)))  # type: ignore[arg-type]
            case ast.Name(name) if name not in self.variables:
                if isinstance(known := self.globals[name], FunctionType):
                    return _Typed(builder.ptrtoint(self.module.function(known), _I64))
                return _Typed(_I64(int(known)))
            case ast.Subscript(items, index) if (first := self.expression(items)).type is not Words:
                offset = builder.mul(self.value(index), _I64(first.type.nbytes()))
                return _Typed(builder.add(first.value, offset), first.type)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                if (place := self.place(expression)).type is Shared:
                    return _Typed(builder.load_atomic(place.value, _ORDER, WORD, typ=_I64))
                return _Typed(builder.load(place.value, typ=_I64), place.type)
            case ast.BinOp(left, op, right):
                apply = getattr(builder, _ARITHMETIC[type(op)])
                return _Typed(apply(self.value(left), self.value(right)))
            case ast.UnaryOp(ast.USub(), operand):
                return _Typed(builder.neg(self.value(operand)))
            case ast.UnaryOp(ast.Not(), operand):
                return _Typed(builder.zext(builder.not_(self.truth(operand)), _I64))
            case ast.Compare(left, [op], [right]):
                sides = self.value(left), self.value(right)
                return _Typed(
                    builder.zext(builder.icmp_signed(_COMPARISONS[type(op)], *sides), _I64)
                )
            case ast.BoolOp(op, operands):
                return self.short_circuit(isinstance(op, ast.And), operands)
            case ast.NamedExpr(target, value):
                self.assign(target, typed := self.expression(value))
                return typed
            case ast.Call(ast.Name(name), arguments):
                return self.call(self.globals[name], arguments)
        raise SyntaxError(f"cannot translate {ast.unparse(expression)}")

    def short_circuit(self, is_and: bool, operands: list[ast.expr]) -> _Typed:
        result, first = self.prologue.alloca(_I64), self.value(operands[0])
        self.builder.store(first, result)
        if operands[1:]:
            with self.builder.if_then(
                self.builder.icmp_signed("!=" if is_and else "==", first, _I64(0))
            ):
                self.builder.store(self.short_circuit(is_and, operands[1:]).value, result)
        return _Typed(self.builder.load(result))

    def call(self, callee: Any, arguments: list[ast.expr]) -> _Typed:
        if isinstance(callee, Intrinsic) and not isinstance(callee, CFunction):
            return _Typed(self.intrinsic(callee.name, arguments))
        values = list(map(self.value, arguments))
        if isinstance(callee, type) and issubclass(callee, Record | Words):
            return _Typed(values[0], callee)
        if callee in (min, max):
            is_first = self.builder.icmp_signed("<" if callee is min else ">", *values)
            return _Typed(self.builder.select(is_first, *values))
        if isinstance(callee, CFunction):
            function = self.module.declare(callee.name, _signature(len(values)))
            return _Typed(self.builder.call(function, values))
        result = self.builder.call(self.module.function(callee), values)
        return _Typed(result, callee.__annotations__["return"])

    def intrinsic(self, name: str, arguments: list[ast.expr]) -> Any:
        builder = self.builder
        if name == "compare_and_swap":
            place, old, new = self.place(arguments[0]).value, *map(self.value, arguments[1:])
            outcome = builder.cmpxchg(place, old, new, _ORDER, _ORDER)
            return builder.zext(builder.extract_value(outcome, 1), _I64)
        values = list(map(self.value, arguments))
        if name == "call_at":
            function = self.pointer(values[0], to=_signature(len(values) - 1))
            return builder.call(function, values[1:])
        if name == "load_byte":
            return builder.zext(builder.load(self.pointer(values[0], to=_I8), typ=_I8), _I64)
        if name == "on_stack":
            memory = self.prologue.alloca(_I8, values[0].constant)
            memory.align = 2 * WORD
            return builder.ptrtoint(memory, _I64)
        if name == "copy_bytes":
            return builder.call(self.module.declare("memcpy", _signature(3)), values)
        hint = [_I32(1)] if self.module.family == "aarch64" else []
        pause = ir.FunctionType(_VOID, [x.type for x in hint])
        return builder.call(self.module.declare(_PAUSES[self.module.family], pause), hint)


def translate(functions: Iterable[Any], family: str) -> str:
    """These functions and all that they use. Each is named `module.function`."""
    module = _Module(family)
    exported = list(map(module.function, functions))
    while module.pending:
        translated = _Function(module, module.pending.pop()).llvm
        translated.linkage = "" if translated in exported else "internal"
    return str(module.llvm)
