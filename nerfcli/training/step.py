"""One step: render a batch, differentiate the objective, and move the weights."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from nerfcli.config import NETWORK_LEARNING_RATE
from nerfcli.errors import UserError
from nerfcli.fields.grid_encoder import GridEncoder
from nerfcli.fields.grid_field import fusable_weights
from nerfcli.geometry.rays import Rays, joined
from nerfcli.ops.protocols import fusing
from nerfcli.ops.reference import pixel_loss
from nerfcli.ops.structures import Composite, FieldWeights, Lesson, Marching, PixelLoss, Poses
from nerfcli.pipeline import Pipeline
from nerfcli.training import schedule
from nerfcli.training.batches import Batch, Step
from nerfcli.training.corrections import Corrections
from nerfcli.training.loss_scale import LossScale, backward
from nerfcli.training.objective import Objective, native_terms
from nerfcli.training.optimizer import SparseAdam
from nerfcli.training.ranks import Ranks

GAIN_RATE, TURN_RATE, MOVE_RATE = 1e-2, 5e-4, 2e-4
STEPS_BEFORE_REFINING_POSES = 256  # a field with no surfaces yet would lead the cameras astray


class Outcome(NamedTuple):
    pixel_loss: PixelLoss
    opacity: Tensor  # [R]
    shaded: int | Tensor
    evaluated: int | Tensor
    losses: dict[str, Tensor]


class Stepper:
    def __init__(self, pipeline: Pipeline, trained: Tensor, objective: Objective, ranks: Ranks) -> None:
        self.pipeline, self.objective, self.ranks, self.number = pipeline, objective, ranks, 0
        self.corrections = Corrections(len(pipeline.cameras), trained).to(pipeline.device)
        self.loss_scale = LossScale(pipeline.device, pipeline.renderer.uses_half(pipeline.field))
        self.ops = pipeline.renderer.ops
        self.optimizer = optimizer = SparseAdam(self.ops)
        train, field = pipeline.config.train, pipeline.field
        network_rate = NETWORK_LEARNING_RATE if train.network_learning_rate is None else train.network_learning_rate
        tables = {module.embeddings for module in field.modules() if isinstance(module, GridEncoder)}
        for name, weights in field.named_parameters("field"):
            if weights.requires_grad:
                is_table = weights in tables
                optimizer.add(name, weights, train.learning_rate if is_table else network_rate, shrinks=is_table)
        if not optimizer.slots:
            raise UserError("The field has no parameters to train.")
        if train.appearance:
            optimizer.add("log_gain", self.corrections.log_gain, GAIN_RATE)
        if train.refine_poses:
            optimizer.add("turn", self.corrections.turn, TURN_RATE)
            optimizer.add("move", self.corrections.move, MOVE_RATE)

    def queued(self) -> AbstractContextManager[None]:
        """Wrap a round's steps in this. Their kernels can wait, unless the user's code or other ranks take part."""
        standard = self.pipeline.renderer.is_fused(self.pipeline.field) and not self.objective.own
        return self.ops.queued() if standard and self.ranks.count == 1 else nullcontext()

    def step(
        self, parts: list[Batch], marching: Marching, fraction: float, measure: bool, expected: tuple[int, int]
    ) -> list[Outcome]:
        """The parts' gradients are averaged. The built-in terms' values are found only if `measure`.

        The standard field with the built-in terms is one op. Anything of the user's goes through autograd.
        """
        ops, outcomes, safe = self.ops, [], None
        if weights := fusable_weights(self.pipeline.field):
            weights = replace(weights, half_table=self.optimizer.half_copy(weights.table))
        for batch in parts:
            lesson = self._lesson(batch, self.loss_scale.factor(len(parts)), expected)
            if weights and fusing(ops) and not self.objective.own:
                safe = weights.table
                traced, errors = ops.backpropagate(weights, self.pipeline.renderer.occupancy.bricks, marching, lesson)
                losses = self._measured(batch, traced, marching, fraction) if measure else {}
            else:
                traced, errors, losses = self._through_autograd(weights, batch, lesson, marching, fraction, measure)
            outcomes.append(Outcome(errors, traced.opacity.detach()[: batch.pixel_count], *traced[-2:], losses))
        for gradient in self.optimizer.gradients():
            self.ranks.sum_(gradient)
        rate = schedule.rate_factor(self.number, fraction)
        shrink = schedule.table_shrink(self.pipeline.config.train.table_decay or 0.0, self.number, fraction)
        self.optimizer.step(self.number + 1, rate, self.loss_scale.next_step(), safe, shrink)
        self.number += 1
        return outcomes

    def _lesson(self, batch: Batch, scale: Tensor | float, expected: tuple[int, int]) -> Lesson:
        train, corrections = self.pipeline.config.train, self.corrections
        terms = native_terms(batch, train, self.number, corrections.log_gain if train.appearance else None)
        refines = train.refine_poses and self.number >= STEPS_BEFORE_REFINING_POSES
        poses = Poses(corrections.turn, corrections.move) if refines else None
        return Lesson(batch.rays, batch.jitter, terms, poses, scale, expected)

    @torch.no_grad()
    def _measured(self, batch: Batch, traced: Composite, marching: Marching, fraction: float) -> dict[str, Tensor]:
        self.ops.flush()
        return self.objective.built_in_values(self._seen_by_terms(batch, batch.rays, traced, marching, fraction))

    def _through_autograd(
        self,
        weights: FieldWeights | None,
        batch: Batch,
        lesson: Lesson,
        marching: Marching,
        fraction: float,
        measure: bool,
    ) -> tuple[Composite, PixelLoss, dict[str, Tensor]]:
        pipeline, ops, rays = self.pipeline, self.ops, batch.rays
        if lesson.poses:
            rays = joined([self.corrections.moved(rays[: batch.pixel_count], batch.camera), rays[batch.pixel_count :]])
        with pipeline.renderer.autocast(pipeline.field):
            traced = ops.trace(
                pipeline.field, weights, rays, pipeline.renderer.occupancy.bricks, marching, batch.jitter
            )
        step = self._seen_by_terms(batch, rays, traced, marching, fraction)
        if fusing(ops):
            grads, errors = ops.score(traced, rays.directions, lesson.terms, lesson.scale)
            gradients = list(zip(traced[:4], grads, strict=True))
            with torch.no_grad():
                values = self.objective.built_in_values(step) if measure else {}
        else:
            errors, gradients = pixel_loss(step.color, step.rendered.opacity, lesson.terms.targets), []
            values = self.objective.built_in_values(step)
        values |= self.objective.own_values(step)
        gradients += [(it, torch.ones_like(it) * lesson.scale) for it in values.values() if it.requires_grad]
        backward(gradients)
        return traced, errors, {name: value.detach() for name, value in values.items()}

    def _seen_by_terms(self, batch: Batch, rays: Rays, traced: Composite, marching: Marching, fraction: float) -> Step:
        parts = [rays[: batch.pixel_count], *(rays[part] for part in batch.probes.values())]
        rendered, *further = _split(traced, [len(part) for part in parts])
        probes = dict(zip(batch.probes, zip(parts[1:], further, strict=True), strict=True))
        color = rendered.color
        if self.pipeline.config.train.appearance:
            color = self.corrections.exposed(color, batch.camera)
        return Step(self.pipeline, parts[0], batch.pixels, rendered, self.number, fraction, marching, color, probes)


def _split(traced: Composite, counts: list[int]) -> list[Composite]:
    if len(counts) == 1:  # splitting adds to the backward pass
        return [traced]
    return [
        Composite._make((*part, *traced[-2:])) for part in zip(*(it.split(counts) for it in traced[:-2]), strict=True)
    ]
