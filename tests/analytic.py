"""Fields whose pictures can be worked out with a pencil, and a pipeline to put them in."""

import numpy as np
import torch
from torch import nn

from nerfcli import Cameras, Pipeline, Rays, read_config
from nerfcli.data.synthetic.scenes import WIRE
from nerfcli.geometry.similarity import rotation
from nerfcli.pipeline import Catalog

FOV_DEGREES = 40
DISTANCE = 3.0


class Formula(nn.Module):
    """`density` is a function of points, and `color` of points and directions."""

    def __init__(self, density, color=lambda points, directions: (points + 1) / 2):
        super().__init__()
        self.formulas = density, color

    def forward(self, points, directions):
        return self.formulas[0](points), self.formulas[1](points, directions)


def ball(radius=0.5, centre=(0.0, 0.0, 0.0), density=1e4):
    return lambda points: density * ((points - points.new_tensor(centre)).norm(dim=-1) < radius).to(points.dtype)


def fog(density):
    return lambda points: torch.ones_like(points[:, 0]) * density


def rays_along_x(*starts):
    origins = torch.tensor(starts, dtype=torch.float32).view(-1, 3)
    return Rays(origins, torch.tensor([1.0, 0, 0]).expand_as(origins))


def cameras(size=(32, 32), fov_degrees=FOV_DEGREES):
    """The first looks along +z at the origin, with its picture's axes along x and y. The second looks along +x."""
    first = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -DISTANCE]]
    second = [[0, 0, 1, -DISTANCE], [1, 0, 0, 0], [0, 1, 0, 0]]
    return Cameras.pinhole(torch.tensor([first, second]), fov_degrees, size)


def pipeline_of(field, size=(32, 32), scene=None, render=None, backend="auto", **settings):
    """Unless `scene` says otherwise, the capture's coordinates are the field's."""
    place = {"kind": "object", "up": [0, 0, 1], "heading": [1, 0, 0], "center": [0, 0, 0], "radius": 1}
    render = {"steps": 128, "occupancy_resolution": 64} | (render or {})
    config = read_config(settings | {"scene": place | (scene or {}), "render": render})
    pipeline = Pipeline(config, cameras(size), Catalog(["a", "b"], ["train"] * 2, "none"), field, backend)
    pipeline.rebuild_occupancy()
    return pipeline


def along_the_wire(count):
    """Points [count, 3] on the centre line of the demo's thin part."""
    turns = 2 * np.pi * np.arange(count) / count
    return WIRE.radius * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns]) @ rotation(WIRE.turn).T + WIRE.at
