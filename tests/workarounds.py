"""How to switch off each workaround for a fault of IREE's, and the test that then fails.

A row maps dotted names to what stands in for them. Those in `lowering`, `worker` and `pipeline` are
replaced in the compiler's worker, and the others where the graph is called. On the CPU, IREE forms
the kernels, except in the rows for `worker`.
"""

import contextlib
import importlib
import os
import sys
import tempfile
from unittest import mock

import ml_dtypes
import numpy as np

F32, F64 = np.float32, np.float64


def same(x, *_, **__):
    return x


def nothing(*_, **__):
    return None


def no_values(*_, **__):
    return set()


def emit(name):
    return importlib.import_module(f"knok_lab.worker.emit.{name}")


def without_rule(name):
    from knok_lab.transforms.legalize import RULES

    return {"transforms.legalize.RULES": [rule for rule in RULES if rule.__name__ != name]}


def without_flags(word):
    from knok_lab.compiler.tuning import PORTABLE_FLAGS

    return {"compiler.tuning.PORTABLE_FLAGS": [flag for flag in PORTABLE_FLAGS if word not in flag]}


def irees_own(**ops):
    """For each of these primitives, the one op of MLIR that is named."""

    def apply(name):
        dialect, _, op = name.partition(".")
        builder = getattr(importlib.import_module(f"iree.compiler.dialects.{dialect}"), op)
        return lambda x, *others: x.apply(builder, *others)

    def element_rules(backend):
        ours = emit("elements").element_rules(backend)
        return ours | {primitive: apply(name) for primitive, name in ops.items()}

    return {"worker.emit.module.element_rules": element_rules}


def plain_conversion(widens):
    def convert(x, dtype=None):
        arith, types = emit("scalars").arith, importlib.import_module("knok_lab.ir.types")
        return x.cast(arith.extf, types.f32) if widens else x.cast(arith.truncf, dtype)

    return convert


def reduced_in_lanes(type, x, axes):
    return emit("rules").reduced_product(type, x, axes)


def product_in_a_loop(type, x, axes):
    return emit("rules").TENSOR_RULES["prod"](type, x, axes)


def tensor_rule(name, rule):
    def lookup(op):
        return rule if op == name else emit("rules").TENSOR_RULES[op]

    rules = mock.MagicMock(__contains__=lambda _, op: op in emit("rules").TENSOR_RULES)
    rules.__getitem__.side_effect = lookup
    return {"worker.emit.module.TENSOR_RULES": rules}


def unfenced_in(rule):
    """Takes the fences out of one function of `worker/emit/rules.py`."""

    def fenced(x):
        return x if sys._getframe(1).f_code.co_name == rule else emit("tensors").fenced(x)

    return {"worker.emit.rules.fenced": fenced}


def untied_fills(name, reads, targets):
    from iree.compiler import ir
    from iree.compiler.dialects import flow

    (target,) = targets
    symbols = ir.ArrayAttr.get([ir.SymbolRefAttr.get([name, name])])
    tied = ir.ArrayAttr.get([ir.IntegerAttr.get(ir.IndexType.get(), len(reads) or -1)])
    operands = [*reads, target] if reads else []
    return [flow.dispatch([target.type], [], symbols, operands, [], [], tied_operands=tied)]


def irees_copy(self, buffer):
    flow = importlib.import_module("iree.compiler.dialects.flow")
    return flow.tensor_clone(self.tensors[buffer], [])


def forgetting_the_copies(self, arguments):
    from iree.runtime import VmVariantList

    references = VmVariantList(len(arguments))
    for place, send in self._senders:
        references.push_ref(send(arguments[place])[0])
    return references, []


WRONG, IMPORTED = "test_wrong_by_default.test_", "test_imported_numbers.test_"
FUNCTIONS = WRONG + "elementary_functions_are_good_to_a_few_last_places_everywhere"
APART = WRONG + "what_iree_would_fuse_badly_gets_two_kernels"
FORESEEN = WRONG + "what_iree_cannot_generate_is_foreseen"

