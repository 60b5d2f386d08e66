"""Runs a graph's Rust on tensors. Each expression is told the type that its place expects."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tree_sitter import Node

from knok_lab.frontends.rust import numbers, ops
from knok_lab.frontends.rust.syntax import RustFile, field, name_of, parts, text_of
from knok_lab.frontends.rust.tensor_types import Generics, Type, Types, generic_names, type_of
from knok_lab.frontends.truncation import quotient
from knok_lab.ir.errors import KnokError, LimitError, SourceError, nearest
from knok_lab.ir.source import Origin, Span
from knok_lab.ir.types import TensorType
from knok_lab.language.definition import Definition
from knok_lab.language.tensor import OPS, Tensor
from knok_lab.language.tracer import MAX_NODES, state

_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
_DECLARATIONS = ("function_item", "const_item", "static_item", "type_item", "use_declaration")
_IGNORED = (*_DECLARATIONS, "attribute_item", "empty_statement")


class _Untyped(SourceError):
    """An op's result must have a type, and nothing so far says which."""


@dataclass
class _Variable:
    value: Any
    is_mutable: bool = False
    pending: Callable[[Type], Any] | None = None  # if its type comes from its first use


@dataclass(frozen=True)
class _Frame:
    variables: ChainMap[str, _Variable]
    generics: Generics
    callers: tuple[Span, ...] = ()

    def inner(self) -> _Frame:
        return replace(self, variables=self.variables.new_child())


