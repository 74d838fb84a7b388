"""A round's pixels, in parallel by image or by part."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from nerfcli.ops import pixel_calls
from nerfcli.ops.cpu.modules import kernels, threads


def _native(call: Callable[..., Any]) -> Any:
    def kernel(*arguments: Tensor | float | None) -> None:
        module, arrays = kernels(), (it.numpy(force=True) if isinstance(it, Tensor) else it for it in arguments)
        getattr(module, call.__name__)(threads(module), *arrays)

    return staticmethod(partial(call, kernel))


class CpuPixels:
    draw_pixels = _native(pixel_calls.draw_pixels)
    cast_pixels, cast_probes = _native(pixel_calls.cast_pixels), _native(pixel_calls.cast_probes)
    update_errors, update_trust = _native(pixel_calls.update_errors), _native(pixel_calls.update_trust)
    update_sky, fill_sky = _native(pixel_calls.update_sky), _native(pixel_calls.fill_sky)
