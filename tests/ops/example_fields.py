"""A standard field whose density ranges widely, its twin in plain torch, and rays on which the two must agree."""

import copy
from functools import partial

import torch
from torch import Tensor

from nerfcli.config import FieldConfig
from nerfcli.fields.grid_field import MLP, GridField
from nerfcli.geometry.rays import Rays
from nerfcli.ops import examples, field_check
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import Bricks, Composite, Marching

TOLERANCE = 2e-3
SMALL = FieldConfig(finest_resolution=64, base_resolution=4, log2_hashmap_size=10)
EVERYTHING_ON = Marching(1 / 48, contracted=True, stop_transmittance=2e-3, shaded_samples=8, damping_distance=3.0)
PLAIN = Backend(torch.device("cpu"))


class _RoundedMLP(MLP):
    def forward(self, values):
        return field_check.through_network(values, self.weights, self.widths, bfloat16=True)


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
