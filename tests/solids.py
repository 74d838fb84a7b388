"""Pipelines whose field is a formula, so that the true surface is known and nothing is trained."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import nn

from nerfcli.config import Config, RenderConfig, SceneConfig
from nerfcli.geometry.cameras import Cameras
from nerfcli.pipeline import Catalog, Pipeline

# A surveyor's coordinates, in which float32 steps by half a unit, with the scene tilted.
ORIGIN, SCALE = np.array([4.2e5, -5.3e6, 310.0]), 9.0
AXES = Rotation.from_euler("zx", [25, 40], degrees=True).as_matrix()  # the field's axes, as rows
RADIUS = 0.6


def to_field(points):
    return (np.asarray(points, np.float64) - ORIGIN) @ AXES.T / SCALE


def to_capture(points):
    return np.asarray(points, np.float64) @ AXES * SCALE + ORIGIN


def ball(points, radius=RADIUS, middle=(0, 0, 0)):
    return (points - points.new_tensor(middle)).norm(dim=-1) - radius


def can(points):
    """A cylinder of radius 0.3 from z = -0.5 to 0.3."""
    return torch.maximum(points[:, :2].norm(dim=-1) - 0.3, (points[:, 2] + 0.1).abs() - 0.4)


def can_on_a_floor(points):
    return torch.minimum(can(points), points[:, 2] + 0.5)


def paint(points):
    return 0.5 + 0.4 * (4 * torch.as_tensor(points)).sin()


class Solid(nn.Module):
    def __init__(self, distance, contracted):
        super().__init__()
        self.distance, self.contracted = distance, contracted

    def forward(self, points, directions):
        if self.contracted:
            reach = 2 * points.abs().amax(-1, keepdim=True).clamp(0.5, 0.999)
            points = 2 * points / (reach * (2 - reach))
        # Where the distance is 0, rays turn half opaque in a photographed scene, and meet the skin of an object.
        edge, density = (0.008, 4000) if self.contracted else (0.005, 2000)
        return density * (-0.027 - self.distance(points)).div(edge).sigmoid(), paint(points)


def cameras_around(count, distance, heights, outward=False, fov=45):
    height, turn = np.linspace(*heights, count), 2.4 * np.arange(count)
    away = np.stack([np.cos(turn) * np.sqrt(1 - height**2), np.sin(turn) * np.sqrt(1 - height**2), height], 1)
    forward = away if outward else -away
    right = np.cross(forward, [0, 0, 1]) / np.sqrt(1 - height**2)[:, None]
    poses = np.stack([right, np.cross(forward, right), forward, distance * away], 2)
    return Cameras.pinhole(torch.tensor(poses), fov, (40, 40))


def pipeline_of(distance, kind="object", cameras=None, splits=None, tilted=True):
    cameras = cameras or cameras_around(16, 3, (-0.9, 0.9))
    axes = AXES if tilted else np.eye(3)
    scene = SceneConfig(kind=kind, up=tuple(axes[2]), heading=tuple(axes[0]), center=tuple(ORIGIN), radius=SCALE)
    config = Config(scene=scene, render=RenderConfig(steps=128 if kind == "object" else 256, occupancy_resolution=64))
    catalog = Catalog(
        [f"{index}.png" for index in range(len(cameras))], splits or ["train"] * len(cameras), "no capture"
    )
    pipeline = Pipeline(config, cameras, catalog, field=Solid(distance, kind != "object"))
    pipeline.rebuild_occupancy()
    return pipeline
