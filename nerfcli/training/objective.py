"""Every term of the loss, side by side. docs/method.md has the formulas.

To add a term, write a function of the `Step` and list it in `BUILT_IN`. It then trains through autograd. The terms in
`FUSED` have a shortcut, since a graph of small torch calls in every step would cost a fifth of the time: the fused op
takes their weights from `fused_terms`, and their gradients' formulas from csrc/core/objective.h. A test holds that
shortcut to these functions. To try another formula for one of them, take its name out of `FUSED`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from nerfcli.config import TrainConfig
from nerfcli.errors import UserError
from nerfcli.geometry.rays import Rays
from nerfcli.ops.structures import Composite, Marching, Terms
from nerfcli.pipeline import Pipeline
from nerfcli.training import schedule
from nerfcli.training.batches import Batch, StepPixels
from nerfcli.training.further_rays import PIXELS_FOR_A_LINE

HUBER_KNEE = 0.5  # most of a photograph's squared error is at edges, beyond instant-ngp's knee of 0.1
SILHOUETTE_WEIGHT, MIN_OPACITY = 0.01, 1e-8
SKY_WEIGHT = 5e-4  # what an error of about 0.02 in each channel costs
FLAT_KNEE = 0.03  # a larger miss, as a share of the depth, is more likely an edge than a bump
FAINT = 1e-2  # keeps the depth of a nearly empty ray finite


@dataclass
class Step:
    """What a term of the loss is given. Rays and depths are in the field's space."""

    pipeline: Pipeline
    pixels: StepPixels
    rays: Rays
    rendered: Composite  # of `rays`, with gradients
    color: Tensor  # [R, 3]: the rendered colour, at each photograph's exposure
    further: dict[str, tuple[Rays, Composite]]  # rays that show no pixel, under the name of the term that they serve
    number: int  # steps taken before this one
    fraction: float  # of the budget
    marching: Marching

    @property
    def train(self) -> TrainConfig:
        return self.pipeline.config.train

    @property
    def error(self) -> Tensor:
        """The render [R, 3] less the photograph, with both over the pixels' background."""
        alpha = 1 if self.pixels.alpha is None else self.pixels.alpha
        return self.color - self.pixels.color + (alpha - self.rendered.opacity)[:, None] * self.pixels.background

    def render(self, rays: Rays) -> Composite:
        """Further rays, with gradients, marched as this step's are."""
        with self.pipeline.renderer.autocast(self.pipeline.field):
            return self.pipeline.renderer(self.pipeline.field, rays, marching=self.marching)


Loss = Callable[[Step], Tensor]


def color(step: Step) -> Tensor:
    """Huber loss between render and photograph, both over a random background (Müller et al. 2022)."""
    return step.pixels.weight @ huber_loss(step.error, torch.zeros_like(step.color), "none", HUBER_KNEE).sum(1)


def silhouette(step: Step) -> Tensor:
    """Relative entropy of alpha to opacity, where opacity is too low.

    The colour's gradient fades with the density, so a thin part would empty with the space around it. This does not.
    """
    alpha = step.pixels.alpha
    assert alpha is not None
    short = step.rendered.opacity.where(step.rendered.opacity < alpha, alpha) + MIN_OPACITY
    return SILHOUETTE_WEIGHT * (step.pixels.weight @ (alpha * ((alpha + MIN_OPACITY) / short).log() + short - alpha))


def distortion(step: Step) -> Tensor:
    """Gathers each ray's weights at one depth (Barron et al. 2022, eq. 15), measured along the contracted ray."""
    return _faded(step.train.distortion_weight, step.number) * (step.pixels.weight @ step.rendered.distortion)


def sky(step: Step) -> Tensor:
    """The opacity in front of what may be sky. It clears whatever the sky explains about as well."""
    assert step.pixels.is_sky is not None
    return SKY_WEIGHT * (step.pixels.weight @ (step.rendered.opacity * step.pixels.is_sky))


def depth(step: Step) -> Tensor:
    """|depth / distance - 1| against a depth image: a relative form of the loss of Deng et al. (2022)."""
    distance = step.pixels.distance
    assert distance is not None
    miss = (step.rendered.depth / distance.where(distance > 0, 1) - 1).abs() * (distance > 0)
    return step.train.depth_weight * (step.pixels.weight @ miss)


def free_space(step: Step) -> Tensor:
    """The mean opacity between cameras and the sparse points that they saw (after Rematas et al. 2022)."""
    return step.train.points_weight * step.further["free_space"][1].opacity.mean()


def surface(step: Step) -> Tensor:
    """The mean share of light that gets through the stretches around the sparse points."""
    return (step.train.surface_weight or 0) * (1 - step.further["surface"][1].opacity.mean())


def clearance(step: Step) -> Tensor:
    """The mean opacity close around the cameras, where fog would explain one picture and spoil the views beside it."""
    return (step.train.clearance_weight or 0) * step.further["clearance"][1].opacity.mean()


