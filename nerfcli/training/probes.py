"""Rays that show no pixel: a step renders them for what is known about the space that they cross."""

from itertools import accumulate, pairwise

import torch
from torch import Tensor

from nerfcli.data.capture import Capture, SparsePoints
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.frame import SceneFrame
from nerfcli.geometry.rays import Rays
from nerfcli.ops.pixel_structures import Plainness, ProbeCounts, ProbeSources
from nerfcli.pipeline import Pipeline
from nerfcli.scene.matching import Matches
from nerfcli.scene.surface import room_around

# The surface is between these shares of the distance to a point, which allows for its error.
AROUND_A_POINT, AROUND_A_GUESS = (0.95, 1.03), (0.8, 1.03)
MATCH_MARGIN = 1.03
CLEAR_SHARE = 0.7  # of the distance from a camera to the nearest known point
# Pixels of a step for each ray of a kind, and for each line that is tried.
PIXELS_FOR_A_FREE_RAY, PIXELS_FOR_A_SHORT_RAY, PIXELS_FOR_A_LINE = 8, 16, 10
PLAINNESS = Plainness(shortest=0.01, longest=0.12, noise=0.012, shading=0.04, max_slope=4)
BINS = 8
MAX_PROJECTIONS = 1 << 21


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


class Probes:
    """What the probes are drawn from, on the pipeline's device, and how many a step gets."""

    def __init__(self, pipeline: Pipeline, capture: Capture, matches: Matches) -> None:
        self._train, cameras = pipeline.config.train, pipeline.cameras[torch.arange(len(capture))].cpu()
        lines = torch.column_stack([*vars(sight_lines(capture, matches, pipeline.frame, cameras)).values()])
        room, clearings = room_around(capture, matches, pipeline.frame), torch.zeros(0, 4)
        if room is not None:
            clearings = torch.column_stack([cameras.poses[capture.indices("train"), :, 3], CLEAR_SHARE * room])
        self.sources = ProbeSources(lines.to(pipeline.cameras.poses), clearings.to(pipeline.cameras.poses), PLAINNESS)

    def counts(self, pixels: int) -> ProbeCounts:
        """For a step of so many pixels."""
        train, lines, clearings = self._train, len(self.sources.sight_lines), len(self.sources.clearings)

        def one_in(many: int, wanted: float | None) -> int:
            return -(-pixels // many) if wanted else 0

        return ProbeCounts(
            free_space=one_in(PIXELS_FOR_A_FREE_RAY, lines and train.points_weight),
            surface=one_in(PIXELS_FOR_A_SHORT_RAY, lines and train.surface_weight),
            clearance=one_in(PIXELS_FOR_A_SHORT_RAY, clearings and train.clearance_weight),
            lines=one_in(PIXELS_FOR_A_LINE, train.flatness_weight),
        )


def probe_ranges(pixels: int, counts: ProbeCounts) -> dict[str, slice]:
    """Where each kind is among a step's rays, under the name of the term of the loss that it serves."""
    ends = pairwise(accumulate((*counts[:3], 3 * counts.lines), initial=pixels))
    named = zip(("free_space", "surface", "clearance", "flatness"), ends, strict=True)
    return {name: slice(first, end) for name, (first, end) in named if first < end}
