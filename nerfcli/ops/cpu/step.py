"""The standard field's step, as a few native calls and no graph."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.cpu.fused import Call
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.ops.cpu.stages import read, written
from nerfcli.ops.structures import Bricks, Composite, FieldWeights, Lesson, Marching, PixelLoss, Terms


def _scoring(rendered: Composite, directions: Tensor, terms: Terms, scale: Tensor | float) -> Any:
    given = read(*rendered[:4], directions, *terms.targets, terms.distance, terms.is_sky, terms.camera, terms.log_gain)
    return kernels().scoring(*given, *terms.weights, float(scale))


def _pixel_loss(scoring: Any, terms: Terms, grads: Sequence[Tensor | None] = (None,) * 4) -> PixelLoss:
    module, pixels, empty = kernels(), len(terms.camera), terms.targets.color.new_empty
    loss = PixelLoss(empty(pixels), empty(pixels, 3))
    grad_log_gain = None if terms.log_gain is None else terms.log_gain.grad
    module.score(threads(module), scoring, *written(*grads, *loss, grad_log_gain))
    return loss


def score(
    rendered: Composite, directions: Tensor, terms: Terms, scale: Tensor | float
) -> tuple[list[Tensor], PixelLoss]:
    count, empty = len(directions), directions.new_empty
    grads = [empty(count, 3), empty(count), empty(count), empty(count)]
    return grads, _pixel_loss(_scoring(rendered, directions, terms, scale), terms, grads)


def backpropagate(
    weights: FieldWeights, bricks: Bricks, marching: Marching, lesson: Lesson
) -> tuple[Composite, PixelLoss]:
    module, rays, poses = kernels(), lesson.rays, lesson.poses
    if poses:
        rays = Rays(rays.origins.new_empty(len(rays), 3), rays.origins.new_empty(len(rays), 3), rays.near, rays.far)
        given = read(lesson.terms.camera, *poses, lesson.rays.origins, lesson.rays.directions)
        module.move_rays(threads(module), *given, *written(rays.origins, rays.directions))
    call = Call(weights, rays, bricks, marching, lesson.jitter)
    rendered = call.forward(recording=True, shading=False)
    scoring = _scoring(rendered, rays.directions, lesson.terms, lesson.scale)
    grad_density, grad_color, *grad_rays = call.backward(scoring.teacher(), needs_rays=poses is not None)
    for network, gradient in ((weights.density_network, grad_density), (weights.color_network, grad_color)):
        if network.grad is not None and gradient is not None:
            network.grad.add_(gradient)
    if poses:
        given = read(lesson.terms.camera, lesson.rays.directions, *grad_rays)
        module.add_pose_gradients(threads(module), *given, *written(poses.turn.grad, poses.move.grad))
    return rendered, _pixel_loss(scoring, lesson.terms)
