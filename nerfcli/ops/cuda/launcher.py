"""Launches that are checked against the kernel's own parameters, since the driver would take any bytes."""

import ctypes
import re
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nerfcli.ops.cuda.compiler import Program, headers
from nerfcli.ops.driver import Context

THREADS_IN_A_BLOCK = 128  # few, so that a batch of a few thousand rays still spreads over the multiprocessors
ALIGNMENT = 16  # the most bytes that a kernel reads at a time

_KERNEL = re.compile(r"^KERNEL (\w+)\(([^)]*)\)", re.MULTILINE)
_PARAMETER = re.compile(r"(const )?(\w[\w ]*?)(\*?) (\w+)(?:,|$)")
# A structure that a kernel takes by value has its members first, up to an empty line or its end.
_STRUCTURE = re.compile(r"^struct (\w+) \{\n(.*?)\n(?:\n|\};)", re.MULTILINE | re.DOTALL)
_MEMBERS = re.compile(r"    (const )?(\w[\w ]*?)(\*?) (\w+(?:, \w+)*)(?:\[(\d+)\])?;")
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
_SCALARS = {"int": ctypes.c_int, "Index": ctypes.c_longlong, "float": ctypes.c_float}
_ALIGNED = {"AlignedHalf": torch.float16} | dict.fromkeys(("Aligned", "Wave", "Path", "Sample", "Shade"), torch.float32)
_ELEMENTS = _ALIGNED | {
    "float": torch.float32,
    "Half": torch.float16,
    "Index": torch.int64,
    "unsigned long long": torch.int64,
    "unsigned char": torch.uint8,
    "bool": torch.bool,
    "Level": torch.int32,
    "Counts": torch.int64,
}


class Parameter(NamedTuple):
    name: str
    ctype: Any
    dtype: torch.dtype | None = None  # of a pointer's elements
    written: bool = False
    alignment: int = 1
    members: tuple["Parameter", ...] = ()  # of a structure or an array


def _structures(source: str) -> dict[str, str]:
    """The members of those that a source defines or includes."""
    source = source.replace("\r\n", "\n")
    included = (_structures(headers()[name].decode()) for name in _INCLUDE.findall(source))
    return {name: members for found in included for name, members in found.items()} | dict(_STRUCTURE.findall(source))


def signatures(program: Program) -> dict[str, list[Parameter]]:
    source = program.source.decode()
    macros, structures = dict(program.macros), _structures(source)

    def parameter(const: str, kind: str, pointer: str, name: str, length: str = "") -> Parameter:
        if length:
            element = parameter(const, kind, pointer, name)
            return Parameter(name, element.ctype * int(length), members=(element,) * int(length))
        if pointer:
            alignment = ALIGNMENT if kind == "Value" or kind in _ALIGNED else 1
            return Parameter(name, ctypes.c_void_p, _ELEMENTS[macros.get(kind, kind)], not const, alignment)
        if kind in _SCALARS:
            return Parameter(name, _SCALARS[kind])
        declared = _MEMBERS.findall(structures[kind])
        assert len(declared) == structures[kind].count(";"), f"a member of {kind} cannot be read"
        members = tuple(parameter(it[0], it[1], it[2], each, it[4]) for it in declared for each in it[3].split(", "))
        layout = {"_fields_": [(member.name, member.ctype) for member in members]}
        return Parameter(name, type(kind, (ctypes.Structure,), layout), members=members)

    return {
        name: [parameter(*parts) for parts in _PARAMETER.findall(listed)] for name, listed in _KERNEL.findall(source)
    }


class Kernels:
    """The kernels of one program, on one device."""

    def __init__(self, program: Program, image: bytes, context: Context) -> None:
        self._context = context
        self._signatures = signatures(program)
        self._functions = context.load(image, list(self._signatures))

    def launch(self, name: str, count: int, *arguments: Any, layers: int = 1) -> None:
        """Run `count` threads in each of `layers`. The kernel's first parameter is `count`.

        None is a null pointer, and a structure is the sequence of its members. An array is filled up with zeros.
        """
        parameters = self._signatures[name]
        # A copy may be freed as soon as the launch is queued: torch reuses its memory only later on the same stream.
        copies: list[Tensor] = []
        values = tuple(self._ready(name, *pair, copies) for pair in zip(parameters, (count, *arguments), strict=True))
        if count:
            blocks = (-(-count // THREADS_IN_A_BLOCK), layers)
            types = tuple(None if parameter.members else parameter.ctype for parameter in parameters)
            self._context.launch(self._functions[name], blocks, THREADS_IN_A_BLOCK, values, types)

    def _ready(self, kernel: str, parameter: Parameter, value: Any, copies: list[Tensor]) -> Any:
        if value is None:
            return 0
        if parameter.members:
            members = (
                parameter.members[: len(value)] if issubclass(parameter.ctype, ctypes.Array) else parameter.members
            )
            return parameter.ctype(*(self._ready(kernel, *pair, copies) for pair in zip(members, value, strict=True)))
        if parameter.dtype is None:
            return float(value) if parameter.ctype is ctypes.c_float else int(value)
        device = self._context.device
        if not isinstance(value, Tensor) or value.dtype != parameter.dtype or value.device != device:
            found = f"{value.dtype} on {value.device}" if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(
                f"The kernel {kernel} takes {parameter.name} as {parameter.dtype} on {device}, not {found}."
            )
        if value.is_contiguous() and value.data_ptr() % parameter.alignment == 0:
            return value.data_ptr()
        if parameter.written:
            raise ValueError(f"The kernel {kernel} writes {parameter.name}, which must be contiguous and aligned.")
        copies.append(value.detach().clone(memory_format=torch.contiguous_format))
        return copies[-1].data_ptr()
