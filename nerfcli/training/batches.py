"""The rays and targets of a round of steps. They are made together, because a torch call costs more than a few rays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from nerfcli.data.dataset import Dataset
from nerfcli.geometry.rays import Rays, joined
from nerfcli.ops.structures import Composite, Marching, PixelLoss, PixelTargets
from nerfcli.pipeline import Pipeline
from nerfcli.sampling.pixels import PixelBatch, PixelSampler
from nerfcli.sampling.trust import Trust
from nerfcli.training.probes import Probes
from nerfcli.training.ranks import Ranks
from nerfcli.training.sky_fit import SkyFit, looks_like_sky


@dataclass
class StepPixels:
    """The R pixels of a step."""

    camera: Tensor  # [R]: the frame's index in the capture
    uv: Tensor  # [R, 2]: from 0 to 1 across the picture
    color: Tensor  # [R, 3], multiplied by alpha
    alpha: Tensor | None  # [R]
    background: Tensor  # [R, 3]
    weight: Tensor  # [R]: a sum with these weights estimates the mean over all pixels; 0 for an ignored one
    distance: Tensor | None  # [R] along the ray, from a depth image; 0 where unknown
    is_sky: Tensor | None  # bool [R]: whether it may stay transparent

    @property
    def targets(self) -> PixelTargets:
        return PixelTargets(self.color, self.alpha, self.background, self.weight)


@dataclass
class Batch:
    """The rays of one step, or of a part of one."""

    camera: Tensor  # [G]: the pixels come in equal groups, one for each of these
    rays: Rays  # [N], contiguous: those of the R pixels, and then the probes
    pixels: StepPixels
    # Where each kind of probe is in `rays`, in order, under the name of the term of the loss that it serves. A triple
    # of `flatness` may be blank: three equal rays of no length, which add nothing to that term or to its gradient.
    probes: dict[str, slice]
    jitter: Tensor  # [N, 2]

    @property
    def pixel_count(self) -> int:
        return len(self.pixels.weight)


@dataclass
class Step:
    """What a term of the loss is given. Rays and depths are in the field's space."""

    pipeline: Pipeline
    rays: Rays
    pixels: StepPixels
    rendered: Composite  # of `rays`, with gradients
    number: int  # steps taken before this one
    fraction: float  # of the budget
    marching: Marching
    color: Tensor  # [R, 3]: the rendered colour, at each photograph's exposure
    probes: dict[str, tuple[Rays, Composite]]  # further rays that were rendered for the built-in terms

    def render(self, rays: Rays) -> Composite:
        """Further rays, with gradients, marched as this step's are."""
        with self.pipeline.renderer.autocast(self.pipeline.field):
            return self.pipeline.renderer(self.pipeline.field, rays, marching=self.marching)


def _distances(pipeline: Pipeline, drawn: PixelBatch, rays: Rays, depth: Tensor) -> Tensor:
    """Depth images measure along the view axis, which means nothing far to its side."""
    axis = pipeline.cameras.poses[drawn.camera.to(pipeline.device), :, 2]
    cosine = (rays.directions.view(*depth.shape, 3) * axis).sum(-1)
    return torch.where(cosine > 0.1, depth.to(cosine) / (cosine * pipeline.frame.scale), 0)


