"""A user's call: from their arguments to typed arrays, and from results back into them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from knok_lab.compiler.binary import Binary
from knok_lab.ir.errors import ArgumentError
from knok_lab.language.signature import Parameter, Signature, Sizes
from knok_lab.locks import new_lock
from knok_lab.runtime.variables import Variable

if TYPE_CHECKING:
    from knok_lab.runtime.executable import Executable

_UPDATING_ARRAYS = new_lock()  # NumPy's arrays have no lock of their own


def load(binary: Binary, driver: str) -> Executable:
    from knok_lab.runtime import on_gpu, on_host  # IREE's runtime is slow to import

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


def run_and_write(
    run: Callable[[Sequence[Any]], list[Any]],
    arrays: Sequence[Any],
    signature: Signature,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> list[Any]:
    """Run on `arrays`, and then update the caller's written arguments.

    A call that fails has changed nothing. Calls that update the same data take turns.
    """
    if not signature.writes:
        return run(arrays)
    arguments = _writable_arguments(signature, args, kwargs)
    held = []
    try:
        for lock in _locks_for(signature, arguments):
            lock.acquire()
            held.append(lock)
        results = run(arrays)
        for place, new in zip(reversed(signature.writes), reversed(results), strict=False):
            if isinstance(arguments[place], Variable):
                arguments[place].contents = new
            else:
                arguments[place][...] = new
        return results
    finally:
        for lock in held:
            lock.release()
