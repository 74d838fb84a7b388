"""Adam's step for all the parameters together: one launch, and one before it to look for an overflow."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from nerfcli.ops import comparison
from nerfcli.ops.cuda.launcher import ALIGNMENT
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.sources import Program
from nerfcli.ops.cuda.stages import require_shape
from nerfcli.ops.structures import AdamSlot, AdamStep, Scaling

ADAM = Program("adam.cu")
SLOTS, ENTRIES = 6, 4  # as in adam.cu


def is_plain(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0


def _launches(slots: Sequence[AdamSlot]) -> Iterator[tuple[int, tuple[object]]]:
    """For each, the number of threads and `struct AdamSlots`."""
    filled = [slot for slot in slots if slot.values.numel()]
    for first in range(0, len(filled), SLOTS):
        threads, structures = 0, []
        for slot in filled[first : first + SLOTS]:
            structures.append((threads, slot.values.numel(), *slot[:6], slot.shrink))
            threads += -(-slot.values.numel() // ENTRIES)
        yield threads, (structures,)


def optimize(slots: Sequence[AdamSlot], step: AdamStep, scaling: Scaling | None) -> None:
    """Every tensor but the fp16 copies must be plain."""
    for slot in slots:
        require_shape(slot.values.shape, gradient=slot.gradient, mean=slot.mean, square=slot.square, half=slot.half)
    device, verdict = slots[0].values.device, None
    kernels = LIBRARY.kernels(ADAM, device, lambda: [comparison.optimize(optimize, device)])
    if scaling:
        require_shape((), scale=scaling.scale)
        verdict = scaling.scale.new_zeros(2)
        for threads, group in _launches([slot for slot in slots if slot.shows_overflow] or slots):
            kernels.launch("find_overflow", threads, group, scaling.scale, verdict)
    for threads, group in _launches(slots):
        kernels.launch("adam_step", threads, group, step, verdict, *(scaling or (None, 0, 0, 0)))


def adam_step(
    values: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, step: AdamStep, half: Tensor | None = None
) -> None:
    tensors = values.detach(), gradient, mean, square
    dense = [it if is_plain(it) else it.clone(memory_format=torch.contiguous_format) for it in tensors]
    optimize([AdamSlot._make((*dense, 1.0, half, True, 1.0))], step, None)
    for original, updated in zip(tensors, dense, strict=True):
        if updated is not original:
            original.copy_(updated)
