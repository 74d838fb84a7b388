"""The standard field of Müller et al. (2022): a hash grid, a density MLP and a colour MLP."""

import itertools
import math

import torch
from torch import Tensor, nn

from nerfcli.config import FieldConfig
from nerfcli.fields.grid_encoder import GridEncoder
from nerfcli.ops.reference import spherical_harmonics
from nerfcli.ops.structures import Field, FieldWeights

# csrc/core/shading.h has the same constants.
GEOMETRY = 16  # outputs of the density MLP; the first is the density's logarithm
HARMONICS = 16
LAYER_MULTIPLE = 16  # the widest vector that a kernel works in
LOG_DENSITY_SHIFT = 1.0
MAX_LOG_DENSITY = 15.0


class MLP(nn.Module):
    """Layers without biases, with ReLU between them. All [inputs, outputs] matrices share one flat parameter."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.widths = widths
        self.weights = nn.Parameter(torch.empty(sum(math.prod(shape) for shape in itertools.pairwise(widths))))
        for matrix in self.matrices():
            nn.init.xavier_uniform_(matrix.detach())

    def matrices(self) -> list[Tensor]:
        shapes = list(itertools.pairwise(self.widths))
        parts = self.weights.split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def forward(self, values: Tensor) -> Tensor:
        """Inputs that are narrower than the first layer are taken to end in zeros."""
        first, *others = self.matrices()
        values = values @ first[: values.shape[-1]]
        for matrix in others:
            values = values.relu() @ matrix
        return values

    def extra_repr(self) -> str:
        return " -> ".join(map(str, self.widths))


class GridField(nn.Module):
    """Any module with this `forward` can take its place. `density` is optional, and saves time."""

    def __init__(self, config: FieldConfig | None = None, backend: str = "auto") -> None:
        super().__init__()
        config = config or FieldConfig()
        self.encoder = GridEncoder(
            num_levels=config.num_levels,
            level_dim=config.level_dim,
            base_resolution=config.base_resolution,
            desired_resolution=config.finest_resolution or 1024,
            log2_hashmap_size=config.log2_hashmap_size or 18,
            gridtype=config.gridtype or "hash",
            backend=backend,
        )
        inputs = -(-self.encoder.output_dim // LAYER_MULTIPLE) * LAYER_MULTIPLE
        hidden = [config.color_width or 64] * (config.color_layers or 1)
        self.density_network = MLP(inputs, config.density_width or 64, GEOMETRY)
        self.color_network = MLP(GEOMETRY + HARMONICS, *hidden, LAYER_MULTIPLE)
        # Training starts with the coarse levels alone. The rest stay near zero until then, so this need not be saved.
        self.active_levels = config.num_levels

    def _geometry(self, points: Tensor) -> tuple[Tensor, Tensor]:
        geometry = self.density_network(self.encoder(points.clamp(-1, 1), max_level=self.active_levels))
        logarithm = geometry[..., 0].to(points.dtype) + LOG_DENSITY_SHIFT
        # The cap leaves the gradient alone, so that a density that reached it can come down again.
        capped = logarithm - (logarithm.detach() - MAX_LOG_DENSITY).clamp(min=0)
        return capped.exp(), geometry

    def density(self, points: Tensor) -> Tensor:
        """Density [S], for each unit of length, at points [S, 3] of the cube [-1, 1]."""
        return self._geometry(points)[0]

    def forward(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Density [S] and colour [S, 3] at points of the cube, seen along unit directions [S, 3]."""
        density, geometry = self._geometry(points)
        logits = self.color_network(torch.cat([geometry, spherical_harmonics(directions).to(geometry.dtype)], -1))
        return density, logits[..., :3].to(points.dtype).sigmoid()


def is_plain(module: object, kind: type[nn.Module]) -> bool:
    """Whether a module is of that very class, with no hook or method of its own that a shortcut would bypass."""
    if type(module) is not kind:
        return False
    own = vars(module)
    hooks = own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"] or own["_backward_pre_hooks"]
    return not (hooks or "forward" in own or "density" in own)


def fusable_weights(field: Field) -> FieldWeights | None:
    """The weights for the fused ops, unless those would bypass a user's subclass, part or hook."""
    if not (isinstance(field, GridField) and is_plain(field, GridField) and is_plain(field.encoder, GridEncoder)):
        return None
    if not (is_plain(field.density_network, MLP) and is_plain(field.color_network, MLP)):
        return None
    encoder, density, color = field.encoder, field.density_network, field.color_network
    layout = encoder.layout.coarsest(field.active_levels)
    return FieldWeights(layout, encoder.embeddings, density.weights, density.widths, color.weights, color.widths)
