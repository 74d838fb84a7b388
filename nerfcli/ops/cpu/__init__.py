"""The C++ kernels. Ops that cost little beside a user's own MLPs are left to their twins."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.cards import Tuning
from nerfcli.ops.cpu import fused, modules, queue, stages
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import AdamSlot, AdamStep, Bricks, Composite, Field, FieldWeights, Marching, Scaling


class CpuBackend(Backend):
    name, fuses = "native", True
    encode, march = staticmethod(stages.encode), staticmethod(stages.march)
    backpropagate = staticmethod(fused.backpropagate)
    queued, flush = staticmethod(queue.queued), staticmethod(queue.flush)
    half_copy = staticmethod(stages.half_copy)
    wanted_bricks, occupy = staticmethod(stages.wanted_bricks), staticmethod(stages.occupy)
    why_unavailable, describe = staticmethod(modules.why_unavailable), staticmethod(modules.chosen)

    @property
    def tuning(self) -> Tuning:
        bfloat16 = self.describe().endswith("bf16")
        return replace(super().tuning, samples_in_a_round=3 << 18, fused_parts=3, bfloat16=bfloat16)

    def optimize(self, slots: Sequence[AdamSlot], step: AdamStep, scaling: Scaling | None) -> None:
        def is_plain(slot: AdamSlot) -> bool:
            tensors = (it for it in slot[:4] if it is not None)
            return not scaling and all(it.dtype == torch.float32 and it.is_contiguous() for it in tensors)

        if others := list(filterfalse(is_plain, slots)):
            queue.flush()
            super().optimize(others, step, scaling)
        stages.adam_steps(list(filter(is_plain, slots)), step)

    def dense_corners(
        self, field: Field, weights: FieldWeights | None, threshold: Tensor, step: float, wanted: Tensor
    ) -> tuple[Tensor, Tensor]:
        if weights:
            return fused.dense_corners(weights, float(threshold) / step, wanted)
        return super().dense_corners(field, weights, threshold, step, wanted)

    def trace(
        self, field: Field, weights: FieldWeights | None, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor
    ) -> Composite:
        if weights:
            return fused.trace(weights, rays, bricks, marching, jitter)
        return super().trace(field, weights, rays, bricks, marching, jitter)
