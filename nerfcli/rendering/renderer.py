"""Volume rendering of any field: march, resample, shade, composite."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from nerfcli.config import OCCUPANCY_THRESHOLD, STOP_TRANSMITTANCE, RenderConfig
from nerfcli.fields.grid_field import GridField, fusable_weights
from nerfcli.geometry.rays import Rays
from nerfcli.ops import reference
from nerfcli.ops.backends import backend_for, half_precision
from nerfcli.ops.regenerable import drop_on_load
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import BRICK, SUPPORT_SIDE, Bricks, Composite, Field, Marching


class Occupancy(nn.Module):
    """A cell is occupied if it is in the support and the field is dense at one of its corners."""

    support: Tensor
    bits: Tensor
    gaps: Tensor
    bounds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("support", torch.ones((SUPPORT_SIDE,) * 3, dtype=torch.bool))
        for name in Bricks._fields:
            self.register_buffer(name, None, persistent=False)
        drop_on_load(self, *Bricks._fields)
        self.fill()

    @property
    def bricks(self) -> Bricks:
        return Bricks(self.bits, self.gaps, self.bounds)

    @property
    def empty(self) -> Tensor:
        """Whether no cell is occupied, which turns the bounds inside out."""
        return self.bounds[0, 0] > self.bounds[1, 0]

    def fill(self) -> None:
        """Occupy the whole support."""
        corners = self.support.new_full((SUPPORT_SIDE // BRICK,) * 3, -1, dtype=torch.int64)
        self.bits, self.gaps, self.bounds = reference.occupy(corners, self.support)

    def update(
        self, ops: Backend, dense_corners: Callable[[Tensor], tuple[Tensor, Tensor]], resolution: int, everywhere: bool
    ) -> Tensor:
        """Probe the whole support, or only in and around what is occupied now. Returns the number of points probed."""
        side = resolution // BRICK
        around = None if everywhere or side != len(self.bits) else self.gaps
        corners, probed = dense_corners(ops.wanted_bricks(self.support, side, around))
        self.bits, self.gaps, self.bounds = ops.occupy(corners, self.support)
        return probed * BRICK**3


class VolumeRenderer(nn.Module):
    """Renders a field over the cube [-1, 1] or, if `contracted`, over all of space."""

    threshold: Tensor

    def __init__(self, config: RenderConfig | None = None, contracted: bool = False, backend: str = "auto") -> None:
        super().__init__()
        self.config = config or RenderConfig()
        self.backend = backend
        self.resolution = self.config.occupancy_resolution or 128
        shaded = 32 if self.config.shaded_samples is None else self.config.shaded_samples
        stop = self.config.stop_transmittance or STOP_TRANSMITTANCE
        self.marching = Marching(2 / (self.config.steps or 512), contracted, stop, shaded)
        self.occupancy = Occupancy()
        given = self.config.occupancy_threshold
        self.final_threshold = OCCUPANCY_THRESHOLD if given is None else given
        # Saved, because training raises it from 0: a young field would otherwise be pruned away on loading.
        self.register_buffer("threshold", torch.tensor(self.final_threshold))

    def set_support(self, support: Tensor) -> None:
        """Say where anything could be: bool [64, 64, 64] over the cube, indexed x, y, z. All of it becomes occupied."""
        self.occupancy.support.copy_(support)
        self.occupancy.fill()

    @property
    def ops(self) -> Backend:
        return backend_for(self.threshold, self.backend)

    @torch.no_grad()
    def probe(self, field: Field, resolution: int | None = None, everywhere: bool = True) -> Tensor:
        """Find where the field is dense, by default from its weights alone. The count of probes stays on the device."""
        corners = partial(self.ops.dense_corners, field, fusable_weights(field), self.threshold, self.marching.step)
        return self.occupancy.update(self.ops, corners, resolution or self.resolution, everywhere)

    def is_fused(self, field: Field) -> bool:
        return self.ops.fuses and fusable_weights(field) is not None

    def uses_half(self, field: Field) -> bool:
        """Nothing says that a field of another design fits in fp16."""
        return self.ops.tuning.half and isinstance(field, GridField)

    def autocast(self, field: Field) -> AbstractContextManager[object]:
        """Wrap a call in this for the device's precision. Gradients that come back through it need a loss scale."""
        return half_precision(self.threshold.device) if self.uses_half(field) else nullcontext()

    def forward(
        self, field: Field, rays: Rays, jitter: Tensor | None = None, marching: Marching | None = None
    ) -> Composite:
        """Gradients reach the field and the rays. jitter: [R, 2] in [0, 1) randomises the steps and the resampling."""
        if jitter is None:
            jitter = rays.origins.new_full((len(rays), 2), 0.5)
        ops = backend_for(rays.origins, self.backend)
        return ops.trace(field, fusable_weights(field), rays, self.occupancy.bricks, marching or self.marching, jitter)
