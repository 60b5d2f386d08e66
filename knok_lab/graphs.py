"""Graph, the object that users hold."""

import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from knok_lab.analysis.check import Report, check
from knok_lab.analysis.shown_inputs import Plan, build_inputs, plan_inputs
from knok_lab.analysis.timing import Timing, time_compiled
from knok_lab.analysis.tuner import Tuning, tune
from knok_lab.analysis.values import Values
from knok_lab.artifacts.artifact import Artifact
from knok_lab.artifacts.building import build_artifact, choose_drivers
from knok_lab.artifacts.for_knok import KnokExport, export_for_knok
from knok_lab.artifacts.reproducer import write_reproducer
from knok_lab.card.explorer import kernels_of, ops_of
from knok_lab.card.export import save_page
from knok_lab.card.job import Job
from knok_lab.compiler.editing import Stage
from knok_lab.compiler.planned import PlannedProgram
from knok_lab.compiler.targets import Target, find_target
from knok_lab.ir.errors import KnokError, OptionError, without_library_frames
from knok_lab.ir.nodes import Function, unflatten
from knok_lab.ir.stages import StageText
from knok_lab.ir.types import Array
from knok_lab.language.definition import Definition
from knok_lab.language.signature import Sizes
from knok_lab.language.tracer import state
from knok_lab.runtime.calls import bind, make_call, no_shortcut, run_then_write
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import measure
from knok_lab.runtime.variables import Variable
from knok_lab.transforms.optimizer import optimize
from knok_lab.transforms.rewriter import Rule
from knok_lab.transforms.steps import Step
from knok_lab.views.plans import plan_text
from knok_lab.views.profiles import ExplainedProfile

_TYPED = np.ndarray, Variable
SERIALS = itertools.count()  # tells a cell which graphs it made, and in what order