class Batcher:
    """Draws a round's batches, and learns from their errors where to draw next and what the sky is."""

    def __init__(self, pipeline: Pipeline, dataset: Dataset, probes: Probes, ranks: Ranks) -> None:
        self.pipeline, self.dataset, self.probes, self.generator = pipeline, dataset, probes, torch.Generator()
        self.sampler = PixelSampler(dataset, self.generator)
        if pipeline.config.train.error_sampling:
            self.sampler.focus_on_silhouettes()
        if pipeline.config.train.robust:
            self.sampler.trust = Trust(len(dataset.indices))
        self.sky_fit = None if pipeline.sky is None else SkyFit(pipeline.sky, ranks)

    def batches(self, drawn: PixelBatch, steps: int) -> list[Batch]:
        pipeline, pixels, device = self.pipeline, drawn.pixels, self.pipeline.device
        count = drawn.x.numel() // steps

        def by_step(values: Tensor | None, *trailing: int) -> Any:
            return (None,) * steps if values is None else values.to(device).reshape(steps, -1, *trailing).unbind()

        def rays_by_step(rays: Rays) -> list[Rays]:
            return list(
                map(Rays, by_step(rays.origins, 3), by_step(rays.directions, 3), by_step(rays.near), by_step(rays.far))
            )

        rays = pipeline.ray_sampler(pipeline.cameras, drawn.camera, drawn.uv)
        color, alpha, background, is_sky = self._targets(drawn, rays)
        probes = {name: rays_by_step(it) for name, it in self.probes.draw(count, steps, self.generator).items()}
        further = sum(len(each[0]) for each in probes.values())
        jitter = (self._words(steps, count + further).view(torch.int16) & 0x7FFF).float().div_(0x8000)
        weight = drawn.weight / count if pixels.used is None else drawn.weight * pixels.used / count
        distance = None if pixels.depth is None else _distances(pipeline, drawn, rays, pixels.depth)
        places = by_step(drawn.camera.expand_as(drawn.x)), by_step(drawn.uv, 2)
        colors = by_step(color, 3), by_step(alpha), by_step(background, 3)
        targets = map(StepPixels, *places, *colors, by_step(weight), by_step(distance), by_step(is_sky))
        ends = pairwise(accumulate((len(each[0]) for each in probes.values()), initial=count))
        ranges = {name: slice(*pair) for name, pair in zip(probes, ends, strict=True)}
        whole = (joined(list(parts)) for parts in zip(rays_by_step(rays), *probes.values(), strict=True))
        return list(map(Batch, by_step(drawn.camera), whole, targets, [ranges] * steps, jitter.unbind()))

    def _words(self, *shape: int) -> Tensor:
        """One random word has bytes enough for a colour, which is several times faster than three random floats."""
        return torch.empty(*shape, 1, dtype=torch.int32).random_(generator=self.generator).to(self.pipeline.device)

    def _targets(self, drawn: PixelBatch, rays: Rays) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None]:
        """Colour, alpha, background and `is_sky`. Over a noisy background, only an opaque ray explains a pixel."""
        color, alpha = drawn.pixels.color, drawn.pixels.alpha
        noise = self._words(len(rays)).view(torch.uint8)[:, :3].float().div_(255).view_as(color)
        if self.dataset.backdrop:
            behind = self.dataset.backdrop.color(drawn.slot, drawn.uv)
            alpha = self.dataset.backdrop.least_alpha(drawn.slot, drawn.x, drawn.y, color, behind)
            color, is_sky, is_solid = color - (1 - alpha[..., None]) * behind, alpha == 0, alpha == 1
        elif self.pipeline.sky:
            directions = rays.directions.view_as(noise)
            behind = (self.pipeline.sky(directions) * self._gain(drawn)).clamp_(max=1)
            is_sky = looks_like_sky(color.to(noise), directions)
            is_solid = ~is_sky
        else:
            return color, alpha, noise, None
        return color, alpha, noise.sub_(0.5).mul_(is_solid.to(noise)[..., None]).add_(behind.to(noise)), is_sky

    def _gain(self, drawn: PixelBatch) -> Tensor:
        return self.pipeline.log_gain[drawn.camera.to(self.pipeline.device)].exp()

    def learn(self, drawn: PixelBatch, batches: list[Batch], losses: Sequence[PixelLoss], opacity: Tensor) -> float:
        """Takes the results of the batches' pixels. Returns their mean squared error."""
        squared = torch.cat([it.squared_error for it in losses]).cpu().view_as(drawn.weight)
        if drawn.pixels.used is not None:
            squared *= drawn.pixels.used
        if self.pipeline.config.train.error_sampling:
            self.sampler.report(drawn, squared)
        if self.sampler.trust:
            # The Huber loss's gradient is the clipped error, times the pixel's weight.
            clipped = torch.cat([it.grad_color for it in losses]).cpu().view(*squared.shape, 3)
            clipped *= (batches[0].pixel_count / drawn.weight)[..., None]
            self.sampler.trust.report(drawn.slot, drawn.uv, clipped, drawn.pixels.used)
        if self.sky_fit:
            color = (drawn.pixels.color.to(opacity) / self._gain(drawn)).view(-1, 3)
            parts = ((it.rays.directions[: it.pixel_count], it.pixels.is_sky, it.pixels.weight) for it in batches)
            directions, is_sky, weight = map(torch.cat, zip(*parts, strict=True))
            self.sky_fit.add(directions, color, opacity, is_sky, weight > 0)
        return float(torch.dot(squared.flatten(), drawn.weight.flatten())) / squared.numel()
