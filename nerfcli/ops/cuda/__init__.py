"""The CUDA kernels, which NVRTC compiles on first use. docs/gpu.md says how they are checked."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops import cards
from nerfcli.ops.cards import Tuning
from nerfcli.ops.cuda import compiler, fused, stages
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import AdamSlot, AdamStep, Bricks, Composite, Field, FieldWeights, Marching, Scaling


class CudaBackend(Backend):
    name, fuses = "native", True
    tuning = Tuning(half=True)  # half the bytes to read and write
    encode, march = staticmethod(stages.encode), staticmethod(stages.march)
    resample = staticmethod(stages.resample)  # its twin would take every marched sample through float64
    wanted_bricks, occupy = staticmethod(stages.wanted_bricks), staticmethod(stages.occupy)
    backpropagate = staticmethod(fused.backpropagate)

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        if device.type == "cuda":
            self.tuning = cards.fitted(self.tuning, device, cards.NATIVE_SPEED)

    def why_unavailable(self) -> str | None:
        return compiler.why_unavailable(self.device)

    def describe(self) -> str:
        return compiler.describe(self.device)

    def half_copy(self, table: Tensor) -> Tensor | None:
        return table.to(torch.float16, memory_format=torch.contiguous_format) if self.tuning.half else None

    def optimize(self, slots: Sequence[AdamSlot], step: AdamStep, scaling: Scaling | None) -> None:
        plain = all(stages.is_plain(tensor) for slot in slots for tensor in slot[:4] if tensor is not None)
        (stages.optimize if plain else super().optimize)(slots, step, scaling)

    def dense_corners(
        self, field: Field, weights: FieldWeights | None, threshold: Tensor, step: float, wanted: Tensor
    ) -> tuple[Tensor, Tensor]:
        if weights is None:
            return super().dense_corners(field, None, threshold, step, wanted)
        return fused.dense_corners(self.tuning.half, weights, threshold, step, wanted)

    def trace(
        self, field: Field, weights: FieldWeights | None, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor
    ) -> Composite:
        if weights is None:
            return super().trace(field, None, rays, bricks, marching, jitter)
        return fused.trace(weights, rays, bricks, marching, jitter)