# The replacements, then the test, then its arguments.
WORKAROUNDS = {
    "f64 stays f64": (without_flags("demote"), WRONG + "f64_is_not_computed_in_f32"),
    "precise sin": (irees_own(sin="math.sin"), FUNCTIONS, F32, "cpu"),
    "precise f64": (irees_own(tanh="math.tanh"), FUNCTIONS, F64, "cpu"),
    "precise power": (irees_own(power="math.powf"), WRONG + "powers_at_the_edges"),
    "portable functions": (irees_own(log="math.log", sin="math.sin"), FUNCTIONS, F32, "vulkan"),
    "guarded division": (
        irees_own(floor_divide="arith.divsi"),
        WRONG + "integer_division_never_traps",
        np.int32,
    ),
    "long sums": (
        {
            "transforms.legalize.split_all_but_rows": nothing,
            "worker.emit.rules.LONGEST_PLAIN_SUM": 2**62,
        },
        WRONG + "long_sums",
        (10**6 + 3, 3),
    ),
    "long rows": (
        {"worker.emit.rules.LONGEST_PLAIN_SUM": 2**62},
        WRONG + "long_sums",
        (3, 10**6 + 3),
    ),
    "long products": (
        without_rule("split_products"),
        WRONG + "long_products_running_sums_and_scatters",
    ),
    "long cumsums": (
        without_rule("split_long_cumsums"),
        WRONG + "long_products_running_sums_and_scatters",
    ),
    "long scatters": (
        {"transforms.legalize.widen_running_sums": nothing},
        WRONG + "long_products_running_sums_and_scatters",
    ),
    "16-bit sums": (
        without_rule("widen_narrow_types"),
        WRONG + "16_bit_sums_do_not_stall",
        ml_dtypes.bfloat16,
    ),
    "empty tensors": (without_rule("drop_empty"), WRONG + "a_product_of_no_terms"),
    "products in order": (
        tensor_rule("prod", reduced_in_lanes),
        WRONG + "floats_are_multiplied_in_order",
        "cpu",
    ),
    "range checks": (
        {"worker.emit.module._Emitter._require_range": lambda self, node, x: x},
        WRONG + "an_index_out_of_range_is_an_error_at_its_line",
        2**32,
    ),
    "bf16 by its bits": (
        {
            "worker.emit.elements._to_f32": plain_conversion(widens=True),
            "worker.emit.elements._to_half": plain_conversion(widens=False),
        },
        WRONG + "rounding_to_bf16_is_kept",
    ),
    "rounded products": (
        {"worker.emit.module._addends": no_values},
        WRONG + "a_product_is_rounded_before_it_is_subtracted",
    ),
    "updates of a copy": (
        {"worker.emit.rules.own_copy": lambda x: x.value},
        "test_calls.test_updates_leave_arguments_and_weights_alone",
    ),
    "values read two ways": (
        {"worker.emit.module.read_two_ways": no_values},
        WRONG + "fusion_keeps_values_whole",
        "outer difference",
        64,
    ),
    "strided slices": (
        {"worker.emit.rules.fenced": same},
        WRONG + "fusion_keeps_values_whole",
        "gather from a stride",
        64,
    ),
    "strided insertions": (
        {
            "worker.emit.rules.fenced": same,
            "worker.workarounds.failures.nested_insertions": no_values,
        },
        WRONG + "nested_insertions_keep_their_strides",
    ),
    "constant terms": (
        {"compiler.pipeline.require_sound": nothing},
        WRONG + "a_constant_term_is_added_every_time",
        "cpu:x86-64",
    ),
    "a second compile": (
        {"compiler.program.is_irees_failure": nothing},
        IMPORTED + "a_kernel_that_iree_cannot_generate_is_split",
    ),
    "packing apart": (
        {"worker.emit.module.packed_apart": same},
        "test_wrong_by_default.require_packed_attention",
        *(79, 4, "cpu:avx2"),
    ),
    "two outputs": (
        {"worker.workarounds.failures.products_with_two_outputs": no_values},
        FORESEEN,
        "two outputs",
    ),
    "a residual": (
        {"worker.workarounds.failures.products_that_meet_a_tensor": no_values},
        FORESEEN,
        "a residual",
    ),
    "large updates": ({"worker.emit.rules.fenced": same}, FORESEEN, "large updates"),
    "long chains": (
        {"worker.emit.module.chain_ends": no_values},
        WRONG + "a_long_chain_is_cut_into_kernels",
    ),
    "transposed products": (
        {"worker.emit.module.transposed_products": no_values},
        WRONG + "a_product_does_not_write_its_columns_as_rows",
    ),
    "a 16-bit rest": (
        {"worker.workarounds.failures.slices_of_computed_terms": no_values},
        FORESEEN,
        "a 16-bit rest",
    ),
    "16-bit factors": (unfenced_in("_product"), FORESEEN, "16-bit factors"),
    "a product's right side": (unfenced_in("_matmul"), APART, "a product's right side"),
    "windows": (unfenced_in("_covered"), APART, "windows"),
    "running totals": (unfenced_in("_cumsum"), APART, "running totals"),
    "borders of calls": (
        {"worker.emit.control.fenced": same},
        WRONG + "a_call_that_iree_inlines_keeps_its_result_whole",
    ),
    "no hoisted constants": (
        without_flags("const-e"),
        WRONG + "each_call_computes_a_constant_result_anew",
    ),
    "CUDA's context": (
        {"hardware.cuda.using": contextlib.nullcontext},
        "test_targets.test_a_thread_makes_cudas_context_its_own_for_a_call",
    ),
    "nested pads": (
        {"worker.workarounds.failures.nested_insertions": no_values},
        FORESEEN,
        "nested pads",
    ),
    "the stack": (
        {"worker.workarounds.failures.terms_too_large_for_the_stack": no_values},
        FORESEEN,
        "long rows",
    ),
    "a wait in each step": (
        {"worker.emit.control.settled": same},
        "test_control_flow.test_each_step_waits_for_the_one_before",
    ),
    "what a branch passes on": (
        {"worker.emit.control.settled": same},
        "test_control_flow.test_a_branch_may_pass_on_a_tensor_that_is_also_a_result",
    ),
    "stacks updated in place": (
        {"worker.emit.control.opaque": same},
        "test_control_flow.test_a_step_does_not_copy_the_whole_stack",
    ),
    "joins after loops": (
        {"worker.emit.control.placed_apart": same},
        "test_control_flow.test_a_loops_result_can_be_joined_to_another_tensor",
    ),
    "NaN by its bits": (
        {
            "worker.emit.elements._NAN_AWARE": {},
            "worker.emit.scalars.Scalar.equals": lambda a, b: a._equals(b),
        },
        "test_targets.test_metal_finds_nan_by_its_bits",
    ),
    "own shaders": (
        {"worker.emit.module._needs_own_shader": lambda node: False},
        WRONG + "threads_of_a_shader_do_not_race",
        "vulkan",
    ),
    "races found": (
        {
            "worker.emit.module._SHADERS_OF_THEIR_OWN": (),
            "compiler.pipeline.require_no_races": nothing,
        },
        WRONG + "threads_do_not_race_in_the_gradient_of_a_pool",
        "vulkan",
    ),
    "products in the VM": (
        {"worker.emit.module.reduced_product": product_in_a_loop},
        WRONG + "a_product_is_stored_beside_other_results",
        "vmvx",
    ),
    "no reordering": (
        {"compiler.pipeline.forbid_reordering": nothing},
        WRONG + "float_arithmetic_is_not_simplified",
        "vulkan",
    ),
    "hidden zeros": (
        {"worker.emit.module.with_hidden_zero": same},
        WRONG + "float_arithmetic_is_not_simplified",
        "vulkan",
    ),
    "hidden zeros in a plan": (
        {"worker.gpu.emitter.hidden_zero": lambda *zero: emit("scalars").literal(*zero)},
        WRONG + "float_arithmetic_is_not_simplified",
        "vulkan",
    ),
    "wrapping indices": (
        {"compiler.pipeline.allow_wrapping": nothing},
        "test_gpu_kernels.test_no_shader_promises_that_a_negative_offset_does_not_wrap",
    ),
    "hidden operands": (
        {"compiler.pipeline.hide_operands": nothing},
        WRONG + "float_arithmetic_is_not_simplified",
        "vmvx",
    ),
    "short rows in one warp": (
        {"compiler.pipeline.keep_short_rows_in_one_warp": nothing},
        "test_targets.test_every_warps_part_of_a_sum_is_read",
        "cuda",
    ),
    "old x86": ({"compiler.pipeline.replace_library_calls": nothing}, FUNCTIONS, F64, "cpu:x86-64"),
    "locations in products": (
        {
            "worker.emit.module.locate_implied_bodies": nothing,
            "compiler.pipeline.locate_implied_bodies": nothing,
        },
        "test_explorer.test_every_stage_links_each_op_to_the_one_that_made_it",
        "cpu",
    ),
    "locations of fused loops": (
        {"compiler.pipeline.locate_fused_loops": nothing},
        "test_explorer.test_a_fused_loop_is_linked_to_all_of_its_ops",
    ),
    "a softmax's lines": (
        {"worker.emit.module.subtracts_a_maximum": nothing},
        "test_profile.test_a_softmax_that_is_written_out_keeps_each_of_its_lines",
    ),
    "results of their own": (
        {"runtime.on_host.HostExecutable._unaliased": lambda self, results, inputs: results},
        "test_calls.test_results_share_memory_with_nothing",
    ),
    "16-byte alignment": (
        {"worker.emit.module.fit_to_arrays": nothing},
        "test_calls.test_arrays_on_any_16_byte_boundary",
    ),
    "lent arrays": (
        {"runtime.executable.Executable._send": forgetting_the_copies},
        "test_memory.test_several_arguments_that_must_be_copied",
        *("cpu", 1000),
    ),
    "a tensor for each kernel": (
        {"worker.emit.plans._dispatch": untied_fills},
        "test_plans.test_an_export_keeps_equal_tensors_apart",
    ),
    "reads before updates": (
        {"worker.emit.plans._Host._make_private": nothing},
        "test_plans.test_an_export_reads_a_tensor_before_it_updates_it",
    ),
    "copies by a kernel": (
        {"worker.emit.plans._Host._copy": irees_copy},
        "test_plans.test_an_export_leaves_its_arguments_alone",
    ),
    "subnormals in functions": (
        {"worker.cpu.emitter.cpu_rules": lambda: emit("elements").element_rules("llvm-cpu")},
        "test_native_calls.test_functions_take_and_give_subnormals",
        F32,
    ),
    "imported gathers": (
        {"worker.imported.reading.clamp_reads": nothing},
        IMPORTED + "a_gather_clamps",
        "cpu",
    ),
    "imported scatters": (
        {"worker.imported.reading.drop_stray_updates": nothing},
        IMPORTED + "a_scatter_drops_what_does_not_fit",
        "cpu",
    ),
    "imported functions": (
        {"worker.imported.safeguards.replace_scalar_ops": nothing},
        IMPORTED + "elementary_functions",
        "f32",
    ),
    "imported cosh": (
        {"worker.imported.reading.keep_chlo_whole": nothing},
        IMPORTED + "elementary_functions",
        "f32",
    ),
    "imported sums": (
        {"worker.imported.safeguards.keep_digits": nothing},
        IMPORTED + "long_and_16_bit_sums_keep_their_digits",
    ),
    "imported products": (
        {"worker.imported.safeguards._round_products": nothing},
        IMPORTED + "a_product_is_rounded_before_it_is_subtracted",
    ),
    "imported branches": (
        {"worker.imported.safeguards.settled": same},
        IMPORTED + "branches_and_loops_may_pass_on_a_tensor_that_is_also_a_result",
    ),
    "imported fences": (
        {"worker.imported.safeguards.fence": nothing},
        IMPORTED + "fusion_keeps_values_whole",
    ),
}


