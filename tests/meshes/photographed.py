"""Photographs of a painted solid, drawn by sphere tracing, in the cells of a small grid."""

import numpy as np
import torch

from nerfcli.meshes.isosurface import trace
from nerfcli.meshes.kernels.structures import Photos
from nerfcli.meshes.triangles import Mesh
from nerfcli.subject.region import Grid, Region
from tests.solids import cameras_around

CELLS, SIDE = 40, 72
GRID = Grid(Region(torch.eye(3), torch.zeros(3), torch.full((3,), float(CELLS))), 1.0)
MIDDLE, BACKDROP = CELLS / 2, (0.1, 0.15, 0.1)


def ball(points, radius=13):
    return np.linalg.norm(points - MIDDLE, axis=-1) - radius


def cube(points):
    return np.abs(points - MIDDLE).max(-1) - 10


def pattern(points):
    waves = np.array([[0.9, 0.3, -0.5], [-0.4, 0.8, 0.6], [0.5, -0.6, 0.9]])
    return 0.55 + 0.18 * (np.sin(points @ waves) + np.sin(0.63 * points @ waves.T + 1))


def plain(points):
    return np.broadcast_to([0.8, 0.5, 0.7], points.shape)


def meshed(distance):
    seeds = np.random.default_rng(0).random((20_000, 3))
    shares, faces = trace(lambda shares: distance(shares * CELLS) / 3, np.full(3, CELLS), seeds)
    return Mesh(shares * CELLS, faces)


def photos_of(distance, paint, count=24, spoil=lambda view, colors: colors):
    poses, focal = cameras_around(count, 100, (-0.85, 0.85)).poses.double().numpy(), 2.1
    eyes, steps = poses[..., 3] + MIDDLE, ((np.arange(2 * SIDE) + 0.5) / (2 * SIDE) - 0.5) / focal
    local = np.stack([*np.meshgrid(steps, steps), np.ones((2 * SIDE, 2 * SIDE))], -1).reshape(-1, 3)
    pixels, projections = np.full((count, SIDE, SIDE, 4), 255, np.uint8), []
    for view, (turn, eye) in enumerate(zip(poses[..., :3], eyes, strict=True)):
        directions = (local @ turn.T / np.linalg.norm(local, axis=1, keepdims=True)).astype(np.float32)
        points, going = eye.astype(np.float32) + 78 * directions, np.arange(len(local))
        for _ in range(60):
            left = distance(points[going])
            points[going] += left[:, None] * directions[going]
            going = going[(left > 0.005) & (left < 25)]
        colors = np.where(distance(points)[:, None] < 0.02, paint(points), BACKDROP)
        colors = spoil(view, colors.reshape(SIDE, 2, SIDE, 2, 3).mean((1, 3)))
        pixels[view, ..., :3] = np.rint(255 * colors.clip(0, 1))
        lens = np.array([[focal, 0, 0.5], [0, focal, 0.5], [0, 0, 1]])
        projections.append(lens @ np.column_stack([turn.T, -turn.T @ eye]))
    return Photos(np.array(projections), eyes, np.full((count, 2), SIDE), pixels.reshape(-1, 4))
