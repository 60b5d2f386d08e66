"""A module that is loaded into IREE's runtime, and the path that its calls take."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import iree.runtime as iree
import numpy as np

from knok_lab.compiler.binary import ENTRY, IreeBinary
from knok_lab.ir.captured import Captured
from knok_lab.ir.errors import KnokError, RunError
from knok_lab.ir.types import Array, TensorType, as_dtype, i32
from knok_lab.locks import lock_that_delays_fork
from knok_lab.runtime.devices import device_for, element_code, signless
from knok_lab.runtime.timing import Samples, measure
from knok_lab.runtime.variables import Variable

_INTERRUPTIBLE_SECONDS = 0.015  # estimated, and a large run can take many times its estimate
_STATUS = TensorType(i32, ())
_BufferView, _List = iree.HalBufferView, iree.VmVariantList

# IREE does not keep lent memory alive, so each reference travels with the memory's owner.
Sender = Callable[[Any], tuple[Any, Any]]  # from an argument to a reference and its owner
Inputs = tuple[Any, list[Any]]  # IREE's list of references, and their owners
Receiver = Callable[[Any], Any]  # from a buffer view to a result


def reason_of(error: Exception) -> str:
    """An error of IREE's runtime, without its source file and its stack."""
    return "; ".join(str(error).partition("\n")[0].split("; ")[1:3]) or str(error)


class Executable:
    """Safe to call from several threads. Subclasses say how tensors reach the device and return."""

    def __init__(self, binary: IreeBinary, driver: str) -> None:
        binary.require_hardware(driver)
        self.binary, self.driver = binary, driver
        self._is_long = binary.seconds > _INTERRUPTIBLE_SECONDS
        self._load()

    def _sender(self, type: TensorType) -> Sender:
        raise NotImplementedError

    def _receiver(self, type: TensorType) -> Receiver:
        raise NotImplementedError

    def place(self, given: Any, type: TensorType) -> Any:
        """An array or a GPU's tensor, in this device's memory."""
        raise NotImplementedError

    def _load(self) -> None:
        binary = self.binary
        self._process = os.getpid()
        self._lock = lock_that_delays_fork()
        try:
            self.device = device = device_for(self.driver)
            with device.in_use():
                module = iree.VmModule.copy_buffer(device.instance, binary.bytecode)
                self._context = iree.VmContext(device.instance, [device.module, module])
        except (RuntimeError, ValueError, IndexError) as error:
            raise self._failure("load", error) from None
        # An artifact or an edited stage has the graph's own name.
        exported = (name for name in module.function_names if name not in ("__init", "__deinit"))
        self.entry = next(exported, ENTRY)
        self._function = module.lookup_function(self.entry)
        self._weights = [
            self._sender(TensorType(as_dtype(array.dtype), array.shape))(array)
            for array in map(Captured.in_row_major_order, binary.weights)
            if array.size
        ]
        self._senders = [(k, self._sender(t)) for k, t in enumerate(binary.inputs) if t.size]
        self._receivers = [self._receiver(type) if type.size else None for type in binary.outputs]
        self._receive_status = self._receiver(_STATUS)

    def _send(self, arguments: Sequence[Any]) -> Inputs:
        """Keep what this gives until the results have been read: they may be views of it."""
        references, owners = _List(len(arguments) + len(self._weights)), []
        for place, send in self._senders:
            x = arguments[place]
            reference, owner = send(x.on(self) if type(x) is Variable else x)
            references.push_ref(reference)
            owners.append(owner)
        for reference, _ in self._weights:
            references.push_ref(reference)
        return references, owners

    def _run(self, inputs: Inputs) -> Any:
        """It returns when the device has finished."""
        outputs = _List(len(self._receivers) + 1)
        try:
            with self._lock:
                self._context.invoke(self._function, inputs[0], outputs)
        except (RuntimeError, ValueError, IndexError) as error:
            raise self._failure("run", error) from None
        return outputs

    def _receive(self, outputs: Any) -> list[Any]:
        results: list[Any] = []
        place = 0
        for receive in self._receivers:
            if receive:
                results.append(receive(outputs.get_as_object(place, _BufferView)))
                place += 1
            else:
                type = self.binary.outputs[len(results)]
                results.append(np.empty(type.shape, type.dtype.dtype))
        if self.binary.checks:
            number = int(
                np.asarray(self._receive_status(outputs.get_as_object(place, _BufferView)))
            )
            if check := self.binary.checks.get(number):
                raise check.error()
        return results

    def __call__(self, arguments: Sequence[Any]) -> list[Array]:
        """`arguments` are arrays and Variables that already have the parameters' types."""
        raise NotImplementedError

    def time(
        self, arguments: Sequence[Any], budget: float, first: float | None = None
    ) -> dict[str, Samples]:
        """The times of a whole `run`, and of its phases if it has any."""
        return {"run": measure(lambda: self(arguments), budget, first)}

    def require_results(self, arguments: Sequence[Any]) -> None:
        """A call must really give the types that the binary declares, whatever their signs."""
        types = [t for t in self.binary.outputs if t.size] + (
            [_STATUS] if self.binary.checks else []
        )
        outputs = self._run(self._send(arguments))
        views = (outputs.get_as_object(place, _BufferView) for place in range(len(outputs)))
        given = [(tuple(view.shape), signless(int(view.element_type))) for view in views]
        if given != [(type.shape, element_code(type)) for type in types]:
            hint = f"Its results must stay {', '.join(map(str, types))}."
            raise RunError(f"{self.binary.name} gives other types than it should", hint)

    def _failure(self, verb: str, error: Exception) -> KnokError:
        return RunError(f"IREE could not {verb} {self.binary.name}", reason_of(error))

    def _interruptibly(self, run: Callable[[Inputs], Any], inputs: Inputs) -> Any:
        """Run in another thread, since native code ignores Ctrl-C but waiting for it does not.

        If interrupted, that thread runs on. It holds the inputs and the weights until it is done.
        """
        outcome: Future[Any] = Future()

        def settle() -> None:
            try:
                outcome.set_result(run(inputs))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=settle, daemon=True).start()
        return outcome.result()
