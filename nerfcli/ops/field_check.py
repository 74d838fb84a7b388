"""Holds the fused ops of one shape of field to the stages in plain torch: on their first use, and for `doctor`."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nerfcli.geometry.rays import Rays
from nerfcli.ops import examples, reference
from nerfcli.ops.comparison import PLAIN, Agreement, Op, plain_torch
from nerfcli.ops.examples import uniform
from nerfcli.ops.grid_layout import lay_out
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import Composite, FieldWeights, Lesson, Marching, Poses

TOLERANCE, HALF_TOLERANCE = 2e-3, 5e-3
MARCHING = Marching(1 / 32, contracted=True, stop_transmittance=2e-3, shaded_samples=8, damping_distance=3.0)
DISTORTION_WEIGHT, THRESHOLD = 0.1, 0.085  # about half of the corners pass it
# The features on a level and the MLPs' widths that the plan chooses, for long budgets and for short ones.
USUAL_FIELDS = [(4, (32, 64, 16), (32, 64, 64, 16)), (4, (32, 64, 16), (32, 64, 16))]


class Ops(NamedTuple):
    trace: Op
    backpropagate: Op
    dense_corners: Op
    bfloat16: bool = False


def _rounded(values: Tensor) -> Tensor:
    """To bfloat16, as `paired` in csrc/cpu/matmul.h rounds."""
    return ((values.view(torch.int32) + 0x8000) & -0x10000).view(torch.float32)


class _RoundedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, matrix: Tensor) -> Tensor:
        ctx.values, ctx.matrix = _rounded(values), _rounded(matrix)
        return ctx.values @ ctx.matrix

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return _rounded(grad) @ ctx.matrix.T, ctx.values.T @ _rounded(grad)


def through_network(values: Tensor, weights: Tensor, widths: tuple[int, ...], bfloat16: bool) -> Tensor:
    """An MLP in plain torch. With `bfloat16`, it rounds the operands of its products as those kernels do."""
    product: Op = _RoundedProduct.apply if bfloat16 else torch.matmul
    for number, matrix in enumerate(weights.split([math.prod(shape) for shape in pairwise(widths)])):
        values = product(values.relu() if number else values, matrix.view(-1, widths[number + 1])[: values.shape[1]])
    return values


class _Twin(nn.Module):
    """What `GridField` computes from these weights."""

    def __init__(self, weights: FieldWeights, bfloat16: bool) -> None:
        super().__init__()
        self.weights, self.rounds = weights, bfloat16

    def forward(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        own = self.weights
        features = reference.encode((points.clamp(-1, 1) + 1) / 2, own.table, own.layout)
        geometry = through_network(features, own.density_network, own.density_widths, self.rounds)
        inputs = torch.cat([geometry, reference.spherical_harmonics(directions)], 1)
        logits = through_network(inputs, own.color_network, own.color_widths, self.rounds)
        return (geometry[:, 0] + 1).exp(), logits[:, :3].sigmoid()


def example_weights(level_dim: int, density: tuple[int, ...], color: tuple[int, ...], device: Any) -> FieldWeights:
    """The table has every kind of level, and loses nothing in half precision. Each tensor has a gradient of zeros."""

    def network(widths: tuple[int, ...]) -> Tensor:
        layers = enumerate(pairwise(widths))
        return torch.cat([uniform(a * b, low=-1, seed=len(widths) + seed) * 4 / a**0.5 for seed, (a, b) in layers])

    sides = [3, 11.3, 21.9][-(density[0] // level_dim) :]
    hashed, lattice = (lay_out(3, level_dim, sides, 1024, gridtype) for gridtype in ("hash", "lattice"))
    layout = replace(hashed, levels=(*hashed.levels[:-1], lattice.levels[-1]))
    tensors = uniform(layout.rows, level_dim, low=-1).half().float(), network(density), network(color) / 2
    table, density_network, color_network = (_learned(it, device) for it in tensors)
    return FieldWeights(layout, table, density_network, density, color_network, color)


def _learned(tensor: Tensor, device: Any) -> Tensor:
    tensor = tensor.to(device, copy=True).requires_grad_()
    tensor.grad = torch.zeros_like(tensor)
    return tensor


def _take_gradients(*tensors: Tensor) -> list[Tensor]:
    gradients = [it.grad.clone() for it in tensors if it.grad is not None]
    for tensor in tensors:
        tensor.grad = torch.zeros_like(tensor)
    return gradients


def _through_a_graph(trace: Op, weights: FieldWeights, arguments: tuple[Any, ...], lesson: Lesson) -> list[Tensor]:
    """The outputs, and the gradients of the parameters and the rays under the colour and distortion terms."""
    rays = Rays(*(_learned(it, it.device) for it in (lesson.rays.origins, lesson.rays.directions)))
    rendered: Composite = trace(weights, rays, *arguments, lesson.jitter)
    terms = lesson.terms
    error = rendered.color - terms.color + (1 - rendered.opacity[:, None]) * terms.background
    (terms.weight @ (error.square().sum(1) / 2 + terms.distortion_weight * rendered.distortion)).backward()
    learned = weights.table, weights.density_network, weights.color_network, rays.origins, rays.directions
    return [*rendered[:4], *_take_gradients(*learned)]


def _in_one_op(op: Op, weights: FieldWeights, arguments: tuple[Any, ...], lesson: Lesson) -> list[Tensor]:
    """Each ray has a camera of its own. A turn's gradient is the direction crossed with the direction's gradient."""
    poses = Poses(*(_learned(torch.zeros(len(lesson.rays), 3), weights.table.device) for _ in range(2)))
    rendered, _ = op(weights, *arguments, lesson._replace(poses=poses))
    learned = weights.table, weights.density_network, weights.color_network, poses.move, poses.turn
    return [*rendered[:4], *_take_gradients(*learned)]


def _bits(words: Tensor) -> Tensor:
    return words.cpu()[..., None] >> torch.arange(64) & 1


def check(
    ops: Ops, device: torch.device, level_dim: int, density: tuple[int, ...], color: tuple[int, ...], half: bool
) -> Agreement:
    """The error is the largest in any output or gradient, as a share of the twin's norm."""
    with plain_torch(device):
        plain, weights = (example_weights(level_dim, density, color, place) for place in ("cpu", device))
        twin = _Twin(plain, ops.bfloat16)
        rays, bricks, jitter = examples.sure_rays(lambda *given: PLAIN.trace(twin, None, *given), MARCHING, False, 150)
        terms = examples.terms(len(rays), huber_knee=9.0, distortion_weight=DISTORTION_WEIGHT)
        lesson = Lesson(
            rays, jitter, terms, torch.arange(len(rays)), None, None, torch.ones(()) if half else 1.0, (0, 0)
        )
        wanted, threshold = uniform(3, 3, 3) < 0.7, torch.tensor(THRESHOLD)

        expected = _through_a_graph(
            lambda _, *given: PLAIN.trace(twin, None, *given), plain, (bricks, MARCHING), lesson
        )
        expected += [*expected[:-1], torch.linalg.cross(rays.directions, expected[-1])]
        corners = _bits(PLAIN.dense_corners(twin, None, threshold, MARCHING.step, wanted)[0])

        bricks, lesson, wanted, threshold = examples.moved((bricks, lesson, wanted, threshold), device)

        def trace(*given: Any) -> Composite:
            with torch.autocast(device.type, torch.float16, enabled=half):
                return ops.trace(*given)

        found = _through_a_graph(trace, weights, (bricks, MARCHING), lesson)
        found += _in_one_op(ops.backpropagate, weights, (bricks, MARCHING), lesson)
        errors = [(ours.cpu() - theirs).norm() / theirs.norm() for ours, theirs in zip(found, expected, strict=True)]
        wrong = _bits(ops.dense_corners(weights, threshold, MARCHING.step, wanted)[0]) != corners
        error = torch.stack([*errors, wrong.float().mean()]).detach().nan_to_num(math.inf).max()
    return Agreement(
        f"field (fp{16 if half else 32}, {len(color) - 1} layers)", float(error), HALF_TOLERANCE if half else TOLERANCE
    )


def check_usual_fields(backend: Backend, device: torch.device) -> list[Agreement]:
    field = nn.Module()  # it is never called, since the weights are given
    trace, dense_corners = partial(backend.trace, field), partial(backend.dense_corners, field)
    ops = Ops(trace, backend.backpropagate, dense_corners, backend.tuning.bfloat16)
    return [check(ops, device, *shape, backend.tuning.half) for shape in USUAL_FIELDS]
