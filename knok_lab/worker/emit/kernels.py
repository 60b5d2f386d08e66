"""One kernel of a plan, as an executable of IREE's."""

from collections.abc import Collection, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import func, hal, memref

from knok_lab.schedule.plan import Kernel
from knok_lab.schedule.threads import GpuTiling
from knok_lab.worker.cpu.blocks import write_blocks
from knok_lab.worker.cpu.elements import write_elements, write_transposed
from knok_lab.worker.cpu.emitter import CpuEmitter
from knok_lab.worker.cpu.rows import write_rows
from knok_lab.worker.emit import memory
from knok_lab.worker.emit.editing import replace_op
from knok_lab.worker.gpu.emitter import GpuEmitter, grid_of
from knok_lab.worker.gpu.products import write_product
from knok_lab.worker.gpu.scatters import write_scatter
from knok_lab.worker.gpu.teams import write_threads
from knok_lab.worker.inspect.walking import within
from knok_lab.worker.workarounds.old_x86 import replace_library_calls

_CPU_WRITERS = {
    "elements": write_elements,
    "transposed": write_transposed,
    "blocks": write_blocks,
    "rows": write_rows,
}
_GPU_WRITERS = {"threads": write_threads, "product": write_product, "scatter": write_scatter}

# The loops are written out already, so IREE is asked for none of its own tiling.
_EMPTY_KERNEL = """
hal.executable.source public @{name} {{
  hal.executable.export public @{name} ordinal(0) layout({layout})
      count(%device: !hal.device) -> (index, index, index) {{
    %x = arith.constant {grid[0]} : index
    %y = arith.constant {grid[1]} : index
    %one = arith.constant 1 : index
    hal.return %x, %y, %one : index, index, index
  }}
  builtin.module {{
    func.func @{name}() attributes {{
      translation_info = #iree_codegen.translation_info<
          pipeline = #iree_codegen.no_pipeline {threads}>
    }} {{ return }}
  }}
}}"""


def _layout(kernel: Kernel) -> str:
    """The first buffer is bound last, as IREE puts a result after its operands."""
    places = [*range(1, len(kernel.buffers)), 0]
    flags = ("" if place < kernel.written else ", ReadOnly" for place in places)
    bindings = [f"#hal.pipeline.binding<storage_buffer{flag}>" for flag in flags]
    return f"#hal.pipeline.layout<bindings = [{', '.join(bindings)}]>"


def _move_tables_to_memory(function: Any) -> None:
    """`sin` and others look numbers up in a constant tensor, and a kernel has no tensors."""
    names: dict[Any, str] = {}
    for lookup in [op for op in within(function) if op.name == "tensor.extract"]:
        table, index = lookup.operands
        values = table.owner.attributes["value"]
        type = ir.MemRefType.get(table.type.shape, table.type.element_type)
        if values not in names:
            names[values] = f"table_{len(names)}"
            with ir.InsertionPoint(function):
                memref.GlobalOp(
                    names[values],
                    type,
                    sym_visibility="private",
                    initial_value=values,
                    constant=True,
                )
        with ir.InsertionPoint(lookup), lookup.location:
            replace_op(lookup, memref.load(memref.get_global(type, names[values]), [index]))


def _add_empty_kernel(module: Any, name: str, kernel: Kernel) -> Any:
    """Gives its function."""
    tiling, threads = kernel.tiling, ""
    if isinstance(tiling, GpuTiling):
        grid, threads = grid_of(tiling), f"workgroup_size = [{tiling.threads}, 1, 1]"
    else:
        grid = tiling.workgroups, 1
    text = _EMPTY_KERNEL.format(name=name, layout=_layout(kernel), grid=grid, threads=threads)
    parsed = ir.Module.parse(text)
    module.body.append(source := parsed.body.operations[0])
    for op in (source, *within(source)):
        op.location = ir.Location.current
    (function,) = (op for op in within(source) if op.name == func.FuncOp.OPERATION_NAME)
    return function


def _bound_buffers(kernel: Kernel) -> list[Any]:
    layout, count = ir.Attribute.parse(_layout(kernel)), len(kernel.buffers)
    types = (memory.buffer_type(type.dtype, type.size) for type in kernel.buffers)
    return [
        hal.interface_binding_subspan(type, layout, (place - 1) % count, [])
        for place, type in enumerate(types)
    ]


def add_kernel(
    module: Any,
    name: str,
    kernel: Kernel,
    locations: Sequence[Any],
    features: Collection[str],
    backend: str = "llvm-cpu",
) -> None:
    """`locations` are those of its terms. All else gets the current one. `features` are a CPU's."""
    function, tiling = _add_empty_kernel(module, name, kernel), kernel.tiling
    with ir.InsertionPoint.at_block_terminator(function.regions[0].blocks[0]):
        buffers = _bound_buffers(kernel)
        if isinstance(tiling, GpuTiling):
            _GPU_WRITERS[tiling.strategy](GpuEmitter(kernel, buffers, locations, backend))
        else:
            _CPU_WRITERS[tiling.strategy](CpuEmitter(kernel, buffers, locations, features))
            _move_tables_to_memory(function)
            replace_library_calls(lambda: within(function), features)
