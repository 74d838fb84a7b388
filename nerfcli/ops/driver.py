"""The few calls to the CUDA driver: load an image and launch its kernels, each with its status checked."""

from functools import cache
from types import ModuleType
from typing import Any

import torch

from nerfcli.errors import NerfError

# Torch's default stream. An environment variable of cuda.bindings can give its usual handle, 0, another meaning.
LEGACY_STREAM = 1


@cache
def _bindings() -> ModuleType:
    from cuda.bindings import driver

    return driver


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_bindings(), name)(*arguments)
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise torch.OutOfMemoryError(f"CUDA ran out of memory in {name}.")
    if status.name != "CUDA_SUCCESS":
        raise NerfError(f"The CUDA driver failed in {name}, with {status.name}. Run `nerfcli doctor`.")
    return results[0] if results else None


def version() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    number = _call("cuDriverGetVersion")
    return number // 1000, number % 1000 // 10


def architecture(device: torch.device) -> int:
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


class Context:
    """A device's primary context, which is also torch's.

    Each call makes it current and then restores the thread's own: autograd's threads and the viewer's may have none,
    or another device's.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        _call("cuInit", 0)
        self._handle = _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", device.index or 0))

    def _call_inside(self, name: str, *arguments: Any) -> Any:
        _call("cuCtxPushCurrent", self._handle)
        try:
            return _call(name, *arguments)
        finally:
            _call("cuCtxPopCurrent")

    def load(self, image: bytes, names: list[str]) -> dict[str, Any]:
        module = self._call_inside("cuModuleLoadData", image)
        return {name: self._call_inside("cuModuleGetFunction", module, name.encode()) for name in names}

    def launch(self, function: Any, blocks: tuple[int, int], threads: int, values: tuple, types: tuple) -> None:
        """On torch's current stream. `types` holds the ctypes type of each of the `values`, or None for a structure."""
        stream = _bindings().CUstream(torch.cuda.current_stream(self.device).cuda_stream or LEGACY_STREAM)
        self._call_inside("cuLaunchKernel", function, *blocks, 1, threads, 1, 1, 0, stream, (values, types), 0)
