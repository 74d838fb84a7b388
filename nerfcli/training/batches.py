"""The rays and targets of a round of steps. They are made together, on the device, by a few ops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nerfcli.data.dataset import Dataset
from nerfcli.geometry.rays import Rays
from nerfcli.ops.pixel_structures import Behind, Drawn, RayRows, Targets
from nerfcli.ops.structures import Composite, Marching, PixelLoss, PixelTargets
from nerfcli.pipeline import Pipeline
from nerfcli.sampling.pixels import PixelSampler
from nerfcli.sampling.trust import Trust
from nerfcli.training.probes import Probes, probe_ranges
from nerfcli.training.ranks import Ranks
from nerfcli.training.sky_fit import SkyFit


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


@dataclass
class Round:
    batches: list[Batch]  # which are views of the rest
    drawn: Drawn
    rays: RayRows
    targets: Targets

    @property
    def pixel_count(self) -> int:
        return self.drawn.weight.numel()


class Batcher:
    """Draws a round's batches, and learns from their errors where to draw next and what the sky is."""

    def __init__(self, pipeline: Pipeline, dataset: Dataset, probes: Probes, ranks: Ranks) -> None:
        self.pipeline, self.dataset, self.probes, self.generator = pipeline, dataset, probes, torch.Generator()
        self.sampler = PixelSampler(dataset, self.generator, pipeline.device, pipeline.renderer.backend)
        self.ops = self.sampler.ops
        if pipeline.config.train.error_sampling:
            self.sampler.focus_on_silhouettes()
        if pipeline.config.train.robust:
            self.sampler.trust = Trust(len(dataset.indices), self.ops, pipeline.device)
        self.sky_fit = None if pipeline.sky is None else SkyFit(pipeline.sky, self.ops, ranks)
        self._backdrop, self._backdrop_swaps = Behind(), -1

    def draw(self, pixels: int, batches: int) -> Round:
        """So many batches, of about so many pixels each."""
        pipeline, drawn = self.pipeline, self.sampler.draw_places(pixels, batches)
        images, cameras, pixels = self.sampler.resident.images, pipeline.cameras, drawn.weight.numel() // batches
        counts = self.probes.counts(pixels)
        rays = RayRows.empty(drawn.weight, batches, pixels, counts.rays, self.sampler.seed())
        targets = self.ops.cast_pixels(images, cameras, rays, self._behind(), drawn, pipeline.frame.scale)
        if counts.rays:
            self.ops.cast_probes(images, cameras, rays, self.probes.sources, counts)

        def split(*parts: Tensor | None) -> list[Any]:
            return [(None,) * batches if part is None else part.unbind() for part in parts]

        camera, jitter = split(drawn.camera.view(batches, -1), rays.jitter)
        each_steps = map(StepPixels, *split(targets.camera, drawn.uv.view(batches, -1, 2), *targets[1:]))
        ranges = [probe_ranges(pixels, counts)] * batches
        return Round(
            list(map(Batch, camera, map(Rays, *split(*rays[:4])), each_steps, ranges, jitter)), drawn, rays, targets
        )

    def _behind(self) -> Behind:
        if not self.dataset.backdrop:
            sky = self.pipeline.sky
            return Behind(sky=sky.colors, gain=self.pipeline.log_gain.exp()) if sky else Behind()
        if self._backdrop_swaps != self.dataset.swaps:
            self._backdrop = Behind(*(it.to(self.pipeline.device) for it in self.dataset.backdrop.fitted()))
            self._backdrop_swaps = self.dataset.swaps
        return self._backdrop

    def learn(self, done: Round, losses: Sequence[PixelLoss], opacities: Sequence[Tensor]) -> Tensor:
        """Takes the results of each batch's pixels. Returns their mean squared error, on the device."""
        drawn, targets = done.drawn, done.targets
        weight = targets.weight.view_as(drawn.weight)
        squared = torch.cat([it.squared_error for it in losses])
        if self.pipeline.config.train.error_sampling:
            self.sampler.report_places(drawn, squared.view_as(weight), weight)
        if self.sampler.trust:
            grad_color = torch.cat([it.grad_color for it in losses])
            self.sampler.trust.report(drawn, grad_color.view(*weight.shape, 3), weight)
        if self.sky_fit:
            shown = targets if self.dataset.backdrop else targets._replace(alpha=None)
            self.sky_fit.add(done.rays.directions, shown, torch.stack(list(opacities)), self.pipeline.log_gain.exp())
        return torch.dot(squared, weight.view(-1)) / len(losses)
