"""The pixels and rays of a round of steps. They are made together and dealt out, so all the steps share the cost."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from nerfcli.data.images import Pixels
from nerfcli.geometry.rays import Rays
from nerfcli.pipeline import Pipeline
from nerfcli.sampling.dice import Dice
from nerfcli.sampling.pixels import PixelBatch, PixelSampler
from nerfcli.training.background import Background
from nerfcli.training.further_rays import ENDLESS, FurtherRays


@dataclass
class StepPixels:
    """The R pixels of a step. A part that the capture lacks is None."""

    camera: Tensor  # [R]: the frame's index in the capture
    uv: Tensor  # [R, 2]: from 0 to 1 across the picture
    color: Tensor  # [R, 3], multiplied by alpha
    alpha: Tensor | None  # [R]
    background: Tensor  # [R, 3]: what is behind both the render and the photograph
    weight: Tensor  # [R]: a sum with these weights estimates the mean over all pixels; 0 for an ignored one
    distance: Tensor | None  # [R] along the ray, from a depth image; 0 where unknown
    is_sky: Tensor | None  # bool [R]: whether it may stay transparent


@dataclass
class Batch:
    """The rays of one step, or of a part of one. In a whole round's, every tensor has a row for each of those."""

    pixels: StepPixels
    rays: Rays  # [N]: those of the R pixels, and then the further ones
    further: dict[str, slice]  # where each kind of those is in `rays`, under the name of the term that it serves
    jitter: Tensor  # [N, 2]

    def dealt(self) -> list["Batch"]:
        """A round's, step by step."""

        def rows(whole: object) -> list[tuple[Tensor | None, ...]]:
            return [(None,) * len(self.jitter) if it is None else it.unbind() for it in vars(whole).values()]

        each = zip(map(StepPixels, *rows(self.pixels)), map(Rays, *rows(self.rays)), self.jitter, strict=True)
        return [Batch(pixels, rays, self.further, jitter) for pixels, rays, jitter in each]


class Batcher:
    """Draws a round's batches, and learns from their errors where to draw next and what the sky is."""

    def __init__(
        self, pipeline: Pipeline, sampler: PixelSampler, further: FurtherRays, background: Background, dice: Dice
    ) -> None:
        self.pipeline, self.sampler, self.further, self.background = pipeline, sampler, further, background
        self.dice = dice

    @torch.no_grad()
    def draw(self, count: int, batches: int) -> tuple[PixelBatch, Batch]:
        """So many batches, of about `count` pixels each."""
        drawn = self.sampler.draw(count, batches)
        rays = self.pipeline.ray_sampler(self.pipeline.cameras, drawn.camera, drawn.uv)
        pixels = self._targets(drawn, rays, batches)
        count = pixels.weight.shape[1]
        further = self.further.draw(count, batches)
        ends = pairwise(accumulate((rows.shape[1] for rows in further.values()), initial=count))
        rays = _with_further(rays, batches, list(further.values()))
        places = {name: slice(*end) for name, end in zip(further, ends, strict=True)}
        return drawn, Batch(pixels, rays, places, self.dice.uniform(*rays.origins.shape[:2], 2))

    def _targets(self, drawn: PixelBatch, rays: Rays, batches: int) -> StepPixels:
        def by_batch(values: Tensor) -> Tensor:
            return values.reshape(batches, -1, *values.shape[2:])

        shown, weight = drawn.pixels, drawn.weight * (batches / drawn.weight.numel())
        origins, directions = (it.reshape(*weight.shape, 3) for it in (rays.origins, rays.directions))
        color, alpha, background, is_sky = self.background.behind(drawn, origins, directions)
        parts = (
            *(drawn.camera.expand_as(weight), drawn.uv, color, alpha, background),
            weight if shown.used is None else weight * shown.used,
            self._distance(drawn.camera, shown, directions),
            is_sky,
        )
        return StepPixels(*(None if part is None else by_batch(part).contiguous() for part in parts))  # type: ignore[arg-type]

    def _distance(self, camera: Tensor, shown: Pixels, directions: Tensor) -> Tensor | None:
        """A depth image measures along the view's axis, and means nothing far to its side."""
        if shown.depth is None:
            return None
        cosine = (directions * self.pipeline.cameras.poses[camera, :, 2]).sum(-1)
        return torch.where(cosine > 0.1, shown.depth / (cosine * self.pipeline.frame.scale), 0)

    @torch.no_grad()
    def learn(self, drawn: PixelBatch, done: Batch, error: Tensor, opacity: list[Tensor]) -> Tensor:
        """Takes the pixels' errors [B, R, 3], and each batch's opacities. Returns the mean squared error."""
        self.sampler.report(drawn, error.view(*drawn.weight.shape, 3))
        self.background.learn(drawn, done.rays.directions, done.pixels.is_sky, opacity)
        return (done.pixels.weight.view(-1) @ error.view(-1, 3).square()).sum() / (3 * len(error))


def _with_further(rays: Rays, batches: int, further: list[Tensor]) -> Rays:
    """A row for each batch. `further` has each kind's origins, directions, near and far ends, as [B, F, 8]."""
    if further:
        count, new = len(rays), rays.origins.new_full
        near, far = (new((count,), end) if it is None else it for it, end in ((rays.near, 0), (rays.far, ENDLESS)))
        rays, rows = Rays(rays.origins, rays.directions, near, far), torch.cat(further, 1)
    own = [None if it is None else it.reshape(batches, -1, *it.shape[1:]).contiguous() for it in vars(rays).values()]
    if not further:
        return Rays(*own)  # type: ignore[arg-type]
    theirs = rows[..., :3], rows[..., 3:6], rows[..., 6], rows[..., 7]
    return Rays(*(torch.cat(pair, 1) for pair in zip(own, theirs, strict=True)))  # type: ignore[arg-type]
