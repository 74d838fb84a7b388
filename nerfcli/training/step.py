"""One step: render a batch, differentiate the objective, and move the weights."""

from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from nerfcli.config import NETWORK_LEARNING_RATE
from nerfcli.errors import UserError
from nerfcli.fields.grid_encoder import GridEncoder
from nerfcli.fields.grid_field import fusable_weights, is_plain
from nerfcli.geometry.rays import Rays
from nerfcli.ops.structures import Composite, Lesson, Marching, Poses
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.renderer import VolumeRenderer
from nerfcli.training import objective, schedule
from nerfcli.training.batches import Batch
from nerfcli.training.corrections import Corrections
from nerfcli.training.housekeeping.ranks import Ranks
from nerfcli.training.objective import Objective, Step
from nerfcli.training.optimizer import LossScale, SparseAdam

GAIN_RATE, TURN_RATE, MOVE_RATE = 1e-2, 5e-4, 2e-4
STEPS_BEFORE_REFINING_POSES = 256  # a field with no surfaces yet would lead the cameras astray


class Outcome(NamedTuple):
    """Of one batch."""

    error: Tensor  # [R, 3]: the render less the photograph
    opacity: Tensor  # [R]
    shaded: int | Tensor
    evaluated: int | Tensor
    losses: dict[str, Tensor]


class Setting(NamedTuple):
    """What holds for all the steps of a round."""

    marching: Marching
    fraction: float  # of the budget
    parts: int  # batches to a step, whose gradients are averaged
    expected: tuple[int, int]  # about so many shaded and evaluated samples in a batch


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
                optimizer.add(name, weights, train.learning_rate if is_table else network_rate, is_table=is_table)
        if not optimizer.slots:
            raise UserError("The field has no parameters to train.")
        if train.appearance:
            optimizer.add("log_gain", self.corrections.log_gain, GAIN_RATE)
        if train.refine_poses:
            optimizer.add("turn", self.corrections.turn, TURN_RATE)
            optimizer.add("move", self.corrections.move, MOVE_RATE)

    def steps(self, drawn: Batch, setting: Setting) -> list[Outcome]:
        """Take a round's steps."""
        batches, outcomes, fused = drawn.dealt(), [], self.is_standard(drawn)
        weights = objective.opacity_weights(drawn, self.pipeline.config.train) if fused else None
        # The fused op's kernels can wait until all are prepared, unless other ranks need the gradients.
        with torch.enable_grad(), self.ops.queued() if fused and self.ranks.count == 1 else nullcontext():
            for number, batch in enumerate(batches):
                if fused:
                    logged = number >= len(batches) - setting.parts
                    outcomes.append(self.fused(batch, None if weights is None else weights[number], setting, logged))
                else:
                    outcomes.append(self.plain(batch, setting))
                if (number + 1) % setting.parts == 0:
                    self._optimize(setting.fraction, fused)
        return outcomes

    def plain(self, batch: Batch, setting: Setting) -> Outcome:
        """Add a batch's gradients, as the parts and the terms are written."""
        pipeline, rays = self.pipeline, batch.rays
        if self._refines_poses:
            rays = self.corrections.moved(rays, batch.pixels.camera)
        with pipeline.renderer.autocast(pipeline.field):
            rendered = pipeline.renderer(pipeline.field, rays, batch.jitter, setting.marching)
        step = self._seen_by_terms(batch, rays, rendered, setting)
        losses = objective.values(self.objective.terms(batch, step.train), step)
        loss = sum(losses.values()) * self.loss_scale.factor(setting.parts)
        if not (isinstance(loss, Tensor) and loss.requires_grad):
            raise UserError("No term of the loss depends on the field, so there is nothing to train. Keep or add one.")
        loss.backward()
        losses = {name: value.detach() for name, value in losses.items()}
        return Outcome(step.error.detach(), step.rendered.opacity.detach(), rendered.shaded, rendered.evaluated, losses)

    def is_standard(self, batch: Batch) -> bool:
        """Whether the field, the renderer and the terms are those that the fused op stands for."""
        field, renderer = self.pipeline.field, self.pipeline.renderer
        standard = is_plain(renderer, VolumeRenderer) and self.objective.is_standard(batch, self.pipeline.config.train)
        return standard and renderer.is_fused(field)

    def fused(self, batch: Batch, opacity_weight: Tensor | None, setting: Setting, logged: bool) -> Outcome:
        """A shortcut for `plain`, in one op. The terms' values are found only if they are `logged`."""
        train, corrections, weights = self.pipeline.config.train, self.corrections, fusable_weights(self.pipeline.field)
        assert weights and self.ops.fuses
        lesson = Lesson(
            *(batch.rays, batch.jitter, objective.fused_terms(batch, opacity_weight, train, self.number)),
            camera=batch.pixels.camera,
            log_gain=corrections.log_gain if train.appearance else None,
            poses=Poses(corrections.turn, corrections.move) if self._refines_poses else None,
            scale=self.loss_scale.factor(setting.parts),
            expected=setting.expected,
        )
        weights = replace(weights, half_table=self.optimizer.half_copy(weights.table))
        bricks, losses = self.pipeline.renderer.occupancy.bricks, {}
        rendered, error = self.ops.backpropagate(weights, bricks, setting.marching, lesson)
        if logged:
            self.ops.flush()
            with torch.no_grad():
                step = self._seen_by_terms(batch, batch.rays, rendered, setting)
                losses = objective.values(self.objective.terms(batch, train), step)
        return Outcome(error, rendered.opacity[: len(error)], rendered.shaded, rendered.evaluated, losses)

    def _optimize(self, fraction: float, fused: bool) -> None:
        for gradient in self.optimizer.gradients():
            self.ranks.sum_(gradient)
        rate = schedule.rate_factor(self.number, fraction)
        shrink = schedule.table_shrink(self.pipeline.config.train.table_decay or 0.0, self.number, fraction)
        self.number += 1
        self.optimizer.step(self.number, rate, self.loss_scale.next_step(), shrink, tables_overflow=not fused)

    @property
    def _refines_poses(self) -> bool:
        return bool(self.pipeline.config.train.refine_poses) and self.number >= STEPS_BEFORE_REFINING_POSES

    def _seen_by_terms(self, batch: Batch, rays: Rays, rendered: Composite, setting: Setting) -> Step:
        pixels = batch.pixels
        rays_of = [rays[: len(pixels.weight)], *(rays[part] for part in batch.further.values())]
        own, *others = _split(rendered, [len(part) for part in rays_of])
        further = dict(zip(batch.further, zip(rays_of[1:], others, strict=True), strict=True))
        color = (
            self.corrections.exposed(own.color, pixels.camera) if self.pipeline.config.train.appearance else own.color
        )
        return Step(
            self.pipeline, pixels, rays_of[0], own, color, further, self.number, setting.fraction, setting.marching
        )


def _split(traced: Composite, counts: list[int]) -> list[Composite]:
    if len(counts) == 1:  # splitting adds to the backward pass
        return [traced]
    return [
        Composite._make((*part, *traced[-2:])) for part in zip(*(it.split(counts) for it in traced[:-2]), strict=True)
    ]
