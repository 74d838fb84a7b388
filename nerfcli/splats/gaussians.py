"""A scene as 3D Gaussians (Kerbl et al. 2023), in the conventions of their PLY files."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from nerfcli.geometry.contraction import contract
from nerfcli.geometry.similarity import Similarity
from nerfcli.ops.reference import spherical_harmonics

MAX_DEGREE = 3
MORTON_BITS = 10  # for each axis
CONSTANT_HARMONIC = 0.5 / math.sqrt(math.pi)
SPLATS_AT_ONCE = 1 << 14


def parts_of(count: int) -> Iterator[slice]:
    """Of so many splats, so that work on them needs little memory besides its result. There is always one."""
    return (slice(start, start + SPLATS_AT_ONCE) for start in range(0, max(count, 1), SPLATS_AT_ONCE))


def harmonics_basis(directions: Tensor) -> Tensor:
    """The 16 real spherical harmonics of unit directions [..., 3], with the Condon-Shortley signs that splats use."""
    return spherical_harmonics(directions) * directions.new_tensor([1, -1] * 8)


@dataclass
class Splats:
    """A splat's colour is 0.5 plus its harmonics in the direction from the camera to it: sRGB, clipped below at 0."""

    means: Tensor  # [N, 3], float32 or float64
    log_scales: Tensor  # [N, 3]: of the standard deviations along the splat's own axes
    rotations: Tensor  # [N, 4]: quaternions with w first, of any length
    opacity_logits: Tensor  # [N]
    harmonics: Tensor  # [N, (degree + 1)^2, 3]

    @staticmethod
    def in_parts(count: int, make: Callable[[slice], "Splats"]) -> "Splats":
        whole = Splats(*(values.new_empty(count, *values.shape[1:]) for values in vars(make(slice(0, 1))).values()))
        for rows in parts_of(count):
            whole[rows] = make(rows)
        return whole

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, chosen: Tensor | slice) -> "Splats":
        return Splats(*(getattr(self, part.name)[chosen] for part in fields(self)))

    def __setitem__(self, chosen: Tensor | slice, splats: "Splats") -> None:
        for name, values in vars(splats).items():
            getattr(self, name)[chosen] = values

    @property
    def degree(self) -> int:
        return math.isqrt(self.harmonics.shape[1]) - 1

    def moved(self, similarity: Similarity) -> "Splats":
        """The same scene in other coordinates: a camera that moves with it sees the same picture. Means are float64."""
        x, y, z, w = Rotation.from_matrix(similarity.rotation).as_quat()
        times_turn = self.rotations.new_tensor([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
        mixing = _turning_harmonics(similarity.rotation, self.harmonics.shape[1]).to(self.harmonics)
        return Splats(
            torch.from_numpy(similarity.points(self.means.double().numpy())),
            self.log_scales + math.log(similarity.scale),
            self.rotations @ times_turn.T,
            self.opacity_logits,
            (self.harmonics.flatten(1) @ torch.kron(mixing, torch.eye(3)).T).unflatten(1, (-1, 3)),
        )


def _turning_harmonics(rotation: np.ndarray, count: int) -> Tensor:
    """The matrix [count, count] from old coefficients to new. A rotation keeps each degree, so the fit is exact."""
    before = torch.randn(64, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    before = before / before.norm(dim=-1, keepdim=True)
    after = before @ torch.tensor(rotation).T
    mixing = harmonics_basis(after)[:, :count].pinverse() @ harmonics_basis(before)[:, :count]
    return mixing.round(decimals=12)  # so that no turn at all changes nothing


def morton_order(points: Tensor) -> Tensor:
    """The permutation that puts points [N, 3] of the field's space along a Z-order curve.

    Neighbours in space are then neighbours in memory, so that whole groups are out of sight together.
    """
    cells = ((contract(points.float()) + 1) * 2 ** (MORTON_BITS - 1)).nan_to_num().clamp(0, 2**MORTON_BITS - 1).long()
    numbers = torch.arange(2**MORTON_BITS)
    spread = sum((numbers >> bit & 1) << 3 * bit for bit in range(MORTON_BITS))
    return (torch.as_tensor(spread)[cells] << torch.arange(3)).sum(1).argsort(stable=True)


def fine_size(splats: Splats) -> float:
    """The longest axis of a splat among the smallest. It says how exact positions must be."""
    return math.exp(np.quantile(splats.log_scales.amax(1).numpy(), 0.1))


def near_origin(splats: Splats, reach: float) -> Similarity:
    """Takes round numbers from a scene that lies more than `reach` fine splats from the origin."""
    centre, fine = splats.means.median(0).values.numpy(), fine_size(splats)
    if np.abs(centre).max() < reach * fine:
        return Similarity()
    return Similarity(shift=-np.round(centre, -math.floor(math.log10(1000 * fine))))
