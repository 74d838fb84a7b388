"""Holds a back end's `trace` to the stages in plain torch, forward and backward, set up as real captures train."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nerfcli.config import FieldConfig
from nerfcli.fields.grid_field import GridField, fusable_weights
from nerfcli.fields.mlp import MLP
from nerfcli.geometry.rays import Rays
from nerfcli.ops import examples
from nerfcli.ops.comparison import Agreement
from nerfcli.ops.protocols import Backend
from nerfcli.ops.staged import StagedBackend
from nerfcli.ops.structures import Bricks, Composite, Marching

TOLERANCE = 2e-3
SMALL = FieldConfig(finest_resolution=64, base_resolution=4, log2_hashmap_size=10)
EVERYTHING_ON = Marching(1 / 48, contracted=True, stop_transmittance=2e-3, shaded_samples=8, damping_distance=3.0)
PLAIN = StagedBackend(torch.device("cpu"))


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


class _RoundedMLP(MLP):
    product = staticmethod(_RoundedProduct.apply)  # type: ignore[assignment]


def twin_of(field: GridField, bfloat16: bool) -> GridField:
    """A copy in plain torch, which rounds the operands of its products as the kernels do."""
    twin = copy.deepcopy(field).cpu()
    twin.encoder.backend = "reference"
    if bfloat16:
        twin.density_network.__class__ = twin.color_network.__class__ = _RoundedMLP
    return twin


@torch.no_grad()
def example_field(config: FieldConfig = SMALL) -> GridField:
    """Its density ranges from faint to opaque."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        field = GridField(config)
        field.encoder.embeddings.uniform_(-1, 1)
    logarithm = twin_of(field, False).density(examples.uniform(1000, 3, low=-1)).log()
    field.density_network.matrices()[-1][:, 0] *= (logarithm - 1).mean().sign() * 1.5 / logarithm.std()
    return field


def example_rays(twin: GridField, marching: Marching, ended: bool = False) -> tuple[Rays, Bricks, Tensor]:
    return examples.sure_rays(partial(PLAIN.trace, twin, None), marching, ended, count=600)


def values_and_gradients(rendered: Composite, inputs: list[Tensor], outputs: slice = slice(4)) -> list[Tensor]:
    """The outputs, then the gradients of a seeded sum of them. Depth is squashed, or it would drown the others."""
    values = rendered[:4][outputs]
    shares = (
        it / (1 + it.detach()) * examples.uniform(*it.shape, low=-1, seed=n).to(it) for n, it in enumerate(values)
    )
    torch.stack([share.sum() for share in shares]).sum().backward()
    gradients = (torch.zeros_like(it) if it.grad is None else it.grad for it in inputs)
    return [it.detach().cpu() for it in (*values, *gradients)]


def check_trace(backend: Backend, device: torch.device) -> Agreement:
    """The error is the largest in any output or gradient, as a share of the twin's norm."""
    field = example_field()
    twin = twin_of(field, backend.tuning.bfloat16)
    arguments, results = example_rays(twin, EVERYTHING_ON), []
    field.encoder.backend = backend.name
    for ops, own, place in ((backend, field.to(device), device), (PLAIN, twin, PLAIN.device)):
        rays, bricks, jitter = examples.with_each_tensor(arguments, lambda it: it.to(place, copy=True))  # noqa: B023
        inputs = [*own.parameters(), rays.origins.requires_grad_(), rays.directions.requires_grad_()]
        rendered = ops.trace(own, fusable_weights(own), rays, bricks, EVERYTHING_ON, jitter)
        results.append(values_and_gradients(rendered, inputs))
    errors = torch.stack(
        [(found - expected).norm() / expected.norm() for found, expected in zip(*results, strict=True)]
    )
    return Agreement("trace", float(errors.nan_to_num(torch.inf).max()), TOLERANCE)
