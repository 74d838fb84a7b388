"""From source to an image that the driver can load, with NVRTC."""

from collections.abc import Sequence
from typing import Any

from nerfcli.errors import NerfError
from nerfcli.ops.cuda.sources import Program, headers

OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--generate-line-info")
# These may round a product and a sum once. The others make choices, such as of cells and pixels, that must be the
# twins', or the same wherever a kernel repeats them.
WITH_FMA = ("adam.cu", "compositing.cu", "encoder.cu", "field.cu", "scoring.cu")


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
