"""One step: render a batch, differentiate the objective, and move the weights."""

from typing import NamedTuple

from torch import Tensor

from nerfcli.errors import UserError
from nerfcli.fields.grid_encoder import GridEncoder
from nerfcli.geometry.rays import joined
from nerfcli.ops.structures import Composite, Marching, PixelLoss
from nerfcli.pipeline import Pipeline
from nerfcli.training import schedule
from nerfcli.training.batches import Batch, Step
from nerfcli.training.corrections import Corrections
from nerfcli.training.loss_scale import LossScale
from nerfcli.training.objective import Objective
from nerfcli.training.optimizer import SparseAdam
from nerfcli.training.ranks import Ranks

GAIN_RATE, TURN_RATE, MOVE_RATE = 1e-2, 5e-4, 2e-4
STEPS_BEFORE_REFINING_POSES = 256  # a field with no surfaces yet would lead the cameras astray


class Outcome(NamedTuple):
    pixel_loss: PixelLoss
    opacity: Tensor  # [R]
    shaded: int
    evaluated: int
    losses: dict[str, Tensor]


class Stepper:
    def __init__(self, pipeline: Pipeline, trained: Tensor, objective: Objective, ranks: Ranks) -> None:
        self.pipeline, self.objective, self.ranks, self.number = pipeline, objective, ranks, 0
        self.corrections = Corrections(len(pipeline.cameras), trained).to(pipeline.device)
        self.loss_scale = LossScale(pipeline.device, pipeline.renderer.uses_half(pipeline.field))
        self.optimizer = optimizer = SparseAdam(pipeline.renderer.backend)
        train, field = pipeline.config.train, pipeline.field
        tables = {module.embeddings for module in field.modules() if isinstance(module, GridEncoder)}
        for name, weights in field.named_parameters("field"):
            if weights.requires_grad:
                optimizer.add(name, weights, train.learning_rate if weights in tables else train.network_learning_rate)
        if not optimizer.slots:
            raise UserError("The field has no parameters to train.")
        if train.appearance:
            optimizer.add("log_gain", self.corrections.log_gain, GAIN_RATE)
        if train.refine_poses:
            optimizer.add("turn", self.corrections.turn, TURN_RATE)
            optimizer.add("move", self.corrections.move, MOVE_RATE)

    def step(self, parts: list[Batch], marching: Marching, fraction: float, measure: bool) -> list[Outcome]:
        """The parts' gradients are averaged. The built-in terms' values are found only if `measure`."""
        outcomes = []
        for batch in parts:
            step = self._rendered(batch, marching, fraction)
            gradients, losses = self.objective(step, measure)
            self.loss_scale.backward(gradients, len(parts))
            opacity, (shaded, evaluated) = step.rendered.opacity.detach(), step.rendered[-2:]
            outcomes.append(Outcome(step.pixel_loss, opacity, shaded, evaluated, losses))
        for gradient in self.optimizer.gradients():
            self.ranks.sum_(gradient)
        self.loss_scale.unscale_(self.optimizer.gradients())
        self.optimizer.step(self.number + 1, schedule.rate_factor(self.number, fraction))
        self.number += 1
        return outcomes

    def _rendered(self, batch: Batch, marching: Marching, fraction: float) -> Step:
        pipeline, train, whole = self.pipeline, self.pipeline.config.train, batch.rays
        rays = whole[: batch.pixel_count]
        if train.refine_poses and self.number >= STEPS_BEFORE_REFINING_POSES:
            rays = self.corrections.moved(rays, batch.camera)
            whole = joined([rays, whole[batch.pixel_count :]])
        parts = [rays, *(whole[part] for part in batch.probes.values())]
        with pipeline.renderer.autocast(pipeline.field):
            traced = pipeline.renderer(pipeline.field, whole, batch.jitter, marching)
        rendered, *further = _split(traced, [len(part) for part in parts])
        probes = dict(zip(batch.probes, zip(parts[1:], further, strict=True), strict=True))
        color = self.corrections.exposed(rendered.color, batch.camera) if train.appearance else rendered.color
        pixel_loss = pipeline.renderer.ops.pixel_loss(color, rendered.opacity.detach(), batch.pixels.targets)
        return Step(pipeline, rays, batch.pixels, rendered, self.number, fraction, marching, color, probes, pixel_loss)


def _split(traced: Composite, counts: list[int]) -> list[Composite]:
    if len(counts) == 1:  # splitting adds to the backward pass
        return [traced]
    return [
        Composite._make((*part, *traced[-2:])) for part in zip(*(it.split(counts) for it in traced[:-2]), strict=True)
    ]
