"""Rays that show no pixel: a step renders them for what is known about the space that they cross."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nerfcli.data.capture import Capture, SparsePoints
from nerfcli.data.dataset import Dataset
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.frame import SceneFrame
from nerfcli.geometry.rays import Rays
from nerfcli.pipeline import Pipeline
from nerfcli.sampling.dice import Dice
from nerfcli.scene.matching import Matches
from nerfcli.scene.sky import Skyline
from nerfcli.scene.surface import room_around

ENDLESS = 3e38  # the far end of a ray that has none
# The surface is between these shares of the distance to a point, which allows for its error.
AROUND_A_POINT, AROUND_A_GUESS = (0.95, 1.03), (0.8, 1.03)
MATCH_MARGIN = 1.03
BINS, MAX_PROJECTIONS = 8, 1 << 21
CLEAR_SHARE = 0.7  # of the distance from a camera to the nearest known point
# Pixels of a step for each ray of a kind, and for each line that is tried.
PIXELS_FOR_A_FREE_RAY, PIXELS_FOR_A_SHORT_RAY, PIXELS_FOR_A_LINE = 8, 16, 10
ROUNDS_IN_STOCK = 8
HALF_LINES = 0.01, 0.12  # the shortest and the longest, as shares of the picture's longer side
STOPS = 9  # pixels that are read along a line
NOISE, SHADING = 0.012, 0.04  # a plain line's pixel may stray by the first, plus the second times its brightness
MAX_SLOPE = 4  # and its two ends may differ by so many times as much


def _nearest_in_view(points: Tensor, cameras: Cameras, trained: Tensor) -> Tensor:
    """Without tracks, take a camera to have seen the nearest point in each part of its picture."""
    stride = 1 + len(points) * len(trained) // MAX_PROJECTIONS
    chosen = torch.arange(0, len(points), stride)
    uv, seen = cameras.project(trained[:, None], points[chosen].expand(len(trained), -1, 3))
    distance = torch.cdist(cameras.poses[trained, :, 3], points[chosen]).masked_fill(~seen, torch.inf)
    column, row = (uv.nan_to_num() * BINS).clamp(0, BINS - 1).long().unbind(-1)
    part = row * BINS + column
    nearest = distance.new_full((len(trained), BINS * BINS), torch.inf).scatter_reduce(1, part, distance, "amin")
    camera, point = (seen & (distance == nearest.gather(1, part))).nonzero(as_tuple=True)
    return torch.stack([chosen[point], trained[camera]], 1)


def _through_points(points: SparsePoints, frame: SceneFrame, cameras: Cameras, trained: Tensor) -> tuple[Tensor, ...]:
    positions = frame.points_to_field(points.positions).to(cameras.poses)
    if len(points.observations):
        sightings, shares = points.observations[torch.isin(points.observations[:, 1], trained)], AROUND_A_POINT
    else:
        sightings, shares = _nearest_in_view(positions, cameras, trained), AROUND_A_GUESS
    point, camera = sightings.unbind(1)
    offsets = positions[point] - cameras.poses[camera, :, 3]
    distance = offsets.norm(dim=-1).clamp(min=1e-9)
    return camera, offsets / distance[:, None], distance * shares[0], distance * shares[1]


def sight_lines(capture: Capture, matches: Matches, frame: SceneFrame, cameras: Cameras) -> Rays:
    """Rays from training cameras through the points that they saw. `near` and `far` enclose the surface."""
    ends = matches.nearest / (frame.scale * MATCH_MARGIN), matches.farthest * MATCH_MARGIN / frame.scale
    matched = (it.to(cameras.poses) for it in (frame.directions_to_field(matches.directions), *ends))
    sources = [(matches.frames, *matched)]
    if not frame.contracted:  # an object's silhouettes say more than a few matches do
        sources = [tuple(it[:0] for it in sources[0])]
    if capture.points:
        sources.append(_through_points(capture.points, frame, cameras, torch.tensor(capture.indices("train"))))
    camera, directions, near, far = map(torch.cat, zip(*sources, strict=True))
    return Rays(cameras.poses[camera, :, 3], directions, near, far)


def _rows(origins: Tensor, directions: Tensor, near: Tensor | float, far: Tensor | float) -> Tensor:
    """[..., 8]"""
    ends = (torch.zeros_like(directions[..., 0]).add_(end)[..., None] for end in (near, far))
    return torch.cat([origins.expand_as(directions), directions, *ends], -1)


class _Stock:
    """Groups of rays [M, k, 8] that are made for several rounds at once, since making them takes many small calls.

    `make(tries)` may keep only a share of its tries.
    """

    def __init__(self, make: Callable[[int], Tensor], pixels_for_a_try: int) -> None:
        self._make, self._pixels_for_a_try, self._tries_left = make, pixels_for_a_try, 0

    def take(self, pixels: int, batches: int) -> Tensor:
        """[batches, F, 8], for steps of so many pixels."""
        tries = -(-pixels // self._pixels_for_a_try)
        if self._tries_left < tries * batches:
            self._tries_left = ROUNDS_IN_STOCK * tries * batches
            self._groups = self._make(self._tries_left)
        each = len(self._groups) * tries // self._tries_left
        taken, self._groups = self._groups[: each * batches], self._groups[each * batches :]
        self._tries_left -= tries * batches
        return taken.reshape(batches, each * taken.shape[1], 8)


class FurtherRays:
    """Draws each kind that has a weight, under the name of the term of the loss that it serves."""

    def __init__(
        self,
        pipeline: Pipeline,
        capture: Capture,
        dataset: Dataset,
        matches: Matches,
        dice: Dice,
        skyline: Skyline | None = None,
    ) -> None:
        self.pipeline, self.dataset, self.dice, self.skyline = pipeline, dataset, dice, skyline
        train, cameras = pipeline.config.train, pipeline.cameras[torch.arange(len(capture))].cpu()
        lines = sight_lines(capture, matches, pipeline.frame, cameras)
        assert lines.near is not None and lines.far is not None
        self.stocks: dict[str, _Stock] = {}
        if len(lines) and train.points_weight:
            free = _rows(lines.origins, lines.directions, 0, lines.near)
            self.stocks["free_space"] = _Stock(self._picking(free), PIXELS_FOR_A_FREE_RAY)
        if len(lines) and train.surface_weight:
            self.stocks["surface"] = _Stock(self._picking(_rows(*vars(lines).values())), PIXELS_FOR_A_SHORT_RAY)
        if train.clearance_weight and (room := room_around(capture, matches, pipeline.frame)) is not None:
            centres = cameras.poses[capture.indices("train"), :, 3]
            self._balls = self._picking(_rows(centres, centres, 0, CLEAR_SHARE * room))
            self.stocks["clearance"] = _Stock(self._around_cameras, PIXELS_FOR_A_SHORT_RAY)
        if train.flatness_weight:  # last, where the fused op expects it
            self.stocks["flatness"] = _Stock(self._plain_lines, PIXELS_FOR_A_LINE)

    def draw(self, pixels: int, batches: int) -> dict[str, Tensor]:
        """Each kind's origins, directions, near and far ends [batches, F, 8], for steps of so many pixels."""
        taken = {name: stock.take(pixels, batches) for name, stock in self.stocks.items()}
        return {name: rows for name, rows in taken.items() if rows.shape[1]}

    def _picking(self, rows: Tensor) -> Callable[[int], Tensor]:
        rows = rows.to(self.pipeline.cameras.poses)
        return lambda count: rows.index_select(0, self.dice.below(len(rows), count))[:, None]

    def _around_cameras(self, count: int) -> Tensor:
        rows, (height, turn) = self._balls(count), self.dice.uniform(2, count, 1)
        height, turn = 1 - 2 * height, 2 * math.pi * turn
        level = (1 - height.square()).sqrt()
        rows[..., 3:6] = torch.stack([level * turn.cos(), level * turn.sin(), height], -1)
        return rows

    def _plain_lines(self, count: int) -> Tensor:
        """Three rays, through the ends and the middle, of each random line along which its photograph is plain.

        One pixel may stray, for a joint between tiles is no edge.
        """
        images, (u, v, turn, length) = self.dataset.on(self.pipeline.device), self.dice.uniform(4, count)
        slot, turn = self.dice.below(len(images.frames), count), math.pi * turn
        sizes = images.sizes[slot].float()
        half = HALF_LINES[0] * (HALF_LINES[1] / HALF_LINES[0]) ** length * sizes.amax(-1)
        reach = torch.stack([turn.cos() * half, turn.sin() * half], -1) / sizes
        along = torch.linspace(0, 1, STOPS, device=slot.device)[:, None, None]
        uv = (torch.stack([u, v], -1) + (2 * along - 1) * reach).clamp_(0, 1)
        shown = images.read_at(slot, uv)
        first, middle, last = shown.color[:: STOPS // 2]
        allowed = NOISE + SHADING * middle.mean(-1)
        red, green, blue = (shown.color - first.lerp(last, along)).abs_().unbind(-1)
        strays = red.maximum(green).maximum(blue) > allowed
        plain = ((last - first).abs().amax(-1) < MAX_SLOPE * allowed) & (strays.sum(0) <= 1) & ~strays[STOPS // 2]
        for layer in (shown.alpha, shown.used):
            plain &= True if layer is None else (layer == 1).all(0)
        kept = plain.nonzero()[:, 0]
        uv = uv[:: STOPS - 1, kept].transpose(0, 1)
        ends = self.pipeline.ray_sampler(self.pipeline.cameras, images.frames[slot[kept], None], uv)
        origins, directions = ends.origins.view(-1, 2, 3)[:, :1], ends.directions.view(-1, 2, 3)
        directions = torch.cat([directions, normalize(directions.sum(1, keepdim=True), dim=-1)], 1)
        rows = _rows(origins, directions, 0, ENDLESS)
        return (
            rows[(~self.skyline.may_be_sky(middle[kept], directions[:, 2])).nonzero()[:, 0]] if self.skyline else rows
        )
