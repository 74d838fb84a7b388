"""From the kernels' source, which is shipped as text, to an image that the driver can load, with NVRTC."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from nerfcli.errors import NerfError
from nerfcli.files import shipped
from nerfcli.ops import driver

FOLDER = shipped("csrc")
OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--generate-line-info")
# These may round a product and a sum once. The others make choices, such as of cells and pixels, that must be the
# twins', or the same wherever a kernel repeats them.
WITH_FMA = ("adam.cu", "encoder.cu", "field.cu")
PACKAGES = {12: '"cuda-bindings==12.*" nvidia-cuda-nvrtc-cu12', 13: '"cuda-bindings==13.*" "nvidia-cuda-nvrtc==13.*"'}


class Program(NamedTuple):
    """A file of csrc/cuda, and the macros that it is compiled with."""

    file: str
    macros: tuple[tuple[str, str], ...] = ()

    @property
    def source(self) -> bytes:
        return (FOLDER / "cuda" / self.file).read_bytes()

    @property
    def definitions(self) -> list[str]:
        return [f"-D{name}={value}" for name, value in self.macros]


@cache
def headers() -> dict[str, bytes]:
    """By the names that they are included under."""
    return {path.name: path.read_bytes() for path in sorted([*FOLDER.glob("core/*.h"), *FOLDER.glob("cuda/*.cuh")])}


def _call(name: str, *arguments: Any) -> Any:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, name)(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise NerfError(f"NVRTC failed in {name}, with {status.name}.")
    return results[0] if len(results) == 1 else tuple(results)


def version() -> tuple[int, int]:
    return _call("nvrtcVersion")


def architectures() -> list[int]:
    """Those that NVRTC can compile for, such as 86 for compute capability 8.6."""
    return _call("nvrtcGetSupportedArchs")


def target_for(card: int, known: Sequence[int]) -> str | None:
    """What to compile for, or None if the card is older than all that NVRTC knows.

    Machine code (sm) loads on any driver of NVRTC's major version, and PTX (compute) only on one at least as new as
    NVRTC. So PTX is just for a card that NVRTC does not know yet, whose driver must be the newer of the two.
    """
    if card in known:
        return f"sm_{card}"
    older = [architecture for architecture in known if architecture < card]
    return f"compute_{max(older)}" if older else None


def options_for(program: Program, target: str) -> list[str]:
    fma = "true" if program.file in WITH_FMA else "false"
    return [*OPTIONS, f"--fmad={fma}", f"--gpu-architecture={target}", *program.definitions]


def _fetch(handle: Any, what: str) -> bytes:
    buffer = bytearray(_call(f"nvrtcGet{what}Size", handle))
    _call(f"nvrtcGet{what}", handle, buffer)
    return bytes(buffer)


def compile_program(program: Program, target: str) -> bytes:
    names, texts = [name.encode() for name in headers()], list(headers().values())
    options = [option.encode() for option in options_for(program, target)]
    handle = _call("nvrtcCreateProgram", program.source, program.file.encode(), len(names), texts, names)
    try:
        _call("nvrtcCompileProgram", handle, len(options), options)
        return _fetch(handle, "CUBIN" if target.startswith("sm_") else "PTX")
    except NerfError as error:
        log = _fetch(handle, "ProgramLog").decode(errors="replace").rstrip("\0\n")
        raise NerfError(
            f"Could not compile {program.file} for {target}. Use --backend reference. {error}\n{log}"
        ) from None
    finally:
        _call("nvrtcDestroyProgram", handle)


def _install(major: int) -> str:
    return f"Run: pip install {PACKAGES.get(major, 'cuda-bindings nvidia-cuda-nvrtc')}"


def target(device: torch.device) -> str | None:
    return target_for(driver.architecture(device), architectures())


@cache
def why_unavailable(device: torch.device) -> str | None:
    """Why torch, NVRTC, the driver and the card do not fit together, with the remedy."""
    if torch.version.cuda is None:
        return "the kernels need an NVIDIA card, and this torch is built for another kind. Use the reference back end"
    torch_major = int(torch.version.cuda.partition(".")[0])
    try:
        nvrtc_major, driver_major = version()[0], driver.version()[0]
    except (ImportError, OSError, RuntimeError, NerfError) as error:
        return f"cuda.bindings cannot reach NVRTC or the driver ({str(error).strip():.120}). {_install(torch_major)}"
    if nvrtc_major > driver_major:
        return f"NVRTC {nvrtc_major} is too new for a driver of CUDA {driver_major}. {_install(driver_major)}"
    if target(device) is None:
        remedy = _install(torch_major) if torch_major < nvrtc_major else "Use the reference back end"
        return f"NVRTC {nvrtc_major} no longer compiles for sm_{driver.architecture(device)}. {remedy}"
    return None


def describe(device: torch.device) -> str:
    return "{}, NVRTC {}.{}".format(target(device), *version())
