"""The depth of a region as the training cameras see it, with no more views or rays than the cells need."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from nerfcli.evaluation.depth import skin_distance, skin_within
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Rays
from nerfcli.pipeline import Pipeline
from nerfcli.subject.region import Region, even_shares

SURVEY_VIEWS = 192
SURVEY_RAYS = 300_000
VIEWS_OF_A_POINT = 16  # enough to average out each view's error, and to look into hollows
SUBJECT_SHARE = 0.5  # no more, since close-ups leave parts of a subject out of frame
MIN_VIEWS = 32
MAX_VIEWS = 1536
MAX_CANDIDATES = 20_000
FLATTEST = 0.3  # a lower cosine would stretch a grazing view's word far along its ray
DENT = 0.08  # of the region's size: the deepest that is filled
CRISP = 0.1  # the share of a view's pixels that are taken to show a crisp surface
NOTHING = 1000.0  # the depth of a ray that hits nothing, past the horizon


@dataclass(frozen=True)
class Window:
    """The part of a camera's picture that holds the region, in uv."""

    camera: int
    low: Tensor  # [2]
    span: Tensor  # [2]
    angles: Tensor  # [2], the radians that it covers each way
    distance: float  # the usual distance to the surface


@dataclass(frozen=True)
class DepthMap:
    cameras: Cameras
    window: Window
    shape: Tensor  # [2, H, W]: the distance along each ray, and the cosine at which it lands (0 at an outline)

    @property
    def position(self) -> Tensor:
        return self.cameras.poses[self.window.camera, :, 3]

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's place in the window, from -1 to 1, and whether the camera has it in frame."""
        uv, framed = self.cameras.project(self.window.camera, points)
        scale = 2 / self.window.span
        return torch.addcmul(-1 - self.window.low * scale, uv, scale).nan_to_num_(), framed


def look_up(picture: Tensor, places: Tensor, mode: str = "bilinear") -> Tensor:
    """[C, P] values of a [C, H, W] picture at [P, 2] places."""
    return functional.grid_sample(picture[None], places[None, None], mode, "border", align_corners=True)[0, :, 0]


def _spread(poses: Tensor) -> Iterator[int]:
    """Cameras in an order of which every beginning is well spread in position and direction."""
    positions = poses[:, :, 3]
    features = torch.cat([positions / positions.std(0, correction=0).norm().clamp(min=1e-6), poses[:, :, 2]], 1)
    nearest = torch.full_like(features[:, 0], math.inf)
    for _ in range(min(len(poses), MAX_CANDIDATES)):
        yield (camera := int(nearest.argmax()))
        nearest = nearest.minimum((features - features[camera]).norm(dim=1))
        nearest[camera] = -1


