"""The launches for a round's pixels. None reads back. Each function takes the row that ops/pixel_calls.py makes.

The values of indices are trusted: they are a dataset's, or were written by these kernels.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from nerfcli.ops import comparison, pixel_calls
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.sources import Program
from nerfcli.ops.pixel_structures import PATCHES, Draw, ProbeCounts

PROGRAMS = {
    Program("drawing.cu"): ("draw_pixels",),
    Program("casting.cu"): ("cast_pixels", "cast_probes"),
    Program("learning.cu"): ("update_errors", "update_trust", "update_sky", "fill_sky"),
}
PATCH_SUMS = 5

Launch = Callable[..., None]


def _draw_pixels(launch: Launch, slots: int, _channels: int, _stored: int, table: Tensor, *rest: Any) -> None:
    _color, _ignored, _depth, side, errors, patches, frames, least_chance, *outputs = rest
    draw = Draw._make(outputs[: len(Draw._fields)])
    chosen, needs = table.new_empty(draw.groups), table.new_empty(draw.groups, side * side)
    launch("choose_images", 1, frames, slots, least_chance, draw.groups, draw.seed, chosen)
    launch("find_needs", needs.numel(), chosen, side, errors, patches, needs)
    count = draw.batches * draw.groups * draw.each
    launch("draw_pixels", count, table, chosen, needs.cumsum(1), side, patches, frames, least_chance, *outputs)


def _cast_pixels(launch: Launch, *row: Any) -> None:
    *_, weights, _distances, _is_sky = row
    launch("cast_pixels", weights.numel(), *row)


def _cast_probes(launch: Launch, *row: Any) -> None:
    batches, counts = row[14], ProbeCounts._make(row[-9:-5])
    launch("cast_probes", batches * sum(counts), *row)


def _update_errors(launch: Launch, slots: int, groups: int, each: int, *rest: Any) -> None:
    *pixels, tiles, errors, memory = rest
    sums = errors.new_zeros(slots, 2, tiles)
    launch("note_tiles", groups * each, each, *pixels, tiles, sums)
    launch("update_errors", slots * tiles, tiles, sums, errors, memory)


def _update_trust(launch: Launch, slots: int, groups: int, each: int, *rest: Any) -> None:
    (slot, uv, grad_color, weight, stride), trust = rest[:5], rest[5:]
    sums, medians = uv.new_zeros(slots * PATCHES * PATCH_SUMS + 3).tensor_split([-3])
    launch("note_patches", groups * each, each, slot, uv, grad_color, weight, sums)
    counts = (slots, max(slots, -(-slots * PATCHES // stride)), slots, slots) if stride else (slots,)
    for stage, count in enumerate(counts):
        launch("update_trust", count, stage, slots, sums, medians, stride, *trust)


def _update_sky(launch: Launch, batches: int, length: int, each: int, *rest: Any) -> None:
    *pixels, sums, memory = rest
    launch("note_sky", batches * each, length, each, *pixels, sums.mul_(memory))


def _fill_sky(launch: Launch, side: int, sums: Tensor, colors: Tensor) -> None:
    levels = [(side, sums)]
    while side > 1:
        fine, side = levels[-1], (side + 1) // 2
        levels.append((side, sums.new_empty(4, side, side)))
        launch("pull_sky", side * side, *fine, levels[-1][1])
    coarse = None
    for side, level in reversed(levels):
        launch("push_sky", side * side, side, level, coarse, *((None, colors) if level is sums else (level, None)))
        coarse = level


def _native(call: Callable[..., Any], launches: Callable[..., None]) -> Any:
    program, served = next(it for it in PROGRAMS.items() if call.__name__ in it[1])

    def kernel(*row: Any) -> None:
        device = next(it.device for it in row if isinstance(it, Tensor))
        checks = lambda: [comparison.compare(name, getattr(CudaPixels, name), device) for name in served]  # noqa: E731
        launches(LIBRARY.kernels(program, device, checks).launch, *row)

    return staticmethod(lambda *arguments: call(kernel, *arguments))


class CudaPixels:
    draw_pixels = _native(pixel_calls.draw_pixels, _draw_pixels)
    cast_pixels = _native(pixel_calls.cast_pixels, _cast_pixels)
    cast_probes = _native(pixel_calls.cast_probes, _cast_probes)
    update_errors = _native(pixel_calls.update_errors, _update_errors)
    update_trust = _native(pixel_calls.update_trust, _update_trust)
    update_sky = _native(pixel_calls.update_sky, _update_sky)
    fill_sky = _native(pixel_calls.fill_sky, _fill_sky)
