"""The standard field's step, as a few native calls and no graph."""

from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.cpu.fused import Call
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.ops.cpu.queue import launch
from nerfcli.ops.cpu.stages import Arrays, read, written
from nerfcli.ops.structures import Bricks, Composite, FieldWeights, Lesson, Marching, PixelLoss, Terms


def _scoring(module: ModuleType, rendered: Arrays, directions: Tensor, terms: Terms, scale: Tensor | float) -> Any:
    given = read(directions, *terms.targets, terms.distance, terms.is_sky, terms.camera, terms.log_gain)
    return module.scoring(*rendered[:4], *given, *terms.weights, float(scale))


def _empty_loss(terms: Terms) -> tuple[PixelLoss, Arrays]:
    """With the last arguments of the kernel that fills it."""
    pixels, empty = terms.camera.shape[0], terms.targets.color.new_empty
    loss = PixelLoss(empty(pixels), empty(pixels, 3))
    return loss, written(*loss, None if terms.log_gain is None else terms.log_gain.grad)


def score(
    rendered: Composite, directions: Tensor, terms: Terms, scale: Tensor | float
) -> tuple[list[Tensor], PixelLoss]:
    module, count, empty = kernels(), len(directions), directions.new_empty
    grads, (loss, arrays) = [empty(count, 3), empty(count), empty(count), empty(count)], _empty_loss(terms)
    scoring = _scoring(module, read(*rendered[:4]), directions, terms, scale)
    module.score(threads(module), scoring, *written(*grads), *arrays)
    return grads, loss


def backpropagate(
    weights: FieldWeights, bricks: Bricks, marching: Marching, lesson: Lesson
) -> tuple[Composite, PixelLoss]:
    rays, terms, poses = lesson.rays, lesson.terms, lesson.poses
    count, empty = len(rays), rays.origins.new_empty
    if poses:
        rays = Rays(empty(count, 3), empty(count, 3), rays.near, rays.far)
        given = read(terms.camera, *poses, lesson.rays.origins, lesson.rays.directions)
        moved, grad_poses = written(rays.origins, rays.directions), written(poses.turn.grad, poses.move.grad)
    call = Call(weights, rays, bricks, marching, lesson.jitter)
    module, pool, counts = call.module, call.threads, np.zeros(2, np.int64)
    # The teacher fills in the colours, for the rays that have samples.
    rendered = [np.zeros((count, 3), np.float32), *np.empty((4, count), np.float32)]
    scoring = _scoring(module, rendered, rays.directions, terms, lesson.scale)
    teacher, (loss, loss_arrays) = scoring.teacher(), _empty_loss(terms)
    gradients = written(
        call.table_gradient(),
        *(
            torch.zeros_like(it) if it.grad is None else it.grad
            for it in (weights.density_network, weights.color_network)
        ),
        *(empty(count, 3) if poses else None for _ in range(2)),
    )

    def work() -> None:
        if poses:
            module.move_rays(pool, *given, *moved)
        counts[0], counts[1] = call.trace(recording=True, outputs=(None, *rendered[1:]))
        call.backward(teacher, gradients)
        if poses:
            module.add_pose_gradients(pool, given[0], given[-1], *gradients[3:], *grad_poses)
        module.score(pool, scoring, None, None, None, None, *loss_arrays)

    launch(work)
    return Composite._make((*map(torch.from_numpy, rendered), *torch.from_numpy(counts).unbind())), loss
