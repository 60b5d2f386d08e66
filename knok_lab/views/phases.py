"""The timeline from knok's IR to assembly, and what happens at each step."""

from knok_lab.ir.stages import CONFIGURED, DISPATCHED, GENERATED, STAGES, position

_TEXTS = {
    "ir": (
        "knok IR",
        "Tracing ran your Python once and recorded every op with its exact type. Python's loops "
        "are unrolled, and ops such as softmax are calls to small graphs of their own.",
    ),
    "rewrites": (
        "rewrites",
        "knok-lab inlines calls, folds constants and removes repeated and unused work. It then "
        "splits long sums and widens 16-bit arithmetic, so that IREE loses no digits.",
    ),
    "input": (
        "linalg",
        "Each op becomes MLIR, mostly of the linalg dialect: a nest of loops with a map from the "
        "loops to each operand's indices. Tensors are still values with no place in memory.",
    ),
    "abi": (
        "abi",
        "IREE wraps the function so that a program can call it. Arguments arrive as buffer views, "
        "which carry a shape and a type, and are imported as tensors.",
    ),
    "preprocessing": (
        "prepare",
        "The module is tied to a device, whose description now appears at the top. Passes named "
        "in a preprocessing flag would run here.",
    ),
    "global-optimization": (
        "optimize",
        "Ops are simplified across the whole function. Axes of size 1 are dropped, transposes are "
        "pushed into their neighbours, and most named ops turn into linalg.generic.",
    ),
    "dispatch-creation": (
        "fuse",
        "Ops are fused into dispatches, each of which becomes one kernel. Values inside a dispatch "
        "can stay in registers, while those that pass between two are written to memory.",
    ),
    "flow": (
        "flow",
        "Each dispatch's body moves out into an executable, and equal ones are merged. What is "
        "left of the function is the list of kernels to launch and the tensors between them.",
    ),
    "stream": (
        "stream",
        "Tensors become ranges of bytes, and temporary ones are packed into a shared buffer. "
        "Launches are put in order, and those that need not wait for each other run together.",
    ),
    "executable-sources": (
        "bind",
        "Each kernel gets a variant for the target. Its arguments become numbered bindings, "
        "which the runtime will point at buffers.",
    ),
    "executable-configurations": (
        "tile",
        "Each kernel gets tile sizes, written as lowering_config, for workgroups and vectors. "
        "On the CPU, knok-lab then replaces those for which it knows better ones.",
    ),
    "executable-targets": (
        "codegen",
        "The tiles are applied: loops are split, vectorized and unrolled, and tensors become "
        "memory. The kernels end in the dialect of the target, such as LLVM or SPIR-V.",
    ),
    "hal": (
        "hal",
        "The kernels are linked and assembled into a binary. The rest becomes calls to the "
        "hardware layer, which allocate buffers and record commands.",
    ),
    "vm": (
        "vm",
        "The code that launches the kernels becomes instructions for IREE's small virtual "
        "machine. This module, stored as bytecode, is what the runtime loads.",
    ),
    "assembly": (
        "assembly",
        "This is the code that the device runs, one function for each kernel. On a CPU most "
        "instructions keep their source; on a GPU, only their kernel.",
    ),
}

# Where knok-lab makes the plan, these stand in for the texts above.
_NOT_RUN = " A call skips this: knok-lab plans its kernels."
_PLANNED_TEXTS = {
    **{name: _TEXTS[name][1] + _NOT_RUN for name in STAGES[1 : position(DISPATCHED)]},
    DISPATCHED: (
        "knok-lab's plan fuses ops into kernels, and writes their loops. Values inside a kernel "
        "stay in registers, while those that pass between two are written to memory."
    ),
    "flow": "Kernels that are equal appear once. The function lists their launches.",
    CONFIGURED: "IREE would choose tile sizes here, but these kernels have their loops already.",
}
_ONLY_IREES = " Only IREE's own runtime executes this host code, as in an export."
_NATIVE_TEXTS = {
    **{
        name: _PLANNED_TEXTS.get(name, _TEXTS[name][1]) + _ONLY_IREES
        for name in (DISPATCHED, "flow", "stream", "hal", "vm")
    },
    GENERATED: (
        "Each kernel is lowered to the LLVM dialect, and functions such as tanh become "
        "polynomials. LLVM makes the machine code that a call runs from this."
    ),
}

OWN_STEPS = 2  # the first ones, which imported MLIR does not go through
TIMELINE = [
    {"name": name, "label": _TEXTS[name][0], "about": _TEXTS[name][1]}
    for name in ("ir", "rewrites", *STAGES, "assembly")
]
PLANNED_TIMELINE = [x | {"about": _PLANNED_TEXTS.get(x["name"], x["about"])} for x in TIMELINE]
NATIVE_TIMELINE = [
    x | {"about": _NATIVE_TEXTS.get(x["name"], x["about"])} for x in PLANNED_TIMELINE
]