class Interpreter:
    """`graphs` are those that can be called. In knok 0.1 some ops mean something else."""

    def __init__(self, file: RustFile, graphs: Mapping[str, Definition], is_first_release: bool):
        self.file, self._graphs, self._is_first_release = file, graphs, is_first_release
        self.types = Types(file, self._size)
        self._running: list[Node] = []
        self._turns = 0

    def _size(self, node: Node, generics: Generics) -> Any:
        if node.type == "block" and None in generics.values():
            return None
        return self._value(node, _Frame(ChainMap(), generics))

    def run(self, function: Node, arguments: Sequence[Tensor]) -> Any:
        return self._enter(function, arguments, _Frame(ChainMap(), {}), None)

    @contextlib.contextmanager
    def _at(self, node: Node, frame: _Frame, op: str) -> Iterator[None]:
        """What is made inside comes from this expression, and so does any error."""
        path = (self.file.span(node), *frame.callers)
        if state.trace:
            state.trace.origin = Origin(op, path)
        try:
            yield
        except KnokError as error:
            raise error.at(path) from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise SourceError(f"{op} cannot take these arguments", str(error)[:200], path) from None

    def _value(self, node: Node, frame: _Frame, wanted: Type = None) -> Any:
        inside = parts(node)
        match node.type:
            case "integer_literal" | "float_literal":
                return numbers.literal(text_of(node))
            case "boolean_literal":
                return text_of(node) == "true"
            case "identifier" | "type_identifier" | "scoped_identifier" | "scoped_type_identifier":
                return self._named(node, frame, wanted)
            case "parenthesized_expression" | "reference_expression" if len(inside) == 1:
                return self._value(inside[0], frame, wanted)
            case "tuple_expression":
                hints = wanted if isinstance(wanted, tuple) else ()
                return tuple(self._values(inside, frame, hints))
            case "array_expression" if not node.child_by_field_name("length"):
                return self._values(inside, frame)
            case "block":
                return self._block(node, frame, wanted)
            case "call_expression":
                return self._call(node, frame, wanted)
            case "binary_expression":
                left, right = self._values(inside, frame, [wanted])
                return self._operate(node, frame, text_of(field(node, "operator")), left, right)
            case "unary_expression" if text_of(node)[0] == "-":
                operand = self._value(inside[0], frame, wanted)
                with self._at(node, frame, "negative"):
                    return -operand
            case "field_expression" | "index_expression" if inside[1].type != "field_identifier":
                items, place = self._values(inside, frame)
                if isinstance(items, tuple | list):
                    with self._at(node, frame, "index"):
                        return items[place]
            case "type_cast_expression":
                number = self._value(inside[0], frame)
                with self._at(node, frame, "as"):
                    if (result := numbers.converted(number, text_of(inside[1]))) is not None:
                        return result
        raise self.file.unsupported(node)

    def _values(
        self, nodes: Sequence[Node], frame: _Frame, hints: Sequence[Type] = ()
    ) -> list[Any]:
        padded = [*hints, *[None] * len(nodes)]
        return [self._value(node, frame, hint) for node, hint in zip(nodes, padded, strict=False)]

    def _named(self, node: Node, frame: _Frame, wanted: Type) -> Any:
        if variable := frame.variables.get(name := text_of(node).removeprefix("r#")):
            if variable.pending:
                variable.value, variable.pending = variable.pending(wanted), None
                _name(variable.value, name)
            return variable.value
        if isinstance(size := frame.generics.get(name), int):
            return size
        if (known := numbers.CONSTANTS.get("::".join(name.split("::")[-2:]))) is not None:
            return known
        if item := self.file.find(node, "const_item", "static_item"):
            with self._inside(item, node):
                return self._value(field(item, "value"), _Frame(ChainMap(), {}))
        raise self.file.refusal(node, f"unknown name {name!r}", nearest(name, frame.variables))

    def _operate(self, node: Node, frame: _Frame, symbol: str, left: Any, right: Any) -> Any:
        if symbol in numbers.OPERATORS and {type(left), type(right)} <= {int, float}:
            with self._at(node, frame, symbol):
                return numbers.OPERATORS[symbol](left, right)
        if symbol not in _OPERATORS or Tensor not in (type(left), type(right)):
            hint = "Tensors have + - * /, and functions such as greater and logical_and."
            raise self.file.refusal(node, f"{symbol} is not supported here", hint)
        with self._at(node, frame, _OPERATORS[symbol]):
            return (quotient if symbol == "/" else OPS[_OPERATORS[symbol]])(left, right)

    def _block(self, node: Node, outer: _Frame, wanted: Type, *, is_body: bool = False) -> Any:
        frame = outer.inner()
        steps = [child for child in parts(node) if child.type not in _IGNORED]
        for step in steps:
            statement = parts(step)[0] if step.type == "expression_statement" else step
            if statement.type == "let_declaration":
                self._let(statement, frame)
            elif statement.type == "for_expression":
                self._loop(statement, frame)
            elif statement.type in ("assignment_expression", "compound_assignment_expr"):
                self._assign(statement, frame)
            elif statement.type == "return_expression" and is_body and parts(statement):
                return self._value(parts(statement)[0], frame, wanted)
            elif step == steps[-1] and not text_of(step).endswith(";"):
                return self._value(statement, frame, wanted)
            else:
                self._value(statement, frame)
        return None

    def _let(self, node: Node, frame: _Frame) -> None:
        pattern, written = field(node, "pattern"), node.child_by_field_name("value")
        if written is None or node.child_by_field_name("alternative"):
            raise self.file.unsupported(node)
        declared = self.types.read(node.child_by_field_name("type"), frame.generics)
        try:
            value = self._value(written, frame, declared)
        except _Untyped:
            if pattern.type != "identifier":
                raise
            kept = {name: replace(variable) for name, variable in frame.variables.items()}
            then = replace(frame, variables=ChainMap(kept))
            later = _Variable(None, _is_mut(node), lambda hint: self._value(written, then, hint))
            frame.variables[name_of(pattern)] = later
            return
        self.types.require(value, declared, written)
        self._bind(pattern, value, frame, _is_mut(node))

    def _bind(self, pattern: Node, value: Any, frame: _Frame, is_mutable: bool) -> None:
        if pattern.type == "mut_pattern":
            self._bind(parts(pattern)[-1], value, frame, True)
        elif pattern.type == "identifier":
            frame.variables[name_of(pattern)] = _Variable(value, is_mutable)
            _name(value, name_of(pattern))
        elif pattern.type == "tuple_pattern":
            inner = [
                child for child in pattern.children if child.type == "_" or child in parts(pattern)
            ]
            if not isinstance(value, tuple) or len(value) != len(inner):
                raise self.file.refusal(pattern, f"the value is not a tuple of {len(inner)}")
            for subpattern, part in zip(inner, value, strict=True):
                self._bind(subpattern, part, frame, False)
        elif pattern.type != "_":
            raise self.file.unsupported(pattern)

    def _assign(self, node: Node, frame: _Frame) -> None:
        left, right = field(node, "left"), field(node, "right")
        targets = parts(left) if left.type == "tuple_expression" else [left]
        olds = self._values(targets, frame)
        declared = type_of(olds[0] if targets == [left] else tuple(olds))
        value = self._value(right, frame, declared)
        if symbol := node.child_by_field_name("operator"):
            value = self._operate(node, frame, text_of(symbol)[:-1], olds[0], value)
        self.types.require(value, declared, right)
        for target, new in zip(targets, [value] if targets == [left] else value, strict=True):
            variable = frame.variables.get(name_of(target))
            if not (variable and variable.is_mutable):
                hint = "Declare a variable with mut."
                raise self.file.refusal(target, f"cannot assign to {text_of(target)}", hint)
            variable.value = new
            _name(new, name_of(target))

    def _loop(self, node: Node, frame: _Frame) -> None:
        span = field(node, "value")
        while span.type == "parenthesized_expression":
            span = parts(span)[0]
        bounds = self._values(parts(span), frame) if span.type == "range_expression" else []
        if list(map(type, bounds)) != [int, int]:
            raise self.file.refusal(span, "a loop must be over a range", "Write for i in 0..4.")
        turns = range(bounds[0], bounds[1] + any(child.type == "..=" for child in span.children))
        self._turns += max(0, turns.stop - turns.start)
        if self._turns > MAX_NODES:
            title = f"the graph's loops are past the limit of {MAX_NODES:,} turns"
            raise LimitError(title, "Loops are unrolled.", [self.file.span(span)])
        for turn in turns:
            self._bind(field(node, "pattern"), turn, inner := frame.inner(), False)
            self._block(field(node, "body"), inner, None)

    def _call(self, node: Node, frame: _Frame, wanted: Type) -> Any:
        callee, written = field(node, "function"), parts(field(node, "arguments"))
        fished = parts(callee.child_by_field_name("type_arguments"))
        generics = [self.types.argument(generic, frame.generics) for generic in fished]
        callee = field(callee, "function") if callee.type == "generic_function" else callee
        if callee.type == "field_expression":
            return self._method(node, callee, written, frame, wanted)
        if callee.type not in ("identifier", "scoped_identifier"):
            raise self.file.unsupported(callee)
        name, item = name_of(callee), self.file.find(callee, "function_item")
        if make := ops.CONSTRUCTORS.get("::".join(text_of(callee).split("::")[-2:])):
            arguments = self._values(written, frame)
            with self._at(node, frame, name):
                return make(*arguments)
        if item and item not in self.file.graphs:
            return self._helper(node, item, written, generics, frame, wanted)
        if name in ops.KNOK_OPS and not (item and not self._is_first_release):
            return self._op(node, name, written, generics, frame, wanted)
        if name not in self._graphs:
            hint = nearest(name, [*ops.KNOK_OPS, *self.file.items]) or "Is its fn in the text?"
            raise self.file.refusal(callee, f"unknown function {text_of(callee)}", hint)
        declared = [parameter.annotation for parameter in self._graphs[name].signature.parameters]
        hints = [
            None if annotation.is_open({}) else annotation.sized({}) for annotation in declared
        ]
        arguments = self._values(written, frame, hints)
        with self._at(node, frame, name):
            return self._graphs[name].call(arguments, {})

    def _method(
        self, node: Node, callee: Node, written: list[Node], frame: _Frame, wanted: Type
    ) -> Any:
        receiver, name = field(callee, "value"), text_of(field(callee, "field"))
        if name == "clone" and not written:
            return self._value(receiver, frame, wanted)
        if name == "matmul":
            return self._op(node, name, [receiver, *written], [], frame, wanted)
        owner = self._value(receiver, frame)
        if isinstance(owner, ops.Options) and name in ops.BUILDERS:
            method = getattr(ops.Options, name)
        elif not (isinstance(owner, float) and (method := numbers.METHODS.get(name))):
            hint = f"Write {name}(x)." if name in ops.KNOK_OPS else ""
            raise self.file.refusal(field(callee, "field"), f".{name}() is not supported", hint)
        arguments = self._values(written, frame)
        with self._at(node, frame, name):
            return method(owner, *arguments)

    def _op(
        self,
        node: Node,
        name: str,
        written: list[Node],
        generics: list[Any],
        frame: _Frame,
        wanted: Type,
    ) -> Any:
        named = next(
            (generic for generic in generics if isinstance(generic, TensorType | tuple)), None
        )
        named = None if name in ("matmul", "isnan") or name in ops.COMPARISONS else named
        output = named or wanted
        arguments = self._values(written, frame, [output] if name in ops.KEEPS_TYPE else [])
        function = ops.KNOK_OPS[name]
        if self._is_first_release and (
            sizes := [generic for generic in generics if type(generic) is int]
        ):
            function = ops.KNOK_OPS.get(f"{name}_axis", function)
            arguments += [sizes] if name == "slice" else sizes
        parameters = ops.parameters_of(function)
        settings = {"output": output if isinstance(output, TensorType) else None}
        settings = settings if "output" in parameters else {}
        with self._at(node, frame, name):
            if len(arguments) + len(settings) != len(parameters):
                usage = f"Write {name}({', '.join(p for p in parameters if p != 'output')})."
                raise SourceError(f"{name} does not take {len(arguments)} arguments", usage)
            if None in settings.values() and name != "where":
                hint = f"Write {name}::<T2<f32, 2, 3>>(...), or give the let a type."
                raise _Untyped(f"the type of {name}'s result is not known", hint)
            result = function(*arguments, **settings)
            if self._is_first_release:
                result = ops.as_in_first_release(name, arguments, result)
        self.types.require(result, output if settings and name != "where" else named, node)
        return result

    def _helper(
        self,
        node: Node,
        item: Node,
        written: list[Node],
        given: list[Any],
        frame: _Frame,
        wanted: Type,
    ) -> Any:
        names, declared = generic_names(item), self.parameters(item)
        if len(written) != len(declared):
            raise self.file.refusal(node, f"{name_of(item)} takes {len(declared)} arguments")
        generics = dict.fromkeys(names) | dict(zip(names, given, strict=False))
        types, result = (
            [field(parameter, "type") for parameter in declared],
            item.child_by_field_name("return_type"),
        )
        self.types.infer(result, wanted, guessed := dict(generics))
        arguments = self._values(
            written, frame, [self.types.read(type_node, guessed) for type_node in types]
        )
        for type_node, argument in zip(types, arguments, strict=True):
            self.types.infer(type_node, type_of(argument), generics)
        self.types.infer(result, wanted, generics)
        for type_node, argument, place in zip(types, arguments, written, strict=True):
            self.types.require(argument, self.types.read(type_node, generics), place)
        inner = _Frame(ChainMap(), generics, (self.file.span(node), *frame.callers))
        with self._inside(item, node):
            return self._enter(item, arguments, inner, wanted)

    @contextlib.contextmanager
    def _inside(self, item: Node, use: Node) -> Iterator[None]:
        if item in self._running:
            raise self.file.refusal(use, f"{name_of(item)} uses itself", "Use a loop.")
        self._running.append(item)
        try:
            yield
        finally:
            self._running.pop()

    def parameters(self, function: Node) -> list[Node]:
        declared = [
            child for child in parts(field(function, "parameters")) if child.type not in _IGNORED
        ]
        for parameter in declared:
            if parameter.type != "parameter" or text_of(field(parameter, "type")).startswith(
                "&mut"
            ):
                raise self.file.unsupported(parameter)
        return declared

    def _enter(self, function: Node, arguments: Sequence[Any], frame: _Frame, wanted: Type) -> Any:
        for parameter, argument in zip(self.parameters(function), arguments, strict=True):
            self._bind(field(parameter, "pattern"), argument, frame, _is_mut(parameter))
        body = field(function, "body")
        declared = self.types.read(function.child_by_field_name("return_type"), frame.generics)
        result = self._block(body, frame, declared or wanted, is_body=True)
        self.types.require(result, declared, (parts(body) or [body])[-1])
        return result


def _is_mut(node: Node) -> bool:
    return any(child.type == "mutable_specifier" for child in node.children)


def _name(value: Any, name: str) -> None:
    if isinstance(value, Tensor):
        value.value.name = value.value.name or name
