"""The standard field's step, as a few native calls and no graph."""

from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.cpu.fused import Call
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.ops.cpu.stages import read, written
from nerfcli.ops.structures import Bricks, Composite, FieldWeights, Lesson, Marching, PixelLoss, Terms


def score(
    rendered: Composite, directions: Tensor, terms: Terms, scale: Tensor | float
) -> tuple[list[Tensor], PixelLoss]:
    module, count, pixels, empty = kernels(), len(directions), len(terms.camera), directions.new_empty
    grads = [empty(count, 3), empty(count), empty(count), empty(count)]
    loss = PixelLoss(empty(pixels), empty(pixels, 3))
    module.score(
        threads(module),
        *read(*rendered[:4], directions, *terms.targets, terms.distance, terms.is_sky, terms.camera, terms.log_gain),
        *terms.weights,
        float(scale),
        *written(*grads, *loss, None if terms.log_gain is None else terms.log_gain.grad),
    )
    return grads, loss


def backpropagate(
    weights: FieldWeights, bricks: Bricks, marching: Marching, lesson: Lesson
) -> tuple[Composite, PixelLoss]:
    module, rays, poses = kernels(), lesson.rays, lesson.poses
    if poses:
        rays = Rays(rays.origins.new_empty(len(rays), 3), rays.origins.new_empty(len(rays), 3), rays.near, rays.far)
        given = read(lesson.terms.camera, *poses, lesson.rays.origins, lesson.rays.directions)
        module.move_rays(threads(module), *given, *written(rays.origins, rays.directions))
    call = Call(weights, rays, bricks, marching, lesson.jitter)
    rendered = call.forward(recording=True)
    grads, loss = score(rendered, rays.directions, lesson.terms, lesson.scale)
    grad_density, grad_color, *grad_rays = call.backward(tuple(grads), needs_rays=poses is not None)
    for network, gradient in ((weights.density_network, grad_density), (weights.color_network, grad_color)):
        if network.grad is not None and gradient is not None:
            network.grad.add_(gradient)
    if poses:
        given = read(lesson.terms.camera, lesson.rays.directions, *grad_rays)
        module.add_pose_gradients(threads(module), *given, *written(poses.turn.grad, poses.move.grad))
    return rendered, loss