def _window(cameras: Cameras, camera: int, region: Region, distance: float) -> Window | None:
    # Projected points find a small box, and rays find one that fills the picture or holds the camera.
    steps = 32
    uv = even_shares([steps + 1] * 2, region.low).view(-1, 2)
    through = uv[region.exit(*cameras.rays(camera, uv)) > 0]
    projected, framed = cameras.project(camera, region.at(even_shares([7] * 3, region.low).view(-1, 3)))
    covered = (
        projected[framed] if framed.all() else torch.cat([projected[framed], through - 1 / steps, through + 1 / steps])
    )
    if not len(covered):
        return None
    low, high = torch.aminmax(covered.clamp(0, 1), dim=0)
    span = (high - low).clamp(min=1e-4)
    directions = cameras.rays(camera, low + span * uv.view(steps + 1, steps + 1, 2))[1]
    middle_lines = torch.stack([directions[:, steps // 2], directions[steps // 2]])
    return Window(camera, low, span, middle_lines.diff(dim=1).norm(dim=-1).sum(1).nan_to_num(), distance)


def windows_of(cameras: Cameras, frames: list[int], region: Region) -> Iterator[Window]:
    """These frames' windows on a region, in an order of which every beginning is well spread."""
    order = _spread(cameras.poses[frames]) if frames else ()
    return filter(None, (_window(cameras, frames[k], region, 0) for k in order))


def training_windows(pipeline: Pipeline, region: Region) -> Iterator[Window]:
    return windows_of(pipeline.cameras, pipeline.catalog.indices("train"), region)


def cast(
    pipeline: Pipeline, window: Window, region: Region, width: int, height: int, exact: bool = False
) -> tuple[Tensor, ...]:
    """Directions [H, W, 3], `DepthMap.shape` and straight colour [H, W, 3]. Rays end soon after the region.

    `exact` takes a second pass to fill the dents of a photographed subject.
    """
    uv = window.low + window.span * even_shares([height, width], region.low).flip(-1).view(-1, 2)
    origins, directions = pipeline.cameras.rays(window.camera, uv)
    far = region.grown(0.1 * region.longest).exit(origins, directions)
    entering, exact = far.nonzero()[:, 0], exact and pipeline.config.scene.kind == "unbounded"
    depths, color = far.new_full((2, len(far)), NOTHING), torch.zeros_like(directions)
    if len(entering):
        rays = Rays(origins.expand_as(directions), directions, far=far)[entering]
        seen = pipeline.render_rays(rays)
        found = skin_distance(pipeline, rays, seen.surface)
        skin = skin_within(pipeline, rays, found, DENT * region.longest) if exact else found
        depths[:, entering] = torch.where(found > 0, torch.stack([found, skin]), NOTHING).to(depths)
        color[entering] = (seen.color / seen.opacity.clamp(min=1e-3)[:, None]).to(color)
    directions, (depth, skin) = directions.reshape(height, width, 3), depths.view(2, height, width)
    facing = _facing(directions, skin)
    return directions, torch.stack([_without_dents(depth, skin, facing), facing]), color.view(height, width, 3)


def _without_dents(depth: Tensor, skin: Tensor, facing: Tensor) -> Tensor:
    """Depth that lies as far under the surface's faint skin everywhere as it does where the surface is crisp.

    Where a picture has contrast a field turns opaque at once, but under a plain colour only some way in. That is what
    embosses a label's print.
    """
    under = ((depth - skin) * facing)[(facing > 0.5) & (depth > skin)]
    if not len(under):
        return depth
    broadly = functional.avg_pool2d(facing[None], 5, 1, 2, count_include_pad=False)[0]  # or it would echo the relief
    return skin + under.kthvalue(1 + int(CRISP * len(under))).values / broadly.clamp(min=FLATTEST)


def _overlap(region: Region, found: dict[int, Tensor]) -> float:
    """In how many of these views a usual part of the surface is."""
    cells = region.cells(24).cpu()
    digits = torch.tensor([1 << 20, 1 << 10, 1])
    seen = [((region.shares(points).cpu() * cells).long() @ digits).unique() for points in found.values()]
    return sum(map(len, seen)) / len(torch.cat(seen).unique()) if seen else 0


def survey(pipeline: Pipeline, region: Region) -> dict[int, Tensor]:
    """A quick look: for each of many training cameras that sees some, points of the surface inside the region."""
    cameras, planned = pipeline.cameras, min(pipeline.catalog.splits.count("train"), SURVEY_VIEWS)
    side = min(int(math.sqrt(SURVEY_RAYS / planned)), 96, int(cameras.sizes.max()))
    windows = training_windows(pipeline, region)
    found: dict[int, Tensor] = {}
    progress = tqdm(islice(windows, MAX_VIEWS), "Finding the surface", planned, unit="view", disable=None, leave=False)
    for done, window in enumerate(progress, 1):
        directions, (depth, _), _ = cast(pipeline, window, region, side, side)
        points = (cameras.poses[window.camera, :, 3] + directions * depth[..., None]).view(-1, 3)
        if (inside := region.contains(points)).any():
            found[window.camera] = points[inside]
        # The cameras of a long flight or walk each see little, so it takes more of them.
        if done % SURVEY_VIEWS == 0 and _overlap(region, found) >= VIEWS_OF_A_POINT:
            break
    return found


def looked_at(cameras: Cameras, found: dict[int, Tensor]) -> Tensor:
    """The surveyed points that half of the cameras have in frame: what they circle, without its surroundings."""
    points = torch.cat(list(found.values()))
    framing = torch.zeros_like(points[:, 0])
    for camera in found:
        framing += cameras.project(camera, points)[1]
    return points[framing >= SUBJECT_SHARE * framing.max()]


def choose_windows(cameras: Cameras, region: Region, found: dict[int, Tensor]) -> list[Window]:
    """Enough of the surveyed cameras that a usual point of the surface is in VIEWS_OF_A_POINT of them."""
    wanted = math.ceil(len(found) * VIEWS_OF_A_POINT / _overlap(region, found))
    windows = []
    for camera in list(found)[: max(wanted, MIN_VIEWS)]:
        distance = (found[camera] - cameras.poses[camera, :, 3]).norm(dim=1).median()
        windows.append(_window(cameras, camera, region, float(distance)))
    return [window for window in windows if window]


def _facing(directions: Tensor, depth: Tensor) -> Tensor:
    """The cosine between each ray and the surface's normal. A jump in depth on either side makes it 0."""
    steepness = torch.ones_like(depth)
    for axis in (0, 1):
        nearer = torch.minimum(*(depth.narrow(axis, start, depth.shape[axis] - 1) for start in (0, 1)))
        slope = depth.diff(dim=axis) / (nearer * directions.diff(dim=axis).norm(dim=-1)).clamp(min=1e-12)
        before, after = (functional.pad(slope, (0, 0) * (1 - axis) + pad) for pad in ((1, 0), (0, 1)))
        steepness += (before.square() + after.square()) / 2
    return steepness.rsqrt().nan_to_num()


def render_views(
    pipeline: Pipeline, region: Region, windows: list[Window], footprint: float, most_rays: float
) -> tuple[list[DepthMap], Tensor]:
    """Views whose pixels cover `footprint` field units of the surface, and a sample of the points that they hit."""
    sizes = torch.stack([window.angles * window.distance / footprint for window in windows])
    # The field knows nothing much finer than a photograph's pixel.
    photographs = torch.stack([window.span * pipeline.cameras.sizes[window.camera] for window in windows])
    sizes = sizes.minimum((2 * photographs).clamp(min=256))
    sizes *= (most_rays / sizes.prod(1).sum()).clamp(max=1).sqrt()
    views, hits = [], []
    progress = tqdm(windows, "Rendering depth", unit="view", disable=None, leave=False)
    for window, (width, height) in zip(progress, sizes.ceil().clamp(min=8).long().tolist(), strict=True):
        directions, shape, _ = cast(pipeline, window, region, width, height, exact=True)
        views.append(DepthMap(pipeline.cameras, window, shape))
        some = (slice(None, None, 3),) * 2
        points = (views[-1].position + directions[some] * shape[0][some][..., None]).reshape(-1, 3)
        hits.append(points[region.contains(points)])
    return views, torch.cat(hits)
