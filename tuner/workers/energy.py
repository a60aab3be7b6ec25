"""Energy and power of an NVIDIA GPU, from NVML's energy counter. It changes no GPU setting."""

import statistics
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tunefork.tuner.errors import DeviceError, require_positive
from tunefork.tuner.results.result import FUNCTION_DEVICE
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.workers.observers import Observer

_POLL_SECONDS = 0.002
_CALIBRATION_SECONDS = 1.0
_SEARCH_UPDATES = 3
"""The first update after a start includes earlier work, so this leaves one or two to use."""


class Energy(Observer):
    """An observer that measures the energy use of an NVIDIA GPU. It needs the `energy` extra.

    It reports the metrics `power_w`, the GPU's power while a configuration runs, and `energy_j`,
    the energy of one launch. The GPU updates its counter about ten times a second, and a reading
    during the search lasts for three updates.

    Args:
        final_seconds: The duration of each of the two readings that a finalist gets.
        gpu: The GPU's UUID, as `nvidia-smi -L` shows it. Only a `Function` on a machine with
            several GPUs needs it, since a kernel's GPU is found by its PCI address.
    """

    def __init__(self, *, final_seconds: float = 1.0, gpu: str | None = None) -> None:
        require_positive("final_seconds", final_seconds, optional=False)
        self.final_seconds, self.gpu = final_seconds, gpu

    def check(self, device: Device) -> None:
        _EnergyCounter(device, self.gpu)

    def open(self, device: Device) -> None:
        self._counter = _EnergyCounter(device, self.gpu)
        self._counter.start()
        time.sleep(_CALIBRATION_SECONDS)
        moments, _ = self._counter.stop()
        # A poll can be tens of milliseconds late, so one short reading cannot time its updates.
        self._period = float(np.median(np.diff(moments)))
        self.seconds = _SEARCH_UPDATES * self._period

    def start(self) -> None:
        self._counter.start()

    def stop(self, times_ms: Sequence[float]) -> dict[str, float]:
        _, joules = self._counter.stop()
        # The median ignores the rise in power at the start, and an update that a poll missed.
        power_w = float(np.median(np.diff(joules))) / self._period
        return {"energy_j": power_w * statistics.median(times_ms) / 1000, "power_w": power_w}


class _EnergyCounter:
    """Polls the counter in a thread, and records each update."""

    def __init__(self, device: Device, uuid: str | None) -> None:
        try:
            import pynvml
        except ImportError:
            raise DeviceError(
                "it needs tunefork's extra `energy`; in a clone of tunefork: "
                "pip install '.[energy]'"
            ) from None
        self._nvml: Any = pynvml
        if not device._pci_address and device.name != FUNCTION_DEVICE:
            raise DeviceError(f"NVML reads only NVIDIA GPUs, and {device.name} is not one")
        try:
            pynvml.nvmlInit()
            self._handle = self._find(device, uuid)
            self._read()
        except pynvml.NVMLError as error:
            raise DeviceError(
                f"NVML cannot read the energy of {device.name} ({error}); it needs NVIDIA's "
                "driver, and a Volta or later GPU"
            ) from None

    def start(self) -> None:
        self._updates: list[tuple[float, float]] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._poll, args=[self._read()], daemon=True)
        self._thread.start()

    def stop(self) -> tuple[list[float], list[float]]:
        """The time and the value of each update since `start`."""
        self._stopping.set()
        self._thread.join()
        if len(self._updates) < 2:
            raise DeviceError("NVML's energy counter was updated too rarely to give a reading")
        return [moment for moment, _ in self._updates], [joules for _, joules in self._updates]

    def _find(self, device: Device, uuid: str | None) -> object:
        if uuid:
            return self._nvml.nvmlDeviceGetHandleByUUID(uuid)
        if device._pci_address:
            return self._nvml.nvmlDeviceGetHandleByPciBusId(device._pci_address)
        if self._nvml.nvmlDeviceGetCount() != 1:
            raise DeviceError("say which GPU the function uses, as in Energy(gpu='GPU-1a2b...')")
        return self._nvml.nvmlDeviceGetHandleByIndex(0)

    def _poll(self, last: float) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            if (joules := self._read()) != last:
                self._updates.append((time.monotonic(), last := joules))

    def _read(self) -> float:
        return float(self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)) / 1000
