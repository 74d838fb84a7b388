"""Launches that are checked against the kernel's own parameters, since the driver would take any bytes."""

import ctypes
import re
from typing import NamedTuple

import torch
from torch import Tensor

from nerfcli.ops.cuda.driver import Context
from nerfcli.ops.cuda.sources import Program

THREADS_IN_A_BLOCK = 128  # few, so that a batch of a few thousand rays still spreads over the multiprocessors
ROW_ALIGNMENT = 16  # encoder.cu reads its rows of `Value` up to this many bytes at a time

_KERNEL = re.compile(r"^KERNEL (\w+)\(([^)]*)\)", re.MULTILINE)
_PARAMETER = re.compile(r"(const )?(\w[\w ]*?)(\*?) (\w+)(?:,|$)")
_SCALARS = {"int": ctypes.c_int, "Index": ctypes.c_longlong, "float": ctypes.c_float}
_ELEMENTS = {
    "float": torch.float32,
    "Half": torch.float16,
    "Index": torch.int64,
    "unsigned char": torch.uint8,
    "bool": torch.bool,
    "Level": torch.int32,
}


class Parameter(NamedTuple):
    name: str
    ctype: type
    dtype: torch.dtype | None = None  # of a pointer's elements
    written: bool = False
    alignment: int = 1


def signatures(program: Program) -> dict[str, list[Parameter]]:
    macros = dict(program.macros)

    def parameter(const: str, kind: str, pointer: str, name: str) -> Parameter:
        if pointer:
            alignment = ROW_ALIGNMENT if kind == "Value" else 1
            return Parameter(name, ctypes.c_void_p, _ELEMENTS[macros.get(kind, kind)], not const, alignment)
        return Parameter(name, _SCALARS[kind])

    kernels = _KERNEL.findall(program.source.decode())
    return {name: [parameter(*parts) for parts in _PARAMETER.findall(listed)] for name, listed in kernels}


class Kernels:
    """The kernels of one program, on one device."""

    def __init__(self, program: Program, image: bytes, context: Context) -> None:
        self._context = context
        self._signatures = signatures(program)
        self._functions = context.load(image, list(self._signatures))

    def launch(self, name: str, count: int, *arguments: Tensor | float | None, layers: int = 1) -> None:
        """Run `count` threads in each of `layers`. The kernel's first parameter is `count`. None is a null pointer."""
        parameters = self._signatures[name]
        # A copy may be freed as soon as the launch is queued: torch reuses its memory only later on the same stream.
        ready = [self._ready(name, *pair) for pair in zip(parameters, (count, *arguments), strict=True)]
        if count:
            values = tuple(value.data_ptr() if isinstance(value, Tensor) else value for value in ready)
            blocks = (-(-count // THREADS_IN_A_BLOCK), layers)
            types = tuple(parameter.ctype for parameter in parameters)
            self._context.launch(self._functions[name], blocks, THREADS_IN_A_BLOCK, values, types)

    def _ready(self, kernel: str, parameter: Parameter, value: Tensor | float | None) -> Tensor | float:
        if value is None:
            return 0
        if parameter.dtype is None:
            return float(value) if parameter.ctype is ctypes.c_float else int(value)
        device = self._context.device
        if not isinstance(value, Tensor) or value.dtype != parameter.dtype or value.device != device:
            found = f"{value.dtype} on {value.device}" if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(
                f"The kernel {kernel} takes {parameter.name} as {parameter.dtype} on {device}, not {found}."
            )
        if value.is_contiguous() and value.data_ptr() % parameter.alignment == 0:
            return value
        if parameter.written:
            raise ValueError(f"The kernel {kernel} writes {parameter.name}, which must be contiguous and aligned.")
        return value.detach().clone(memory_format=torch.contiguous_format)
