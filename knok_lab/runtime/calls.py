"""A user's call: from their arguments to typed arrays, and from results back into them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from knok_lab.compiler.binary import Binary, IreeBinary, NativeBinary
from knok_lab.ir.errors import ArgumentError
from knok_lab.ir.nodes import Layout
from knok_lab.language.signature import Parameter, Signature, Sizes
from knok_lab.locks import new_lock
from knok_lab.runtime.variables import Variable

if TYPE_CHECKING:
    from knok_lab.runtime.executable import Executable
    from knok_lab.runtime.native.executable import NativeExecutable

Run = Callable[[Sequence[Any]], Sequence[Any]]  # from arguments to results

_UPDATING_ARRAYS = new_lock()  # NumPy's arrays have no lock of their own


def load(binary: Binary, driver: str) -> Executable | NativeExecutable:
    """Each kind of runtime is slow to import, so that waits until it is needed."""
    if isinstance(binary, NativeBinary):
        from knok_lab.runtime.native.executable import NativeExecutable

        return NativeExecutable(binary, driver)
    assert isinstance(binary, IreeBinary)
    return load_module(binary, driver)


def load_module(binary: IreeBinary, driver: str) -> Executable:
    from knok_lab.runtime import on_gpu, on_host

    is_local = driver.startswith("local")
    return (on_host.HostExecutable if is_local else on_gpu.GpuExecutable)(binary, driver)


def _accept(parameter: Parameter, argument: Any, sizes: Sizes) -> Any:
    stays = type(argument) is Variable and not parameter.decides_shape
    if stays and argument.type.dtype is parameter.annotation.dtype:
        parameter.require_shape(argument.shape, str(argument.type), sizes)
        return argument
    return parameter.accept(argument, sizes)


def bind(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], Sizes]:
    """An array or a Variable of each parameter's type."""
    return signature.fit(signature.order(args, kwargs), _accept)


def _overlap(first: Any, second: Any) -> bool:
    are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.shares_memory(first, second) if are_arrays else first is second


def _writable_arguments(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Sequence[Any]:
    """The caller's own objects, in order, once the written ones are known to be writable."""
    if kwargs or len(args) < len(signature.parameters):
        args = signature.order(args, kwargs, writing=True)
    for place in signature.writes:
        parameter, argument = signature.parameters[place], args[place]
        dtype = parameter.annotation.dtype
        if not isinstance(argument, np.ndarray | Variable):
            problem, hint = f"a {type(argument).__name__}", "Pass a NumPy array or a Variable."
        elif argument.dtype != dtype.dtype:
            problem = (
                f"{'a Variable' if type(argument) is Variable else 'an array'} of {argument.dtype}"
            )
            hint = f"It is updated in place, so make it {dtype.numpy_name} to begin with."
        elif isinstance(argument, np.ndarray) and not argument.flags.writeable:
            problem, hint = "a read-only array", "Pass a copy of it."
        else:
            continue
        raise ArgumentError(f"{parameter} cannot be written to {problem}", hint)
    variables = {id(args[place]) for place in signature.writes if type(args[place]) is Variable}
    if len(variables) < len(signature.writes):
        signature.require_apart(args, _overlap)
    return args


def _locks_for(signature: Signature, arguments: Sequence[Any]) -> list[Any]:
    """Every thread takes them in the same order, so that no two wait for each other."""
    locks = [argument.lock for argument in arguments if type(argument) is Variable]
    for place in signature.writes:
        is_array = type(arguments[place]) is not Variable
        if is_array and signature.parameters[place].annotation.mode == "InOut":
            locks.append(_UPDATING_ARRAYS)
    return sorted(locks, key=id)


def run_then_write(run: Run, writes: Sequence[int], arguments: Sequence[Any]) -> Sequence[Any]:
    """An update by way of `run`, whose last results are the new values of the written arguments."""
    results = run(arguments)
    for place, new in zip(reversed(writes), reversed(results), strict=False):
        if isinstance(arguments[place], Variable):
            arguments[place].contents = new
        else:
            arguments[place][...] = new
    return results


def updater(executable: Any, writes: Sequence[int]) -> Run:
    """What runs the executable and updates its arguments: in place, if it can do that."""
    return getattr(executable, "update", None) or partial(run_then_write, executable, writes)


def no_shortcut(*_: Any) -> Any:
    return NotImplemented


def shortcut_of(executable: Any, layout: Layout) -> Callable[..., Any]:
    """A function that makes a user's whole call, or else gives `NotImplemented`."""
    return (hasattr(executable, "shortcut") and executable.shortcut(layout)) or no_shortcut


def make_call(
    update: Run,
    arrays: Sequence[Any],
    signature: Signature,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Sequence[Any]:
    """Run on `arrays`, which `bind` made from the caller's arguments, and update the written ones.

    A call that fails has changed nothing. Calls that use the same Variable take turns.
    """
    if signature.writes:
        given, arrays = _writable_arguments(signature, args, kwargs), list(arrays)
        for place in signature.writes:
            arrays[place] = given[place]
    held = []
    try:
        for lock in _locks_for(signature, arrays):
            lock.acquire()
            held.append(lock)
        return update(arrays)
    finally:
        for lock in held:
            lock.release()
