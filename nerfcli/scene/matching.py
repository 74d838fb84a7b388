"""Corners matched between neighbouring photographs, along the epipolar lines that their poses give.

The matches say where surfaces are, and also whether the photographs agree in exposure and in pose.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.geometry.cameras import Cameras
from nerfcli.scene.corners import Corners, find_corners
from nerfcli.scene.layout import evenly

PARTNERS = (0, 1, 2, 4)  # a view is matched with its neighbours of these ranks
MIN_BASELINE = 0.03  # of the cameras' spread
BAND = 6.0  # pixels on each side of an epipolar line, which leaves room for errors of pose
MIN_CORRELATION = 0.8
RATIO = 0.6  # a match must differ this much less than the runner-up does (Lowe 2004)
MIN_NOISE = 0.5  # pixels
ENOUGH_FOR_A_PAIR = 6


@dataclass(frozen=True)
class Matches:
    """Rays of training cameras, in the capture's coordinates, each with the stretch in which it meets a surface."""

    frames: Tensor  # [M]
    directions: Tensor  # float64 [M, 3]
    nearest: Tensor  # float64 [M]
    farthest: Tensor  # float64 [M]; infinite where the views are too close together to tell
    pose_error: float | None  # a typical match's distance from its epipolar line, in pixels
    exposure_error: float | None  # the logarithm of the ratio in brightness that a fifth of the pairs exceed

    def points(self, cameras: Cameras) -> Tensor:
        """Those that are known well, as positions [P, 3]."""
        sharp = self.farthest < 1.3 * self.nearest
        distance = (self.nearest * self.farthest).sqrt()[sharp, None]
        return cameras.poses[self.frames[sharp], :, 3] + distance * self.directions[sharp]


def _partners(poses: Tensor) -> list[Tensor]:
    """For each view, others that look the same way from nearby."""
    baselines = torch.cdist(poses[..., 3], poses[..., 3])
    axes = poses[..., :3].flatten(1)
    cost = (torch.cdist(axes, axes) + baselines).masked_fill_(baselines < MIN_BASELINE, torch.inf)
    ranks = torch.tensor([rank for rank in PARTNERS if rank < len(poses)])
    costs, order = cost.sort(stable=True)
    return [row[finite] for row, finite in zip(order[:, ranks], costs[:, ranks].isfinite(), strict=True)]


class _Pairs(NamedTuple):
    """For each of V partners and each of a view's N corners."""

    found: Tensor
    corner: Tensor  # the partner's
    miss: Tensor  # radians from the epipolar line
    inverse_distance: Tensor
    by_radian: Tensor  # how much that changes with an error in the match


def _match(
    own: Tensor, patches: Tensor, others: Tensor, their_patches: Tensor, baselines: Tensor, band: float
) -> _Pairs:
    """One view's rays [N, 3] against those of its partners [V, N, 3], which stand `baselines` [V, 3] away."""
    along = normalize(baselines, dim=1)[:, None]
    normals = torch.linalg.cross(along, own[None])
    sine, normals = normals.norm(dim=-1), normalize(normals, dim=-1)
    # In the epipolar plane, a nearer point turns the partner's ray this way from the view's own.
    turns = torch.linalg.cross(normals, own[None])
    best, second, corner = torch.zeros_like(sine), torch.zeros_like(sine), torch.zeros_like(sine, dtype=torch.long)
    for row, rays in enumerate(others):  # one at a time, to stay in the cache
        scores = (normals[row] @ rays.T).abs_().clamp_(min=-turns[row] @ rays.T).gt_(band)
        best[row], corner[row] = scores.addmm_(patches, their_patches[row].T, beta=-2).max(1)
        second[row] = scores.scatter_(1, corner[row, :, None], -1.0).amax(1)
    found = (best > MIN_CORRELATION) & (1 - best < RATIO * (1 - second))
    theirs = others.gather(1, corner[..., None].expand(-1, -1, 3))
    across = torch.linalg.cross(along, theirs).norm(dim=-1).minimum(2 * sine).clamp(min=1e-6)
    by_radian = 1 / (baselines.norm(dim=1, keepdim=True) * across)
    return _Pairs(found, corner, (normals * theirs).sum(-1).abs(), (turns * theirs).sum(-1) * by_radian, by_radian)


