"""Every term of the loss. docs/method.md has the formulas.

These functions are the specification. The native back ends take the built-in terms' gradients from
csrc/core/objective.h, since a graph of small torch calls would cost more than the field, and tests hold that to
autograd of the values here.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from nerfcli.config import TrainConfig
from nerfcli.errors import UserError
from nerfcli.ops.reference.pixel_loss import HUBER_KNEE, color_error
from nerfcli.ops.structures import ProbeSpan, Terms, TermWeights
from nerfcli.training import schedule
from nerfcli.training.batches import Batch, Step
from nerfcli.training.probes import PIXELS_FOR_A_LINE

# csrc/core/objective.h has the same constants.
SILHOUETTE_WEIGHT, MIN_OPACITY = 0.01, 1e-8
SKY_WEIGHT = 5e-4  # what an error of about 0.02 in each channel costs
FLAT_KNEE = 0.03  # a larger miss, as a share of the depth, is more likely an edge than a bump
FAINT = 1e-2  # keeps the depth of a nearly empty ray finite

Loss = Callable[[Step], Tensor]


def color(step: Step) -> Tensor:
    """Huber loss between render and photograph, both over a random background (Müller et al. 2022)."""
    error = color_error(step.color, step.rendered.opacity, step.pixels.targets)
    return step.pixels.weight @ huber_loss(error, torch.zeros_like(error), "none", HUBER_KNEE).sum(1)


def silhouette(step: Step) -> Tensor:
    """Relative entropy of alpha to opacity, where opacity is too low.

    The colour's gradient fades with the density, so a thin part would empty with the space around it. This does not.
    """
    alpha = step.pixels.alpha
    assert alpha is not None
    short = step.rendered.opacity.where(step.rendered.opacity < alpha, alpha) + MIN_OPACITY
    return SILHOUETTE_WEIGHT * step.pixels.weight @ (alpha * ((alpha + MIN_OPACITY) / short).log() + short - alpha)


def distortion(step: Step) -> Tensor:
    """Gathers each ray's weights at one depth (Barron et al. 2022, eq. 15), measured along the contracted ray."""
    weight = _faded(step.pipeline.config.train.distortion_weight, step.number)
    return weight * (step.pixels.weight @ step.rendered.distortion)


def free_space(step: Step) -> Tensor:
    """The mean opacity between cameras and the sparse points that they saw (after Rematas et al. 2022)."""
    return (step.pipeline.config.train.points_weight or 0) * step.probes["free_space"][1].opacity.mean()


def clearance(step: Step) -> Tensor:
    """The mean opacity close around the cameras, where fog would explain one picture and spoil the views beside it."""
    return (step.pipeline.config.train.clearance_weight or 0) * step.probes["clearance"][1].opacity.mean()


def surface(step: Step) -> Tensor:
    """The mean share of light that gets through the stretches around the sparse points."""
    return (step.pipeline.config.train.surface_weight or 0) * (1 - step.probes["surface"][1].opacity).mean()


def sky(step: Step) -> Tensor:
    """The opacity in front of what looks like sky. It clears whatever the sky explains about as well."""
    assert step.pixels.is_sky is not None
    return SKY_WEIGHT * (step.pixels.weight @ (step.rendered.opacity * step.pixels.is_sky))


def flatness(step: Step) -> Tensor:
    """Along a plain line of a photograph, inverse depth should be linear, as a plane's is. The penalty is robust.

    RegNeRF (Niemeyer et al. 2022) smooths the depth of all patches, which favours planes that face the camera.
    """
    rays, rendered = step.probes["flatness"]
    ends, distance = rays.directions.view(-1, 3, 3), ((rendered.depth + FAINT) / (rendered.opacity + FAINT)).view(-1, 3)
    # Two numbers for each triple, which sum to 1 if its rays meet a straight line.
    shares = distance[:, 2:] / (distance[:, :2] * (ends[:, 0] + ends[:, 1]).norm(dim=1, keepdim=True))
    weight = _line_weight(step.pipeline.config.train, step.number, len(step.rays))
    return weight * FLAT_KNEE * (shares.sum(1).log().abs() / FLAT_KNEE).log1p().sum()


def depth(step: Step) -> Tensor:
    """|depth / distance - 1| against a depth image: a relative form of the loss of Deng et al. (2022)."""
    distance = step.pixels.distance
    assert distance is not None
    miss = (step.rendered.depth / distance.where(distance > 0, 1) - 1).abs() * (distance > 0)
    return step.pipeline.config.train.depth_weight * step.pixels.weight @ miss


BUILT_IN: dict[str, Loss] = {
    term.__name__: term
    for term in (color, silhouette, distortion, free_space, surface, flatness, clearance, sky, depth)
}


def _faded(weight: float | None, number: int) -> float:
    return (weight or 0.0) * schedule.distortion_share(number)


def _line_weight(train: TrainConfig, number: int, pixels: int) -> float:
    return _faded(train.flatness_weight, number) * PIXELS_FOR_A_LINE / pixels


def native_terms(batch: Batch, train: TrainConfig, number: int, log_gain: Tensor | None) -> Terms:
    """The built-in terms, as the kernels take them."""
    means = {"free_space": train.points_weight, "surface": train.surface_weight, "clearance": train.clearance_weight}
    pixels, spans = batch.pixels, {}
    for name, rays in batch.probes.items():
        if name in means:
            weight = (means[name] or 0) / (rays.stop - rays.start)
        else:
            weight = _line_weight(train, number, batch.pixel_count)
        spans[name] = ProbeSpan(rays.start, rays.stop, weight)
    weights = TermWeights(_faded(train.distortion_weight, number), float(train.depth_weight), **spans)
    return Terms(pixels.targets, pixels.distance, pixels.is_sky, pixels.camera, log_gain, weights)


def _applies(step: Step, train: TrainConfig) -> dict[str, object]:
    return {
        "silhouette": step.pixels.alpha is not None,
        "distortion": train.distortion_weight,
        **{name: name in step.probes for name in ("free_space", "surface", "flatness", "clearance")},
        "sky": step.pixels.is_sky is not None,
        "depth": step.pixels.distance is not None and train.depth_weight,
    }


class Objective:
    """The built-in terms that the capture and the config call for, and the user's own."""

    def __init__(self, losses: Mapping[str, Loss] | None = None) -> None:
        self.own = dict(losses or {})
        for name, loss in self.own.items():
            if not (isinstance(name, str) and name and callable(loss)) or name in BUILT_IN:
                raise UserError(
                    f"The loss {name!r:.60} must be a function, under a name other than {', '.join(BUILT_IN)}."
                )

    def built_in_values(self, step: Step) -> dict[str, Tensor]:
        applies = _applies(step, step.pipeline.config.train)
        return {name: term(step) for name, term in BUILT_IN.items() if applies.get(name, True)}

    def own_values(self, step: Step) -> dict[str, Tensor]:
        return {name: _scalar(name, loss(step)) for name, loss in self.own.items()}


def _scalar(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise UserError(f"The loss {name!r:.60} must return a tensor of one number, but returned {found}.")
    return value.reshape(())
