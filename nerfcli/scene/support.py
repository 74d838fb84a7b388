"""The support: the cells of the field's cube where anything could be. It errs on the large side."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.errors import UserError
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.contraction import contract, expand
from nerfcli.geometry.frame import SceneFrame
from nerfcli.ops.reference import dilated
from nerfcli.scene.frustums import bounding_planes
from nerfcli.scene.hull import OCTANTS, Hull, all_cells, centers, children, doubled
from nerfcli.scene.layout import evenly
from nerfcli.scene.matching import Matches
from nerfcli.scene.silhouettes import read_silhouettes
from nerfcli.scene.surface import known_points, room_around

RESOLUTION = 64
HULL_VIEWS = 40
CAMERAS_AT_ONCE = 24
MAX_CLEARINGS = 128

# Space near a camera is empty up to this share of the distance to the nearest known surface.
CLEAR_AHEAD = 0.6
CLEAR_AROUND = 0.35

# A cell needs this share of the cameras that see a typical known point, which suits a walk as well as an orbit.
WITNESS_SHARE, MAX_WITNESSES = 0.25, 6
MAX_COUNTED = 600  # cameras, or points
CLEAR_UNSEEN = 0.85  # of the least distance from a camera to a known point: nearer than that, few views prove nothing
FAR = 4.0  # a background has to be somewhere, however few see it


def _vertices(frame: SceneFrame) -> Tensor:
    """The cells' corners in the field's space, [3, 65, 65, 65]."""
    cube = torch.stack(torch.meshgrid(*[torch.linspace(-1, 1, RESOLUTION + 1)] * 3, indexing="ij"))
    return expand(cube.movedim(0, -1)).movedim(-1, 0).contiguous() if frame.contracted else cube


def _heights(vertices: Tensor, cells: Tensor, size: int, planes: Tensor) -> Tensor:
    """How far the corners of each cell [P, 3] are inside each of its own planes [P, 4, 4], as [4, 8, P]."""
    strides = torch.tensor([(RESOLUTION + 1) ** 2, RESOLUTION + 1, 1]) * size
    corners = ((OCTANTS * strides).sum(1, keepdim=True) + (cells * strides).sum(1)).flatten()
    x, y, z = (axis.flatten().index_select(0, corners).view(8, -1) for axis in vertices)
    a, b, c, offset = planes.permute(2, 1, 0).contiguous()[:, :, None]
    return torch.addcmul(offset, a, x).addcmul_(b, y).addcmul_(c, z)


def _seen_cells(vertices: Tensor, planes: Tensor) -> Tensor:
    """The cells that reach into some camera's pyramid. Only those that its planes cut are divided further."""
    seen = {size: torch.zeros((RESOLUTION // size,) * 3, dtype=torch.bool) for size in (8, 4, 2, 1)}
    rounds, start = -(-len(planes) // CAMERAS_AT_ONCE), all_cells(RESOLUTION // 8)
    for first in range(rounds):  # each round has cameras from all over, so later ones find little left to test
        cameras = torch.arange(first, len(planes), rounds)
        cells, cameras = start.repeat(len(cameras), 1), cameras.repeat_interleave(len(start))
        for size, grid in seen.items():
            unseen = ~grid[cells.unbind(1)]
            cells, cameras = cells[unseen], cameras[unseen]
            heights = _heights(vertices, cells, size, planes[cameras])
            touched = heights.amax(1).amin(0) >= 0
            grid[cells[touched if size == 1 else heights.amin((0, 1)) >= 0].unbind(1)] = True
            if size > 1:
                seen[size // 2] |= doubled(grid)
                cut = touched & ~grid[cells.unbind(1)]
                cells, cameras = children(cells[cut]), cameras[cut].repeat_interleave(8)
    return dilated(seen[1])  # a contracted cell bulges a little past its corners


def _clear_near(
    support: Tensor, vertices: Tensor, position: Tensor, planes: Tensor, nearest: float, frame: SceneFrame
) -> None:
    """Empty the cells whose corners are all close to a camera."""
    reach = position + CLEAR_AHEAD * nearest * (all_cells(3) - 1)
    low, high = (
        (((contract(reach) if frame.contracted else reach) + 1) * RESOLUTION / 2).clamp(0, RESOLUTION).aminmax(dim=0)
    )
    x, y, z = (slice(int(start), int(end) + 1) for start, end in zip(low, high, strict=True))
    corners = vertices[:, x, y, z]
    distance = (corners - position[:, None, None, None]).square().sum(0).sqrt() / nearest
    ahead = (planes @ pad(corners.flatten(1), (0, 0, 0, 1), value=1)).amin(0).view_as(distance) > 0
    kept = distance > torch.where(ahead, CLEAR_AHEAD, CLEAR_AROUND)
    for _ in range(3):
        kept = (kept[..., :-1] | kept[..., 1:]).permute(2, 0, 1)
    support[x.start : x.stop - 1, y.start : y.stop - 1, z.start : z.stop - 1] &= kept


def _witnesses(points: Tensor, planes: Tensor, margin: Tensor) -> Tensor:
    """How many cameras have each of the points [P, 3] in view, give or take its margin [P]."""
    places = pad(points.float(), (0, 1), value=1).T.contiguous()
    count = torch.zeros(len(points))
    for camera in planes:
        count += (camera @ places).amin(0) > -margin
    return count


def _nearest(places: Tensor, others: Tensor) -> Tensor:
    others = others[evenly(len(others), MAX_COUNTED)].float()
    return torch.cat([torch.cdist(part, others).amin(1) for part in places.split(1024)])


def _drop_doubtful(support: Tensor, points: Tensor, cameras: Cameras, planes: Tensor, frame: SceneFrame) -> None:
    """Empty the cells that few cameras see, and that lie well in front of the known points or far from them.

    Fog there would explain those few pictures as well as the truth does.
    """
    cells, planes = support.nonzero(), planes[evenly(len(planes), MAX_COUNTED)]
    places = expand(centers(cells, RESOLUTION)) if frame.contracted else centers(cells, RESOLUTION)
    cells, places = (it[places.norm(dim=1) <= FAR] for it in (cells, places))
    reach = places.abs().amax(1).clamp(min=1).square() * (2 / RESOLUTION)
    needed = min(MAX_WITNESSES, WITNESS_SHARE * float(_witnesses(points, planes, torch.zeros(1)).median()))
    few = _witnesses(places, planes, reach) < needed
    to_camera = _nearest(places[few], cameras.poses[..., 3])
    room = _nearest(cameras.poses[..., 3].float(), points).min()
    in_the_air = to_camera < _nearest(places[few], points).clamp(min=CLEAR_UNSEEN * room)
    support[cells[few][in_the_air].unbind(1)] = False


def _in_view(capture: Capture, matches: Matches | None, frame: SceneFrame) -> Tensor:
    training = torch.tensor(capture.indices("train"))
    cameras = frame.cameras_to_field(capture.cameras[training])
    vertices, planes = _vertices(frame), bounding_planes(cameras).float()
    support = _seen_cells(vertices, planes)
    if (points := known_points(capture, matches, frame)) is not None:
        _drop_doubtful(support, points, cameras, planes, frame)
    if (room := room_around(capture, matches, frame)) is not None:
        for view in evenly(len(training), MAX_CLEARINGS).tolist():
            _clear_near(support, vertices, cameras.poses[view, :, 3].float(), planes[view], float(room[view]), frame)
    return support


def carve_support(capture: Capture, dataset: Dataset, frame: SceneFrame, matches: Matches | None = None) -> Tensor:
    """Bool [64, 64, 64] over the field's cube, indexed [x, y, z].

    For an object it is the visual hull. For photographs it is whatever enough training cameras see, less the space
    next to each camera where points or depth bounds show that nothing is that near.
    """
    if dataset.has_silhouettes and not frame.contracted:
        silhouettes = read_silhouettes(dataset, HULL_VIEWS)
        support = Hull(silhouettes, capture.cameras, frame).grid(RESOLUTION)
    else:
        support = _in_view(capture, matches, frame)
    if not support.any():
        raise UserError(
            f"The images of {capture.source} show nothing inside the scene's box. Check --scene.center and "
            "--scene.radius, which are in the capture's coordinates, or leave out every --scene option."
        )
    return support