class Graph:
    """A typed tensor function. Call it on NumPy arrays, or from inside another graph."""

    def __init__(
        self,
        definition: Definition,
        target: Target,
        flags: Sequence[str] = (),
        written: Definition | None = None,
        rules: Sequence[Rule] = (),
    ) -> None:
        self.definition = definition
        self.serial = next(SERIALS)
        self._target, self._flags = target, tuple(flags)
        self._written, self._rules = written, tuple(rules)  # what `optimize` was given
        self._instances: dict[tuple[int, ...], Instance] = {}
        # By the shapes and types of arguments that have been found to need no conversion.
        self._ready: dict[tuple[Any, ...], Instance] = {}
        self._shortcut = no_shortcut  # the native entry of the instance that was called last
        self._shown_sizes: Sizes = {}

    @property
    def name(self) -> str:
        return self.definition.signature.name

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def target(self) -> str:
        return self._target.name

    @property
    def flags(self) -> tuple[str, ...]:
        """The extra flags that the user gave for IREE."""
        return self._flags

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Graph {self.definition.signature} on {self.target}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if state.trace is not None:
                return self.definition.call(args, kwargs)
            if not kwargs and (result := self._shortcut(*args)) is not NotImplemented:
                return result
            kinds = tuple([(x.shape, x.dtype) if type(x) in _TYPED else None for x in args])
            instance = None if kwargs else self._ready.get(kinds)
            arrays: Sequence[Any] = args
            signature = self.definition.signature
            if instance is None:
                instance, arrays = self._bind(args, kwargs)
                if not signature.deciders and kinds == tuple((x.shape, x.dtype) for x in arrays):
                    self._ready[kinds] = instance
            results = make_call(instance.update, arrays, signature, args, kwargs)
            if not signature.deciders:
                self._shortcut = instance.shortcut
        except KnokError as error:
            raise (error if state.trace else error.with_traceback(None)) from None
        layout = instance.function.layout
        return results[0] if layout == 0 else unflatten(layout, results)

    def _instance(self, sizes: Mapping[str, int]) -> Instance:
        function = self.definition.function(sizes)
        key = tuple(sizes[name] for name in self.definition.signature.dimensions)
        if key not in self._instances:
            written = self._written.function(sizes) if self._written else None
            self._instances[key] = Instance(
                function, self._target, self._flags, written, self._rules, self.definition.body
            )
        return self._instances[key]

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Instance, list[Array]]:
        arrays, sizes = bind(self.definition.signature, args, kwargs)
        return self._instance(sizes), arrays

    def with_inputs(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Instance, list[Array]]:
        """The specialization for these arguments or, if there are none, for generated ones."""
        if args or kwargs:
            instance, arrays = self._bind(args, kwargs)
            return instance, list(map(np.asarray, arrays))
        plan = plan_inputs(self.definition.signature, {}, self._shown_sizes)
        instance = self._instance(plan.sizes)
        instance.require_memory("running", input_copies=2)
        return instance, build_inputs(plan, instance.flat)[0]

    def with_definition(self, definition: Definition) -> Graph:
        return Graph(definition, self._target, self._flags)

    @property
    @without_library_frames
    def ir(self) -> Function:
        """The typed IR. `str()` prints it and `.nodes` lists it."""
        return self.definition.function({})

    @without_library_frames
    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same call through the NumPy evaluator, with no compiler."""
        instance, arrays = self._bind(args, kwargs)
        update = partial(run_then_write, instance.reference, instance.function.writes)
        results = make_call(update, arrays, self.definition.signature, args, kwargs)
        return unflatten(instance.function.layout, results)

    @without_library_frames
    def to(self, target: str, flags: Sequence[str] | None = None) -> Graph:
        """The same graph for another target, and with other extra IREE flags if given."""
        self.definition.body.require_free_choices()
        flags = self._flags if flags is None else flags
        return Graph(self.definition, find_target(target), flags, self._written, self._rules)

    @without_library_frames
    def specialize(self, /, **sizes: int) -> Graph:
        """The graph with these named dimensions fixed."""
        fixed = self.definition.signature.check_sizes(sizes)
        written = self._written and self._written.specialized(fixed)
        definition = self.definition.specialized(fixed)
        return Graph(definition, self._target, self._flags, written, self._rules)

    @without_library_frames
    def optimize(self, *rules: Rule) -> Graph:
        """The graph after `rules` and then the built-in rewrites, which every compile applies.

        Its `check` compares it with the graph as written, and so tests the rules.
        """
        self.definition.body.require_ops()
        written, rules = self._written or self.definition, (*self._rules, *rules)
        definition = written.transformed(lambda function: optimize(function, rules).function)
        definition.settle()
        return Graph(definition, self._target, self._flags, written, rules)

    @property
    @without_library_frames
    def steps(self) -> list[Step]:
        """Each rewrite in turn: its `.rule`, `.origins`, and the nodes `.removed` and `.added`."""
        return list(self._instance({}).optimized.steps)

    @without_library_frames
    def mlir(self, stage: str = "input") -> str:
        """MLIR text: what is handed to IREE, or the module after one of its phases."""
        return self._instance({}).program.text(stage)

    @without_library_frames
    def stage(self, name: str = "input") -> Stage:
        """The MLIR after one of IREE's phases, to run passes on or edit, and then resume."""
        program = self._instance({}).program
        text, located = program.texts(name)
        return Stage(name, text, located, program, self._resumed)

    def _resumed(self, edited: StageText) -> Graph:
        definition = self.definition.resumed(edited)
        graph = Graph(definition, self._target, self._flags, self._written, self._rules)
        graph._instance({}).program.compilation  # noqa: B018 (a mistake shows now)
        return graph

    @without_library_frames
    def loop_nests(self) -> str:
        """The plan's kernels as loops in Python, with the reason that each result is stored."""
        instance = self._instance({})
        if not isinstance(instance.program, PlannedProgram):
            hint = "Imported MLIR and vmvx have none. Read mlir('dispatch-creation') instead."
            raise OptionError(f"IREE forms the kernels of {self.name}, so it has no plan", hint)
        return plan_text(kernels_of(instance, ops_of(instance)), instance.program.plan)

    @without_library_frames
    def assembly(self) -> str:
        """The kernels' code for the target: x86 or Arm, PTX, SPIR-V, AMDGCN, MSL or VMVX."""
        return "\n".join(line for line, _, _ in self._instance({}).program.code_lines())

    @without_library_frames
    def compile(self, *targets: str | tuple[str, str]) -> Artifact:
        """An artifact with a variant for each target, or for this graph's own.

        A pair such as `("cpu", "local-sync")` also chooses the driver.
        """
        self.definition.body.require_ops()
        drivers = choose_drivers(targets or [self.target])
        instance = self._instance({})
        programs = {
            driver: replace(instance, target=target, entry=self.name).program
            for driver, target in drivers.items()
        }
        return build_artifact(self.definition.signature, instance.function.layout, programs)

    @without_library_frames
    def export(self, folder: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> Path:
        """Write a reproducer: the MLIR, the module, the inputs, and IREE's commands."""
        return write_reproducer(Path(folder), *self.with_inputs(args, kwargs))

    @without_library_frames
    def export_knok(self, folder: str | os.PathLike[str] = ".") -> KnokExport:
        """Write a `.mlir` file for knok, and give the entry that its build script needs."""
        self.definition.signature.require_sizes({})
        return export_for_knok(Path(folder), *self.with_inputs((), {}))

    @without_library_frames
    def check(self, /, *args: Any, **kwargs: Any) -> Report:
        """Compare the reference, the optimized graph and the compiled code."""
        return check(*self.with_inputs(args, kwargs))

    @without_library_frames
    def values(self, /, *args: Any, **kwargs: Any) -> Values:
        """Every named intermediate value, from the reference: `g.values(x)["h"]`."""
        instance, arrays = self.with_inputs(args, kwargs)
        instance.require_memory("evaluating", copies=2)
        return Values(instance.flat, arrays)

    @without_library_frames
    def benchmark(self, /, *args: Any, **kwargs: Any) -> Timing:
        """Time the compiled graph and the reference, for under a second in all."""
        instance, arrays = self.with_inputs(args, kwargs)
        timing = time_compiled(instance, arrays, budget=0.4)
        if not instance.has_reference:
            return timing
        with instance.weights_unpacked():
            return replace(timing, evaluated=measure(lambda: instance.reference(arrays), 0.2))

    @without_library_frames
    def profile(self, /, *args: Any, **kwargs: Any) -> ExplainedProfile:
        """Each kernel's measured time, with its FLOPs, bytes and source lines."""
        instance, arrays = self.with_inputs(args, kwargs)
        return ExplainedProfile.of(instance, kernels_of(instance, ops_of(instance)), arrays)

    @without_library_frames
    def tune(self, /, *args: Any, budget: float = 10, **kwargs: Any) -> Tuning:
        """Try the compile choices for about `budget` seconds. The winner is kept in the cache."""
        self.definition.body.require_free_choices()
        instance, arrays = self.with_inputs(args, kwargs)
        tuning = tune(instance, arrays, budget)
        key = next(key for key, known in self._instances.items() if known is instance)
        self._instances[key] = replace(instance, choices=tuning.winner)
        self._ready.clear()
        self._shortcut = no_shortcut
        return tuning

    def job(self, variables: Mapping[str, Any], sizes: Sizes, *, strict: bool = False) -> Job:
        """The shown run, with inputs from `variables` where they fit."""
        self._shown_sizes = self.definition.signature.check_sizes(sizes)
        return self._job(variables, strict=strict)

    def _job(self, variables: Mapping[str, Any], *, strict: bool = False) -> Job:
        plan = plan_inputs(self.definition.signature, variables, self._shown_sizes, strict=strict)
        return Job(self._traced(plan), plan, self.definition.seconds(plan.sizes))

    def _traced(self, plan: Plan) -> Instance:
        try:
            return self._instance(plan.sizes)
        except KnokError as error:
            for name in plan.guessed if isinstance(error, ValueError) else ():
                error.hint += (
                    f"\n{name} was taken as {plan.sizes[name]}. Set it with --dim {name}=32."
                )
            raise

    @without_library_frames
    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the whole explorer as one offline file."""
        job = self._job(_notebook_variables())
        job.runs = not self._target.obstacle
        job.complete(card := job.draw())
        save_page(job, card, Path(path))

    def _ipython_display_(self) -> None:
        from knok_lab.card.display import show_job  # it imports IPython

        show_job(self._job(_notebook_variables()))


def _notebook_variables() -> Mapping[str, Any]:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell.user_ns if shell else {}