def _confirmed(found: Tensor, inverse: Tensor, slack: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The corners on whose inverse distance [V, N] two partners agree, with the more precise one's value and slack."""
    agree = ((inverse[:, None] - inverse).abs() <= slack[:, None] + slack) & found[:, None] & found
    slack, partner = slack.masked_fill(agree.sum(0) < 2, torch.inf).min(0)
    corners = slack.isfinite().nonzero()[:, 0]
    return corners, inverse[partner[corners], corners], slack[corners]


def _exposure_step(own: Tensor, theirs: Tensor) -> Tensor:
    """Between the colours [M, 3] of matched patches, in the channel where it is largest.

    It is the least median that the sign test allows at two standard errors: gloss changes a few patches either way.
    """
    ratios = ((theirs + 0.01) / (own + 0.01)).log().sort(0).values
    skipped = max(0, round(len(ratios) / 2 - len(ratios) ** 0.5))
    return ratios[skipped].maximum(-ratios[-1 - skipped]).relu().max()


def _rays(cameras: Cameras, corners: Corners) -> tuple[Tensor, Tensor]:
    """Directions [V, N, 3] through the corners, and the angle of a pixel [V]."""
    directions = cameras.rays(torch.arange(len(cameras))[:, None], corners.uv)[1].float()
    return directions, (corners.pixel / cameras.intrinsics[:, :2]).mean(1).float()


def match_corners(capture: Capture, dataset: Dataset, views: int) -> Matches:
    """Uses at most `views` of the images in memory."""
    slots = dataset.indices.argsort()[evenly(len(dataset.indices), views)].tolist()
    each = {slot: corners for slot in slots if (corners := find_corners(dataset, slot))}
    frames = dataset.indices[list(each)]
    sightings = [(frames[:0], torch.zeros(0, 3), torch.zeros(0), torch.zeros(0))]
    pose_errors, exposure_steps, spread = [], [], 1.0
    if len(each) > 1:
        corners, cameras = Corners(*map(torch.stack, zip(*each.values(), strict=True))), capture.cameras[frames]
        (rays, pixel), poses = _rays(cameras, corners), cameras.poses.clone()
        poses[..., 3] -= poses[..., 3].mean(0)
        spread = max(float(poses[..., 3].square().sum(1).mean().sqrt()), 1e-30)
        poses[..., 3] /= spread
        for view, partners in enumerate(_partners(poses)):
            baselines = (poses[partners, :, 3] - poses[view, :, 3]).float()
            pair = (rays[view], corners.patches[view], rays[partners], corners.patches[partners])
            found, index, miss, inverse, by_radian = _match(*pair, baselines, BAND * float(pixel[view]))
            for row in (found.sum(1) >= ENOUGH_FOR_A_PAIR).nonzero()[:, 0]:
                theirs = corners.colors[partners[row], index[row, found[row]]]
                exposure_steps.append(_exposure_step(corners.colors[view, found[row]], theirs))
            if not found.any():
                continue
            noise = torch.maximum(3 * miss[found].median(), MIN_NOISE * pixel[view])
            sure, inverse, slack = _confirmed(found & (miss < 2 * noise), inverse, by_radian * noise)
            sightings.append((frames[view].expand(len(sure)), rays[view, sure], inverse, slack))
            if len(sure) >= ENOUGH_FOR_A_PAIR:
                pose_errors.append(miss[:, sure][found[:, sure]].median() / pixel[view])
    seen_by, directions, inverse, slack = (torch.cat(parts) for parts in zip(*sightings, strict=True))
    nearest, farthest = (spread / it.double() for it in (inverse.relu() + slack, (inverse - slack).relu()))
    pose_error = float(torch.stack(pose_errors).median()) if pose_errors else None
    exposure_error = float(torch.stack(exposure_steps).quantile(0.8)) if exposure_steps else None
    return Matches(seen_by, directions.double(), nearest, farthest, pose_error, exposure_error)
