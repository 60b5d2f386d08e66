"""The IPython extension."""

import argparse
import importlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import traitlets
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand

from knok_lab.card.display import show_job
from knok_lab.frontends.assistance import assist
from knok_lab.frontends.cell import Cell, type_check
from knok_lab.frontends.options import locate, parse_options
from knok_lab.frontends.reading import read_graph_cell, read_mlir_cell
from knok_lab.ir.errors import ArgumentError, Interrupted, KnokError, OptionError


class _UserVariables(Mapping[str, Any]):
    """The notebook's variables, without those that IPython put there, such as `In` and `Out`."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def __getitem__(self, name: str) -> Any:
        value = self._shell.user_ns[name]
        if self._shell.user_ns_hidden.get(name, self) is value and name in ("In", "Out"):
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in list(self._shell.user_ns) if name in self)

    def __len__(self) -> int:
        return len(self._shell.user_ns)


@magics_class
class KnokMagics(Magics):
    target = traitlets.Unicode("cpu", help="The target of cells that name none.").tag(config=True)

    @no_var_expand
    @cell_magic
    def knok_graph(self, line: str, cell: str) -> None:
        """Draw, compile, run, check and time the last graph in the cell.

        Each def with tensor annotations becomes a Graph in the notebook. So does each graph in
        knok's Rust.

        -t, --target T   where to run it
        -o NAME          store the result in that variable
        --dim B=32       the size of a named dimension in the shown run
        --entry NAME     show this graph instead of the last
        --show VIEW      open on graph, rewrites, mlir, kernels, assembly, memory, profile,
                         result or timing
        --no-run         draw and compile only
        -q, --quiet      trace and type-check, and show nothing
        --flag=FLAG      an extra IREE flag; may repeat
        """
        self._run("knok_graph", line, cell, read_graph_cell)

    @no_var_expand
    @cell_magic
    def knok_mlir(self, line: str, cell: str) -> None:
        """Draw, compile, run and time a function in linalg, TOSA or StableHLO.

        It becomes a Graph in the notebook. The options are those of %%knok_graph.
        """
        self._run("knok_mlir", line, cell, read_mlir_cell)

    def _run(self, magic: str, line: str, text: str, read: Callable[..., Cell]) -> None:
        try:
            options = parse_options(first_line := f"%%{magic} {line}", self.target)
            # The blank line stands for the magic's own, so that line numbers match the editor's.
            cell = read("\n" + text, _UserVariables(self.shell), options, self.target)
            self._show(cell, options, first_line)
        except KnokError as error:
            raise error.with_traceback(None) from None
        except KeyboardInterrupt:
            raise Interrupted from None

    def _show(self, cell: Cell, options: argparse.Namespace, line: str) -> None:
        assert self.shell is not None
        notebook = self.shell.user_ns
        try:
            entry = cell.entry(options.entry)
            entry.definition.signature.check_sizes(sizes := dict(options.dim))
        except (OptionError, ArgumentError) as error:
            raise error.at(locate(line)) from None
        type_check(cell, sizes)
        if options.quiet and not options.output:
            cell.publish(notebook)
            return
        job = entry.job({**notebook, **cell.variables}, sizes, strict=bool(options.output))
        job.runs, job.view = not options.no_run, options.show
        job.needs_result = bool(options.output)
        cell.publish(notebook)
        result = job.run_quietly() if options.quiet else show_job(job)
        if options.output:
            notebook[options.output] = result


def _allow_empty_body(lines: list[str]) -> list[str]:
    """IPython would refuse an empty cell itself, with no hint."""
    return [*lines, "\n"] if len(lines) == 1 and lines[0].startswith("%%knok_") else lines


def register(shell: Any) -> None:
    shell.register_magics(KnokMagics)
    if _allow_empty_body not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_allow_empty_body)
    if hasattr(shell, "kernel"):
        assist(shell.kernel, _UserVariables(shell))
    later = ["knok_lab.runtime.on_host", "numpy.random"]
    later = ["knok_lab.views.widget", *later] if hasattr(shell, "kernel") else later
    threading.Thread(target=lambda: list(map(importlib.import_module, later)), daemon=True).start()
