"""Running on a GPU: arguments are uploaded, and results stay there until they are read."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from knok_lab.ir.types import TensorType
from knok_lab.runtime.devices import Device
from knok_lab.runtime.executable import Executable, Inputs, Receiver, Sender
from knok_lab.runtime.timing import Samples, measure
from knok_lab.runtime.transfers import Resident, download, upload


def _placed(device: Device, given: Any, type: TensorType) -> Resident:
    if isinstance(given, Resident) and given.device is device:
        return given
    return upload(device, [type], [given])[0]


class GpuExecutable(Executable):
    def place(self, given: Any, type: TensorType) -> Resident:
        return _placed(self.device, given, type)

    def _sender(self, type: TensorType) -> Sender:
        device = self.device

        def send(given: Any) -> tuple[Any, Resident]:
            resident = _placed(device, given, type)
            return resident.view.ref, resident

        return send

    def _send(self, arguments: Sequence[Any]) -> Inputs:
        """The arrays go up together."""
        arrays = {k: x for k, x in enumerate(arguments) if isinstance(x, np.ndarray) and x.size}
        types = [self.binary.inputs[place] for place in arrays]
        placed = dict(zip(arrays, upload(self.device, types, list(arrays.values())), strict=True))
        return super()._send([placed.get(place, x) for place, x in enumerate(arguments)])

    def _downloaded(self, results: list[Any]) -> list[Any]:
        """The new values of written arguments stay on the device."""
        returned = enumerate(results[: len(results) - self.binary.written])
        tensors = {place: x for place, x in returned if isinstance(x, Resident)}
        arrays = dict(zip(tensors, download(self.device, list(tensors.values())), strict=True))
        return [arrays.get(place, x) for place, x in enumerate(results)]

    def _receiver(self, type: TensorType) -> Receiver:
        device = self.device
        return lambda view: Resident(device, view, type)

    def _run(self, inputs: Inputs) -> Any:
        with self.device.in_use():
            return super()._run(inputs)

    def launch(self, arguments: Sequence[Any]) -> list[Any]:
        """A call whose results all stay on the device."""
        inputs = self._send(arguments)
        outputs = self._interruptibly(self._run, inputs) if self._is_long else self._run(inputs)
        return self._receive(outputs)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        return self._downloaded(self.launch(arguments))

    def time(
        self, arguments: Sequence[Any], budget: float, first: float | None = None
    ) -> dict[str, Samples]:
        calls: list[dict[str, float]] = []
        whole = measure(lambda: calls.append(self.phases(arguments)), budget)
        timed = calls[-len(whole.seconds) :]
        return {"run": whole} | {k: Samples(tuple(call[k] for call in timed)) for k in timed[0]}

    def phases(self, arguments: Sequence[Any]) -> dict[str, float]:
        """The seconds that each part of one call takes. Each waits for the device."""
        start = time.perf_counter()
        inputs = self._send(arguments)
        sent = time.perf_counter()
        outputs = self._run(inputs)
        ran = time.perf_counter()
        self._downloaded(self._receive(outputs))
        return {
            "upload": sent - start,
            "kernels": ran - sent,
            "download": time.perf_counter() - ran,
        }