@contextlib.contextmanager
def switched_off(name, in_compiler):
    with contextlib.ExitStack() as patches:
        for target, replacement in WORKAROUNDS[name][0].items():
            if target.startswith(("worker.", "compiler.pipeline.")) == in_compiler:
                patches.enter_context(mock.patch(f"knok_lab.{target}", replacement))
        yield


def complaint_without(name):
    """What the workaround's test says when it is off. This may crash, so it runs in a worker."""
    import pytest

    from knok_lab import KnokError, workers

    _, test, *arguments = WORKAROUNDS[name]
    module, _, function = test.partition(".")
    run = getattr(importlib.import_module(module), function)
    compiler = workers.compiler_worker
    compiler._command[-1] = "altered_compiler"
    compiler.call("switch_off", name)
    is_planned = module == "test_gpu_kernels" or any(
        target.startswith(("worker.cpu.", "worker.gpu.", "worker.emit.plans."))
        for target in WORKAROUNDS[name][0]
    )
    with (
        tempfile.TemporaryDirectory() as cache,
        switched_off(name, in_compiler=False),
        mock.patch("knok_lab.runtime.instance.Instance.has_plan", is_planned),
        mock.patch("knok_lab.compiler.client.helping_compilers", lambda cores: []),
    ):
        os.environ["KNOK_LAB_CACHE"] = cache
        try:
            run(*arguments)
        except (AssertionError, KnokError, RuntimeError, pytest.fail.Exception) as error:
            return f"{type(error).__name__}: {error}"
    return ""
