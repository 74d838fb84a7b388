"""What is learned about each photograph, beside the scene: its exposure and white balance, and its pose's error.

The gains are a diagonal form of Urban Radiance Fields' (Rematas et al. 2022), and the poses follow BARF (Lin et al.
2021).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from nerfcli.data.capture import Capture
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Rays
from nerfcli.pipeline import Pipeline

# A turn counts as the move that it causes this far away. Positions are the surer, but cannot fix a roll about a line.
TURN_LEVER = 0.2
GAMMA = 2.2  # a gain acts on encoded values, and a stop is a doubling of the light
NEIGHBOURS = 3
VIEW_LEVER = 0.3  # cameras are neighbours if they are near, and so are the points this far ahead of them
SIGNIFICANCE = 7.0  # standard errors of a correlation; below that the errors are taken to be independent


def cross_matrices(vectors: Tensor) -> Tensor:
    """For each v, the matrix that takes the cross product of v with its argument."""
    axes = torch.eye(3, dtype=vectors.dtype, device=vectors.device)
    return torch.linalg.cross(axes.expand(len(vectors), 3, 3), vectors[:, None].expand(-1, 3, 3))


def rotations_by(turns: Tensor) -> Tensor:
    """By Rodrigues' formula, since `matrix_exp` would wait for the device."""
    cross, turned = cross_matrices(turns), turns.norm(dim=1)[:, None, None] / math.pi
    rotations = turned.sinc() * cross + (turned / 2).sinc().square() / 2 * (cross @ cross)
    rotations.diagonal(dim1=1, dim2=2).add_(1)
    return rotations


def _common_turn(turn: Tensor, move: Tensor, spread: Tensor) -> Tensor:
    """The rotation [1, 3] of all cameras about their middle that best explains their turns and moves [N, 3]."""
    axes = TURN_LEVER * torch.eye(3, dtype=spread.dtype, device=spread.device)
    levers = torch.cat([-cross_matrices(spread), axes.expand(len(spread), 3, 3)])
    levers, shifts = levers.flatten(0, 1), torch.cat([move, TURN_LEVER * turn]).flatten()
    return torch.linalg.solve_ex(levers.T @ levers, levers.T @ shifts).result[None]


class Corrections(nn.Module):
    """The training cameras' corrections average to nothing, so the scene stays where the other cameras expect it."""

    trained: Tensor

    def __init__(self, cameras: int, trained: Tensor) -> None:
        super().__init__()
        self.register_buffer("trained", trained, persistent=False)
        self.log_gain = nn.Parameter(torch.zeros(cameras, 3))
        self.turn = nn.Parameter(torch.zeros(cameras, 3))  # axis times angle, about the camera's centre
        self.move = nn.Parameter(torch.zeros(cameras, 3))

    def exposed(self, color: Tensor, camera: Tensor) -> Tensor:
        """Colours [R, 3] as their cameras [R] would record them, highlights clipped."""
        color = color * self.log_gain.exp().index_select(0, camera)
        # Not clamp(), whose zero gradient would leave a colour that is wrongly too bright where it is.
        return color - (color.detach() - 1).relu_()

    def moved(self, rays: Rays, camera: Tensor) -> Rays:
        """Move the first rays with their cameras [R]. First order is enough: `settle` keeps what is pending tiny."""
        turn, move = (
            pad(it.index_select(0, camera), (0, 0, 0, len(rays) - len(camera))) for it in (self.turn, self.move)
        )
        return Rays(
            rays.origins + move, rays.directions + torch.linalg.cross(turn, rays.directions), rays.near, rays.far
        )

    @torch.no_grad()
    def settle(self, cameras: Cameras, poses_changed: bool) -> None:
        """Move the pending pose corrections into the cameras, less the similarity that they have in common."""
        trained = self.trained
        self.log_gain[trained] -= self.log_gain[trained].exp().mean(0).log()
        if not poses_changed:
            return
        poses, turn, move = cameras.poses[trained].double(), self.turn[trained].double(), self.move[trained].double()
        spread = poses[:, :, 3] - poses[:, :, 3].mean(0)
        common_turn = _common_turn(turn, move, spread)
        move = move - move.mean(0) - torch.linalg.cross(common_turn, spread)
        move = move - spread * (move * spread).sum() / spread.square().sum().clamp(min=1e-12)
        poses[:, :, :3] = rotations_by(turn - common_turn) @ poses[:, :, :3]
        poses[:, :, 3] += move
        cameras.poses[trained] = poses.to(cameras.poses.dtype)
        self.turn.zero_()
        self.move.zero_()


def correction_sizes(pipeline: Pipeline, capture: Capture) -> dict[str, float]:
    """Root mean squares over the training frames. `pose_distance` is in the capture's units."""
    train, frames, sizes = pipeline.config.train, capture.indices("train"), {}
    if train.appearance:
        stops = pipeline.log_gain.cpu()[frames] * (GAMMA / math.log(2))
        sizes["exposure_stops"] = stops.mean(1).std(correction=0)
        sizes["white_balance_stops"] = (stops - stops.mean(1, keepdim=True)).square().mean().sqrt()
    if train.refine_poses:
        moved = pipeline.cameras.poses.cpu()[frames] - pipeline.frame.cameras_to_field(capture.cameras).poses[frames]
        # A small turn changes a rotation's matrix by its angle times the root of 2.
        sizes["pose_degrees"] = (moved[..., :3].square().sum((1, 2)) / 2).mean().sqrt().rad2deg()
        sizes["pose_distance"] = moved[..., 3].square().sum(1).mean().sqrt() * pipeline.frame.scale
    return {name: float(size) for name, size in sizes.items()}


def _followed(corrections: Tensor, neighbours: Tensor, weights: Tensor, trained: Tensor) -> Tensor:
    """The neighbours' mean correction, scaled by how well it predicts a training camera's own."""
    guess = (corrections[neighbours] * weights[..., None]).sum(1)
    guessed, found = guess[trained].flatten(), corrections[trained].flatten()
    if not guessed @ found > SIGNIFICANCE * guessed.norm() * found.norm() / len(found) ** 0.5:
        return torch.zeros_like(guess)
    return guess * (guessed @ found / guessed.square().sum()).clamp(max=1)


def with_held_out_following(given: Tensor, refined: Tensor, trained: Tensor) -> Tensor:
    """Poses [N, 3, 4] of the field's space: `refined` for the cameras `trained`, and for the others `given`, moved.

    A tracker's error drifts slowly, so neighbours share it, and a scene fitted to refined poses is warped a little
    against the given ones. None of a held-out camera's pixels is looked at.
    """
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
