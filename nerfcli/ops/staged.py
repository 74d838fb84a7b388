"""The reference back end: rendering in stages, each in plain torch. The other back ends replace what they can."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nerfcli.errors import UserError
from nerfcli.geometry.rays import Rays
from nerfcli.ops import cards, reference
from nerfcli.ops.cards import Tuning
from nerfcli.ops.reference import points_at, unscale_
from nerfcli.ops.structures import (
    BRICK,
    AdamSlot,
    AdamStep,
    Bricks,
    Composite,
    Field,
    FieldWeights,
    Lesson,
    Marching,
    Samples,
    Scaling,
)

# With this few points at once, the activations stay in cache.
CPU_THREAD = Tuning(1e6, 1 << 13, 1 << 18, 3 << 14, 16, 1 << 15, 1 << 15, points_at_once=1 << 15, steps_at_once=1 << 22)
MAX_USEFUL_THREADS = 16
BRICKS_AT_ONCE = 1 << 15


def _has_own_density(field: Field) -> bool:
    """A hook, or a subclass that overrides `forward` alone, would be bypassed by an inherited `density`."""
    own = vars(field)
    owner = next(kind for kind in type(field).__mro__ if {"forward", "density"} & vars(kind).keys())
    return "density" in vars(owner) and not (own["_forward_hooks"] or own["_forward_pre_hooks"] or "forward" in own)


def _scale_gradient(values: Tensor, scale: Tensor) -> Tensor:
    return values.detach() + (values - values.detach()) * scale


def _shaded(field: Field, points: Tensor, directions: Tensor, usual_count: int) -> tuple[Tensor, Tensor]:
    """Far more points than usual go in portions, whose activations are found again for the backward pass."""
    if len(points) > 2 * usual_count:
        each = partial(_shaded, field, usual_count=usual_count)
        run = partial(checkpoint, each, use_reentrant=False) if torch.is_grad_enabled() else each
        densities, colors = zip(*map(run, points.split(usual_count), directions.split(usual_count)), strict=True)
        return torch.cat(densities), torch.cat(colors)
    density, color = field(points, directions)
    if density.shape not in ((len(points),), (len(points), 1)) or color.shape != points.shape:
        shapes = f"{list(density.shape)} and {list(color.shape)} for {len(points)} points"
        raise UserError(f"A field must return density [S] and colour [S, 3], but this one returned {shapes}.")
    return density.reshape(-1), color


class Backend:
    """`weights` are those of `field`, if a fused kernel may take its place."""

    name, fuses = "reference", False
    encode, march = staticmethod(reference.encode), staticmethod(reference.march)
    wanted_bricks, occupy = staticmethod(reference.wanted_bricks), staticmethod(reference.occupy)
    resample = staticmethod(reference.resample)

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    def tuning(self) -> Tuning:
        if self.device.type == "cuda":
            return cards.fitted(cards.REFERENCE, self.device, cards.REFERENCE_SPEED)
        threads = min(torch.get_num_threads(), MAX_USEFUL_THREADS)
        return replace(CPU_THREAD, samples_per_second=CPU_THREAD.samples_per_second * threads)

    def why_unavailable(self) -> str | None:
        return None

    def describe(self) -> str:
        return "plain torch"

    def half_copy(self, table: Tensor) -> Tensor | None:
        """An fp16 copy of a table, if the fused ops would rather read that."""
        return None

    def backpropagate(
        self, weights: FieldWeights, bricks: Bricks, marching: Marching, lesson: Lesson
    ) -> tuple[Composite, Tensor]:
        """Trace, take the loss and add to each parameter's `grad`, with no graph. Also gives the pixels' errors [R, 3].

        Only a back end that `fuses` has it. Its twin is the plain step of training/step.py.
        """
        raise NotImplementedError

    def optimize(self, slots: Sequence[AdamSlot], step: AdamStep, scaling: Scaling | None) -> None:
        """Adam's step for every parameter, which clears the gradients."""
        if scaling:
            unscale_([slot.gradient for slot in slots], scaling)
        for slot in slots:
            reference.adam_step(*slot[:4], slot.own(step), slot.half)

    def queued(self) -> AbstractContextManager[None]:
        """Inside it, the work of `backpropagate` and `optimize` may wait for its end or for `flush`."""
        return nullcontext()

    def flush(self) -> None:
        """Call this inside `queued` before anything else reads what those ops write."""

    @torch.no_grad()
    def density(self, field: Field, points: Tensor) -> Tensor:
        """Any field's density at points [S, 3] of the cube, in bounded memory."""
        parts = []
        for part in points.split(self.tuning.points_at_once):
            if _has_own_density(field):
                parts.append(field.density(part))  # type: ignore[attr-defined]
            else:
                parts.append(field(part, part.new_tensor([0, 0, -1]).expand_as(part))[0])
            if parts[-1].shape not in ((len(part),), (len(part), 1)):
                shape = f"{list(parts[-1].shape)} for {len(part)} points"
                raise UserError(f"A field must return density [S], but this one returned {shape}.")
        return torch.cat(parts).reshape(-1).to(points.dtype)

    def dense_corners(
        self, field: Field, weights: FieldWeights | None, threshold: Tensor, step: float, wanted: Tensor
    ) -> tuple[Tensor, Tensor]:
        """In the `wanted` bricks, a bit for each lowest corner where a step passes `threshold`; and their number."""
        corners, least = torch.zeros_like(wanted, dtype=torch.int64), float(threshold) / step
        bricks = wanted.flatten().nonzero()[:, 0]
        for part in bricks.split(BRICKS_AT_ONCE):
            density = self.density(field, reference.brick_corners(part, len(wanted), threshold.dtype).view(-1, 3))
            corners.view(-1)[part] = reference.pack_bricks(density.view(-1, BRICK**3), least)
        return corners, bricks.new_full((), len(bricks))

    def trace(
        self, field: Field, weights: FieldWeights | None, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor
    ) -> Composite:
        """Volume rendering by quadrature (Max 1995; Mildenhall et al. 2020): march, resample, shade, composite."""
        samples, boost, evaluated = self._chosen(field, rays, bricks, marching, jitter)
        points, directions = samples.points, rays.directions[samples.ray]
        if rays.origins.requires_grad or rays.directions.requires_grad:
            points = points_at(rays.origins[samples.ray], directions, samples.distance, marching)
        density, color = _shaded(field, points, directions.detach(), self.tuning.samples_in_a_part)
        optical_depth, color = density.to(points.dtype) * (boost * marching.step), color.to(points.dtype)
        if marching.damping_distance:  # near-camera gradient scaling (Philip and Deschaintre 2023)
            scale = (samples.distance / marching.damping_distance).square().clamp(max=1)
            optical_depth, color = _scale_gradient(optical_depth, scale), _scale_gradient(color, scale[:, None])
        return reference.composite(optical_depth, color, samples, marching.step)._replace(evaluated=evaluated)

    def _chosen(
        self, field: Field, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor
    ) -> tuple[Samples, Tensor, int]:
        """March and resample, a group of rays at a time: hundreds of samples may go in for each one that comes out."""
        at_once, groups, evaluated = max(1, int(self.tuning.steps_at_once * marching.step / 2)), [], 0
        for first in range(0, max(len(rays), 1), at_once):
            group = slice(first, first + at_once)
            marched = self.march(rays[group], bricks, marching, jitter[group, 0])
            optical_depth = self.density(field, marched.points) * marching.step
            samples, boost = self.resample(marched, optical_depth, marching, jitter[group, 1])
            evaluated += len(marched.ray)
            if len(rays) <= at_once:
                return samples, boost, evaluated
            groups.append((samples.ray + first, *samples[2:], boost))
        ray, *values, boost = map(torch.cat, zip(*groups, strict=True))
        offsets = torch.searchsorted(ray, torch.arange(len(rays) + 1, device=ray.device))
        return Samples(offsets, ray, *values), boost, evaluated