def flatness(step: Step) -> Tensor:
    """Along a plain line of a photograph, inverse depth should be linear, as a plane's is. The penalty is robust.

    RegNeRF (Niemeyer et al. 2022) smooths the depth of all patches, which favours planes that face the camera.
    """
    rays, rendered = step.further["flatness"]
    ends, distance = rays.directions.view(-1, 3, 3), ((rendered.depth + FAINT) / (rendered.opacity + FAINT)).view(-1, 3)
    # Two numbers for each triple, which sum to 1 if its rays meet a straight line.
    shares = distance[:, 2:] / (distance[:, :2] * (ends[:, 0] + ends[:, 1]).norm(dim=1, keepdim=True))
    weight = _line_weight(step.train, step.number, len(step.rays))
    return weight * FLAT_KNEE * (shares.sum(1).log().abs() / FLAT_KNEE).log1p().sum()


def _faded(weight: float | None, number: int) -> float:
    return (weight or 0.0) * schedule.distortion_share(number)


def _line_weight(train: TrainConfig, number: int, pixels: int) -> float:
    return _faded(train.flatness_weight, number) * PIXELS_FOR_A_LINE / pixels


# Each term, and whether a batch and the settings call for it.
BUILT_IN: dict[Loss, Callable[[Batch, TrainConfig], object]] = {
    color: lambda batch, train: True,
    silhouette: lambda batch, train: batch.pixels.alpha is not None,
    distortion: lambda batch, train: train.distortion_weight,
    sky: lambda batch, train: batch.pixels.is_sky is not None,
    depth: lambda batch, train: batch.pixels.distance is not None and train.depth_weight,
    free_space: lambda batch, train: "free_space" in batch.further,
    surface: lambda batch, train: "surface" in batch.further,
    clearance: lambda batch, train: "clearance" in batch.further,
    flatness: lambda batch, train: "flatness" in batch.further,
}
FUSED = {color, silhouette, distortion, sky, depth, free_space, surface, clearance, flatness}


def opacity_weights(batch: Batch, train: TrainConfig) -> Tensor | None:
    """What a unit of each ray's opacity adds to the loss, by the terms that are linear in it. For a round or a step."""
    pixels, means = batch.pixels, {"free_space": train.points_weight, "clearance": train.clearance_weight}
    means["surface"] = -(train.surface_weight or 0)
    if pixels.is_sky is None and not batch.further:
        return None
    weights = torch.zeros_like(batch.jitter[..., 0])
    if pixels.is_sky is not None:
        weights[..., : pixels.weight.shape[-1]].addcmul_(pixels.weight, pixels.is_sky, value=SKY_WEIGHT)
    for name in means.keys() & batch.further.keys():
        rays = batch.further[name]
        weights[..., rays].fill_((means[name] or 0) / (rays.stop - rays.start))
    return weights


def fused_terms(batch: Batch, opacity_weight: Tensor | None, train: TrainConfig, number: int) -> Terms:
    """The terms of `FUSED`, as the fused op takes them."""
    pixels, lines = batch.pixels, batch.further.get("flatness", slice(0, 0))
    return Terms(
        *(pixels.color, pixels.alpha, pixels.background, pixels.weight, pixels.distance, opacity_weight),
        huber_knee=HUBER_KNEE,
        silhouette_weight=SILHOUETTE_WEIGHT,
        distortion_weight=_faded(train.distortion_weight, number),
        depth_weight=float(train.depth_weight),
        line_rays=lines.stop - lines.start,
        line_weight=_line_weight(train, number, len(pixels.weight)),
        line_knee=FLAT_KNEE,
    )


class Objective:
    """The built-in terms that the capture and the config call for, and the user's own, which may replace them."""

    def __init__(self, losses: Mapping[str, Loss | None] | None = None) -> None:
        self.own, names = dict(losses or {}), [term.__name__ for term in BUILT_IN]
        for name, loss in self.own.items():
            if not (isinstance(name, str) and name and (callable(loss) or (loss is None and name in names))):
                raise UserError(
                    f"The loss {name!r:.60} must be a function, or None to remove one of {', '.join(names)}."
                )

    def terms(self, batch: Batch, train: TrainConfig) -> dict[str, Loss]:
        called_for = {term.__name__: term for term, applies in BUILT_IN.items() if applies(batch, train)}
        return {name: term for name, term in (called_for | self.own).items() if term is not None}

    def is_standard(self, batch: Batch, train: TrainConfig) -> bool:
        """Whether the fused op computes this very loss."""
        return not self.own and FUSED.issuperset(self.terms(batch, train).values())


def values(terms: dict[str, Loss], step: Step) -> dict[str, Tensor]:
    return {name: _scalar(name, term(step)) for name, term in terms.items()}


def _scalar(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise UserError(f"The loss {name!r:.60} must return a tensor of one number, but returned {found}.")
    return value.reshape(())
