"""The first splats: flat ones on the field's surfaces, in the colours of the pixels that see them."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from nerfcli.errors import UserError
from nerfcli.pipeline import Pipeline
from nerfcli.splats.fitting.views import trace
from nerfcli.splats.gaussians import CONSTANT_HARMONIC, Splats
from nerfcli.splats.kernels.structures import View
from nerfcli.splats.pipeline import backdrop

CANDIDATES = 8  # for each seed
PLAIN, MAX_DETAIL = (
    8.0,
    64.0,
)  # what a pixel counts for without detail, and the most that detail adds, in steps of a byte
HORIZON, DOME = 40.0, 100.0  # the distances of the furthest seeds and of the dome behind them, in the field's units
DOME_SPLATS, DOME_SIZE = 600, 2.6  # the size is an angle, divided by the root of the count
NEIGHBOURS = 8
OBJECT_SIZE, SCENE_SIZE, FLATNESS = 0.5, 0.7, 0.25  # a scene's plain walls need splats that overlap more
MIN_PIXELS, MAX_ANGLE = 0.3, 8.0  # the angle is divided by the root of the count


def seed(pipeline: Pipeline, views: list[View], count: int, random: np.random.Generator) -> Splats:
    """At most `count` splats of the field's space."""
    if not pipeline.frame.contracted or count < 2 * DOME_SPLATS:
        return _on_surfaces(pipeline, views, count, random)
    near, far = _on_surfaces(pipeline, views, count - DOME_SPLATS, random), _dome(pipeline, DOME_SPLATS)
    return Splats(*map(torch.cat, zip(vars(near).values(), vars(far).values(), strict=True)))


def _on_surfaces(pipeline: Pipeline, views: list[View], count: int, random: np.random.Generator) -> Splats:
    """More of them where the pictures have detail."""
    drawn = _draw_pixels(views, count, random)
    directions = [view.camera.directions(*map(torch.from_numpy, xy)) for view, xy in zip(views, drawn, strict=True)]
    distances = trace(pipeline, [view.camera for view in views], directions).surface
    if pipeline.frame.contracted:
        distances = torch.where(distances > 0, distances, HORIZON).clamp(max=HORIZON)
    hit = distances > 0
    if not hit.any():
        raise UserError("The field shows no surface to put splats on. Train it for longer.")

    owner = torch.arange(len(views)).repeat_interleave(torch.tensor([len(part) for part in directions]))[hit]
    origins = torch.from_numpy(np.array([view.camera.pose[:, 3] for view in views], np.float32))[owner]
    focal = torch.tensor([float(abs(view.camera.focal[0])) for view in views])[owner]
    rgba = torch.from_numpy(np.concatenate([view.rgba[y, x] for view, (x, y) in zip(views, drawn, strict=True)]))[hit]
    distances = distances[hit]
    means = origins + distances[:, None] * torch.cat(directions)[hit]
    spacing, normals = _neighbourhoods(means)
    size = (SCENE_SIZE if pipeline.frame.contracted else OBJECT_SIZE) * spacing
    size = size.minimum(MAX_ANGLE / math.sqrt(count) * distances).maximum(MIN_PIXELS * distances / focal)
    return _discs(means, normals, size, 0.0, rgba[:, :3] / rgba[:, 3:].clamp(min=1))


def _dome(pipeline: Pipeline, count: int) -> Splats:
    """The field's background all round, so that what no photograph saw is not a black hole. Viewers have no sky."""
    height, turn = (2 * torch.arange(count) + 1) / count - 1, math.pi * (3 - math.sqrt(5)) * torch.arange(count)
    level = (1 - height**2).sqrt()
    directions = torch.stack([level * turn.cos(), level * turn.sin(), height], -1)
    size = torch.full((count,), DOME * DOME_SIZE / math.sqrt(count))
    return _discs(DOME * directions, directions, size, 5.0, backdrop(pipeline, directions))


def in_dome(splats: Splats) -> Tensor:
    return splats.means.norm(dim=-1) > (HORIZON + DOME) / 2


def _discs(means: Tensor, normals: Tensor, size: Tensor, opacity_logit: float, color: Tensor) -> Splats:
    x, y, z = (normals * torch.where(normals[:, 2:] < 0, -1, 1)).unbind(-1)
    return Splats(
        means,
        size.log()[:, None] + torch.tensor([0, 0, math.log(FLATNESS)]),
        torch.nn.functional.normalize(torch.stack([1 + z, -y, x, 0 * z], -1), dim=-1),  # from z to the normal
        torch.full_like(size, opacity_logit),
        (color.clamp(0, 1) - 0.5)[:, None] / CONSTANT_HARMONIC,
    )


def _draw_pixels(views: list[View], count: int, random: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """The columns and rows of each view's share of the pixels."""
    each, candidates, worth = math.ceil(CANDIDATES * count / len(views)), [], []
    for view in views:
        (height, width), words = view.weight.shape, view.rgba.view(np.int32)[..., 0]
        x, y = random.integers(width, size=each), random.integers(height, size=each)
        reach = 1 + width // 400
        places = (y, x), (y, np.abs(x - reach) % width), (np.abs(y - reach) % height, x)
        here, left, above = (words[place][:, None].view(np.uint8).astype(np.float32) for place in places)
        detail = (np.abs(here - left) + np.abs(here - above)) @ np.array([1, 1, 1, 0], np.float32) / 3
        candidates.append((x, y))
        worth.append((PLAIN + detail.clip(max=MAX_DETAIL)) * here[:, 3] * view.weight[y, x])
    # The candidates with the least of these keys are a weighted sample (Efraimidis and Spirakis 2006).
    keys = random.exponential(size=(len(views), each)) / np.maximum(worth, 1e-30)
    chosen = keys <= min(np.partition(keys.ravel(), count - 1)[count - 1], 1e20)
    return [(x[own], y[own]) for (x, y), own in zip(candidates, chosen, strict=True)]


def _neighbourhoods(points: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's mean distance to its three nearest neighbours, and the normal of a plane through several more."""
    ranks = list(range(1, min(NEIGHBOURS, len(points)) + 1))
    tree = KDTree(points.numpy(), balanced_tree=False, compact_nodes=False)
    distances, nearest = map(torch.from_numpy, tree.query(points.numpy(), ranks, workers=torch.get_num_threads()))
    around = points.T[:, nearest.T]
    around = (around - around.mean(1, keepdim=True)) / distances[:, -1].float().clamp(min=1e-9)
    spread = (around[:, None] * around).sum(2)  # [3, 3, N]
    # The inverse is largest along the normal. Its adjugate form needs no division, and no serial eigensolver.
    adjugate = torch.linalg.cross(spread.roll(-1, 0), spread.roll(-2, 0), dim=1)
    longest = adjugate.diagonal().argmax(1)
    normals = (adjugate * adjugate[longest, :, torch.arange(len(points))].T).sum(1).T
    return distances[:, 1:4].mean(1).nan_to_num(math.inf).float(), torch.nn.functional.normalize(normals, eps=1e-30)
