"""The 13 cases and the large programs, and their times on a GPU beside PyTorch's."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import peers
import programs
import workloads

from knok_lab.runtime.timing import measure

_SECONDS, _PROFILED_CALLS = 0.08, 5
COLUMNS = "kernels", "on the device", "from NumPy"


class TimedCase(NamedTuple):
    graph: Callable
    inputs: Callable
    torch_function: Callable


def _program(name):
    sizes = programs.PROGRAMS[name].large
    return TimedCase(
        lambda: programs.with_knok_lab(name, sizes).func,
        partial(programs.inputs_of, name, sizes),
        partial(programs.torch_function, name),
    )


CASES = {
    x.name: TimedCase(x.graph, x.inputs, partial(peers.torch_function, x))
    for x in workloads.THIRTEEN
} | {name: _program(name) for name in programs.PROGRAMS}


def _kernel_seconds(call):
    """From PyTorch's profiler, which sees all of a process's CUDA kernels. 0 if there are none."""
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as found:
        for _ in range(_PROFILED_CALLS):
            call()
    kernels = (event for event in found.events() if "Memcpy DtoH" not in event.name)
    return sum(event.self_device_time_total for event in kernels) * 1e-6 / _PROFILED_CALLS


def _seconds(on_device, from_numpy):
    """One for each of `COLUMNS`."""
    from_numpy()
    calls = [measure(call, _SECONDS).median for call in (on_device, from_numpy)]
    return _kernel_seconds(on_device), *calls


def our_seconds(executable, inputs):
    placed = [
        executable.place(*pair) for pair in zip(inputs, executable.binary.inputs, strict=True)
    ]
    return _seconds(partial(executable.launch, placed), partial(executable, inputs))


def torchs_seconds(name):
    import torch

    torch.backends.cudnn.allow_tf32 = False
    function, inputs = CASES[name].torch_function(), CASES[name].inputs()
    torch.set_grad_enabled("training" in name)

    def uploaded():
        return [torch.from_numpy(x).cuda() for x in inputs]

    def on_device(tensors=uploaded()):  # noqa: B008
        function(*tensors)
        torch.cuda.synchronize()

    return _seconds(
        on_device, lambda: peers.each_result(function(*uploaded()), lambda y: y.cpu().numpy())
    )
