"""Corners matched between neighbouring photographs, along the epipolar lines that their poses give.

The matches say where surfaces are, and also whether the photographs agree in exposure and in pose.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import grid_sample, normalize, pad

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.geometry.cameras import Cameras, nearest_views
from nerfcli.scene.layout import evenly

LONGEST_SIDE = 560  # a larger picture is reduced first
MAX_CORNERS = 512
CELLS = 900  # each gives at most one corner, which spreads them over the picture
PATCH, SPACING = 9, 1.5  # samples along a side of a patch, and the pixels between them
MIN_STRENGTH = 1e-5  # above that of a camera's noise
PARTNERS = (0, 1, 2, 4)  # a view is matched with its neighbours of these ranks
MIN_BASELINE = 0.03  # of the cameras' spread
BAND = 6.0  # pixels on each side of an epipolar line, which leaves room for errors of pose
MIN_CORRELATION = 0.8
RATIO = 0.6  # a match must differ this much less than the runner-up does (Lowe 2004)
MIN_NOISE = 0.5  # pixels
ENOUGH_FOR_A_PAIR = 6


class Corners(NamedTuple):
    """Of a photograph (Shi and Tomasi 1994), each with the patch around it."""

    uv: Tensor  # [MAX_CORNERS, 2]
    patches: Tensor  # [MAX_CORNERS, PATCH²], of zero mean and unit length; zeros where a picture has too few corners
    colors: Tensor  # [MAX_CORNERS, 3]: each patch's mean
    pixel: Tensor  # [2]: the size in uv of a pixel of the reduced picture


def _blurred(values: Tensor) -> Tensor:
    """By 1 2 1 along the last two axes, which each lose their two ends."""
    values = (values[..., :-2] + values[..., 2:]).add_(values[..., 1:-1], alpha=2)
    return (values[..., :-2, :] + values[..., 2:, :]).add_(values[..., 1:-1, :], alpha=2).div_(16)


def _strength(grey: Tensor) -> Tensor:
    """The smaller eigenvalue of the structure tensor. It lacks three pixels on each side."""
    across, down = (grey[1:-1, 2:] - grey[1:-1, :-2]) / 2, (grey[2:, 1:-1] - grey[:-2, 1:-1]) / 2
    xx, xy, yy = _blurred(_blurred(torch.stack([across * across, across * down, down * down])))
    return (xx + yy - torch.hypot(xx - yy, 2 * xy)) / 2


def _peaks(strength: Tensor) -> tuple[Tensor, Tensor]:
    """The best local maxima, as places [N, 2] between pixels and their strengths."""
    inner = strength[1:-1, 1:-1]
    left, right, above, below = strength[1:-1, :-2], strength[1:-1, 2:], strength[:-2, 1:-1], strength[2:, 1:-1]
    peaks = inner * (inner >= torch.maximum(torch.maximum(left, right), torch.maximum(above, below)))
    cell = max(2, round((inner.numel() / CELLS) ** 0.5))
    best, places = torch.nn.functional.max_pool2d(peaks[None], cell, ceil_mode=True, return_indices=True)
    best, chosen = best.flatten().topk(min(MAX_CORNERS, best.numel()))
    places = places.flatten()[chosen]
    y, x = places // inner.shape[1], places % inner.shape[1]
    low, high = torch.stack([left[y, x], above[y, x]], 1), torch.stack([right[y, x], below[y, x]], 1)
    summit = (high - low) / (2 * (2 * best[:, None] - low - high)).clamp(min=1e-12)
    return torch.stack([x, y], 1) + 1.5 + summit.clamp(-0.5, 0.5), best


def find_corners(dataset: Dataset, slot: int) -> Corners | None:
    """None if the picture is too small. Pixels that are masked or not opaque give no corner."""
    image = dataset.image(slot)
    factor = -(-max(image.shape[:2]) // LONGEST_SIDE)
    if min(image.shape[:2]) // factor < 2 * PATCH:
        return None
    reduced = np.asarray(Image.fromarray(image.numpy()).convert("RGB").reduce(factor), np.float32)
    grey = _blurred(torch.from_numpy(reduced[..., 0] + reduced[..., 1] + reduced[..., 2]).div_(3 * 255))
    places, strength = _peaks(_strength(grey))
    ticks = (torch.arange(PATCH) - PATCH // 2) * SPACING
    around = places[:, None] + 4 + torch.cartesian_prod(ticks, ticks)  # in pixels of `reduced`
    spots = 2 * (around - 1) / torch.tensor(grey.shape[::-1]) - 1
    patches = grid_sample(grey[None, None], spots[None], padding_mode="border", align_corners=False)[0, 0]
    size = dataset.sizes[slot]
    pixels = dataset.read(
        torch.tensor(slot), *torch.minimum(around[:, ::4] * factor, size - 1).clamp(min=0).long().unbind(-1)
    )
    usable = strength > MIN_STRENGTH
    for layer in (pixels.alpha, pixels.used):
        usable &= True if layer is None else (layer == 1).all(1)
    patches = normalize(patches - patches.mean(1, keepdim=True), dim=1) * usable[:, None]
    parts = ((places + 4) * factor / size, patches, pixels.color.mean(1))
    return Corners._make((*(pad(part, (0, 0, 0, MAX_CORNERS - len(part))) for part in parts), factor / size))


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
    nearest, unlike = nearest_views(poses, max(PARTNERS) + 1, apart=MIN_BASELINE)
    ranks = [rank for rank in PARTNERS if rank < len(poses)]
    return [row[finite] for row, finite in zip(nearest[:, ranks], unlike[:, ranks].isfinite(), strict=True)]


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
