"""Held-out cameras follow the refined training cameras beside them. None of their pixels is looked at.

A tracker's error drifts slowly, so neighbours share it, and a scene fitted to refined poses is warped a little against
the given ones.
"""

import torch
from torch import Tensor

from nerfcli.training.corrections import rotations_by

NEIGHBOURS = 3
VIEW_LEVER = 0.3  # cameras are neighbours if they are near, and so are the points this far ahead of them
SIGNIFICANCE = 7.0  # standard errors of a correlation; below that the errors are taken to be independent


def _followed(corrections: Tensor, neighbours: Tensor, weights: Tensor, trained: Tensor) -> Tensor:
    """The neighbours' mean correction, scaled by how well it predicts a training camera's own."""
    guess = (corrections[neighbours] * weights[..., None]).sum(1)
    guessed, found = guess[trained].flatten(), corrections[trained].flatten()
    if not guessed @ found > SIGNIFICANCE * guessed.norm() * found.norm() / len(found) ** 0.5:
        return torch.zeros_like(guess)
    return guess * (guessed @ found / guessed.square().sum()).clamp(max=1)


def with_held_out_following(given: Tensor, refined: Tensor, trained: Tensor) -> Tensor:
    """Poses [N, 3, 4] of the field's space: `refined` for the cameras `trained`, and for the others `given`, moved."""
    from scipy.spatial import KDTree  # slow to import

    if len(trained) <= NEIGHBOURS:
        return refined
    places = torch.cat([given[..., 3], VIEW_LEVER * given[..., 2]], 1)
    distance, nearest = map(torch.from_numpy, KDTree(places[trained].numpy()).query(places.numpy(), NEIGHBOURS + 1))
    neighbours = trained[nearest]
    weights = (neighbours != torch.arange(len(given))[:, None]) / (distance.square() + 1e-12)
    weights /= weights.sum(1, keepdim=True)
    rotations = refined[..., :3] @ given[..., :3].mT
    turns = (rotations - rotations.mT)[:, [2, 0, 1], [1, 2, 0]] / 2
    turn, move = (_followed(it, neighbours, weights, trained) for it in (turns, refined[..., 3] - given[..., 3]))
    poses = torch.cat([rotations_by(turn) @ given[..., :3], (given[..., 3] + move)[..., None]], -1)
    poses[trained] = refined[trained]
    return poses
