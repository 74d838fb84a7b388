"""The shadow that an object casts on a plain floor. It belongs to the backdrop, and not to the object.

A grey part of the object looks just like a shadow in any one picture. But only on the floor's plane do the views
agree on a dark patch all the way in from the bright floor around it.
"""

from copy import deepcopy
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, grid_sample, max_pool2d, normalize

from nerfcli.config import SceneConfig
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.geometry.frame import SceneFrame
from nerfcli.scene import layout
from nerfcli.scene.frustums import corner_angles, picture_grid

VIEWS, SAMPLES = 24, 192  # along each side of a picture
COARSE, FINE = 40, 160  # cells along each side of the floor
HEIGHTS = 32
NOISE = 0.03  # of a shade, which is a pixel's share of the backdrop's colour
MAX_TINT, MOSTLY = 0.12, 0.8  # between the channels of a shade, in that share of a shadow
MOST_VIEWS, SOME_VIEWS = 0.7, 0.2  # the object hides the floor next to it from many
NEARLY_ALL_VIEWS = 0.85  # beyond a part that it hides, so many agree only on the object itself
MAX_BEND = 0.02  # of a shade from the mean of those around it, inside a shadow
MAX_STEP = 0.05  # between the shades of two cells that only some views see
GLOSS = 0.08  # of a shadow's depth, by which it may differ between views
MIN_AREA = 0.003  # of the floor for a shadow, and of the pictures for an object


class Shadow(nn.Module):
    """A map of shades on a plane. A new one is bright everywhere."""

    to_map: Tensor  # [3, 4]: takes a point to its place on the map, from -1 to 1, and to its height
    shades: Tensor  # uint8 [3, FINE, FINE]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("to_map", torch.eye(4)[:3])
        self.register_buffer("shades", torch.full((3, FINE, FINE), 255, dtype=torch.uint8))

    def forward(self, origins: Tensor, directions: Tensor) -> Tensor:
        """The share [..., 3] of the backdrop's colour that remains along rays."""
        return 1 - self._along(1 - self.shades / 255, origins, directions)

    def doubt(self, origins: Tensor, directions: Tensor) -> Tensor:
        """By how much [...] a pixel's shade may differ from that: the map is coarse, and a floor has some gloss."""
        dark = 1 - self.shades.amin(0, keepdim=True) / 255
        return self._along(_range_around(dark) + GLOSS * dark, origins, directions)[..., 0]

    def _along(self, values: Tensor, origins: Tensor, directions: Tensor) -> Tensor:
        """Those of a map [C, FINE, FINE] where rays meet the plane, or else 0."""
        turn = self.to_map[:, :3].T.to(directions)
        start, way = origins @ turn + self.to_map[:, 3].to(directions), directions @ turn
        distance = -start[..., 2:] / way[..., 2:].clamp(max=-1e-9)
        places = (start[..., :2] + distance * way[..., :2]).where(distance > 0, 9).clamp(-9, 9)
        found = grid_sample(values[None].to(places), places.reshape(1, 1, -1, 2), align_corners=False)
        return found[0, :, 0].T.reshape(*way.shape[:-1], len(values))

    def moved(self, old: SceneFrame, new: SceneFrame) -> Self:
        """From one frame's field space to another's."""
        to_old = np.linalg.solve(old.to_capture.matrix, new.to_capture.matrix)
        moved = deepcopy(self)
        moved.to_map = self.to_map @ torch.from_numpy(to_old).float()
        return moved


class _Floor(NamedTuple):
    seen: Tensor  # [V, 3, S, S]: each view's shades on a plane; NaN outside its picture
    shade: Tensor  # [3, S, S]: their median
    known: Tensor  # bool [S, S]: where most views agree on it, all the way in from the rim
    dark: Tensor  # bool [S, S]: where it is known to be darker than the backdrop
    evidence: float  # how well they agree on the edges of that

    @property
    def is_shadow(self) -> bool:
        """Whether what is dark is large enough, and is no coloured or patterned thing that lies flat."""
        return bool(self.dark.float().mean() > MIN_AREA and _is_grey(self.shade)[self.dark].float().mean() > MOSTLY)


def _axes(plane: Tensor) -> Tensor:
    """The [4, 4] matrix from the map to the field's space, for the plane z = plane . (x, y, 1)."""
    matrix = torch.eye(4)
    matrix[2, [0, 1, 3]] = plane
    return matrix


def _is_grey(shade: Tensor) -> Tensor:
    return shade.amax(0) - shade.amin(0) < MAX_TINT * shade.amax(0) + NOISE


def _range_around(values: Tensor) -> Tensor:
    return max_pool2d(values, 3, 1, 1) + max_pool2d(-values, 3, 1, 1)


class _Views:
    def __init__(self, capture: Capture, dataset: Dataset, frame: SceneFrame) -> None:
        assert dataset.backdrop
        slots, uv = (
            dataset.indices.argsort()[layout.evenly(len(dataset.indices), VIEWS), None],
            picture_grid(SAMPLES, SAMPLES),
        )
        self.cameras = frame.cameras_to_field(capture.cameras[dataset.indices[slots[:, 0]]]).float()
        self.uv = uv.view(1, -1, 2).expand(len(slots), -1, -1)
        shades = dataset.store.read_at(slots, self.uv).color / dataset.backdrop.color(slots, self.uv).clamp(min=0.05)
        self.shades = shades.mT.unflatten(2, (SAMPLES, SAMPLES))
        self.reduced = {side: adaptive_avg_pool2d(self.shades, side) for side in (COARSE, 2 * COARSE)} | {
            FINE: self.shades
        }

    def on(self, plane: Tensor, side: int) -> _Floor:
        from scipy import ndimage  # slow to import

        matrix, views = _axes(plane), torch.arange(len(self.cameras))[:, None, None]
        points = (2 * picture_grid(side, side) - 1) @ matrix[:3, :2].T + matrix[:3, 3]
        uv, framed = self.cameras.project(views, points.expand(len(views), -1, -1, -1))
        positions = self.cameras.poses[views, :, 3]
        framed &= positions[..., 2] > positions[..., :2] @ plane[:2] + plane[2]
        seen = grid_sample(self.reduced[side], 2 * uv.nan_to_num() - 1, padding_mode="border", align_corners=False)
        seen = seen.clamp_(max=1).where(framed[:, None], torch.nan)
        shade = seen.nanmedian(0).values.nan_to_num(1)
        miss, grey = (seen - shade).abs().mean(1).nan_to_num(1), shade.mean(0, keepdim=True)
        edges = _range_around(grey)[0]
        # A view that shows another colour there is hidden by the object, and has no vote against a shadow.
        voting = _is_grey(seen.transpose(0, 1)).sum(0).maximum(framed.sum(0) / 2).where(_is_grey(shade), framed.sum(0))
        agreed = (miss < NOISE + edges / 2).sum(0) >= MOST_VIEWS * voting
        # Only a shadow's outline may be sharp. A step inside it is the foot of a grey object.
        is_outline = max_pool2d(grey, 5, 1, 2)[0] > 1 - NOISE
        is_smooth = (grey - avg_pool2d(grey, 3, 1, 1, count_include_pad=False))[0].abs() < MAX_BEND
        pieces = ndimage.label(np.pad((agreed & (is_outline | is_smooth)).numpy(), 1, constant_values=True))[0]
        known = torch.from_numpy(pieces[1:-1, 1:-1] == pieces[0, 0])
        dark = known & (grey[0] < 1 - 2 * NOISE)
        return _Floor(seen, shade, known, dark, float((edges * (-miss / NOISE).exp().mean(0))[dark].sum()))

    def stands_on(self, shadow: Shadow) -> bool:
        """Whether what the shadow leaves unexplained lies above its plane, as a grey table's legs would not."""
        origins, directions = self.cameras.rays(torch.arange(len(self.cameras))[:, None], self.uv)
        other = (self.shades.flatten(2).mT - shadow(origins, directions)).abs().amax(-1) > 3 * NOISE
        towards = normalize((directions * other[..., None]).sum(1), dim=-1)
        across = (torch.eye(3) - towards[:, None] * towards[:, :, None]) * other.any(1)[:, None, None]
        middle = torch.linalg.lstsq(across.sum(0), (across @ origins.mT).sum(0)).solution[:, 0]
        return bool(other.float().mean() > MIN_AREA and shadow.to_map[2, :3] @ middle + shadow.to_map[2, 3] > 0)


def _grown_inward(floor: _Floor) -> Tensor:
    """The shades [3, S, S], carried on toward the object's foot for as long as some views show them changing little."""
    known = floor.known & _is_grey(floor.shade)
    shade = floor.shade * known
    while True:
        around = avg_pool2d(torch.cat([shade, known[None]]), 3, 1, 1)
        y, x = ((around[3] > 0) & ~known).nonzero().T
        seen = floor.seen[:, :, y, x]
        near = (seen - around[:3, y, x] / around[3, y, x]).abs().amax(1, keepdim=True) < MAX_STEP
        median = seen.where(near, torch.nan).nanmedian(0).values
        share = ((seen - median).abs().amax(1) < NOISE).float().mean(0)
        new = (share >= SOME_VIEWS) & (share < NEARLY_ALL_VIEWS) & _is_grey(median)
        if not new.any():
            # The cells next to the known ones take after them, or the object would keep a lip of shadow at its foot.
            around = avg_pool2d(torch.cat([shade, known[None]]), 7, 1, 3)
            return (around[:3] / around[3]).nan_to_num(1).where(~known, shade)
        shade[:, y[new], x[new]], known[y[new], x[new]] = median[:, new], True


def _framed(capture: Capture) -> SceneFrame:
    """A box round what the cameras look at, as wide as their pictures."""
    trained = capture.indices("train")
    poses = layout.poses_as_held(capture, trained)
    up, focus = layout.find_up(poses), layout.find_focus(poses[..., 3], poses[..., 2])
    reach = (poses[..., 3] - focus).norm(dim=1).median() * corner_angles(capture.cameras[trained[0]]).clamp(
        max=0.7
    ).tan()
    vectors = {"up": up, "heading": layout.find_heading(poses, up), "center": focus}
    given: dict[str, Any] = {name: tuple(vector.tolist()) for name, vector in vectors.items()}
    return SceneFrame(SceneConfig(kind="object", radius=max(float(reach), 1e-12), **given))


def find_shadow(capture: Capture, dataset: Dataset) -> tuple[Shadow, SceneFrame] | None:
    """On the dataset's backdrop, with the frame in whose field space it is. The backdrop's mattes then leave it out."""
    assert dataset.backdrop
    frame = _framed(capture)
    views = _Views(capture, dataset, frame)

    def best(planes: list[Tensor], side: int) -> Tensor:
        return max(planes, key=lambda plane: views.on(plane, side).evidence)

    plane = best([torch.tensor([0, 0, z]) for z in torch.linspace(-0.8, 0.2, HEIGHTS)], COARSE)
    if not views.on(plane, 2 * COARSE).is_shadow:
        return None
    for step in (0.03, 0.02, 0.01, 0.005):  # up is only estimated, so the plane may tilt
        for axis in torch.eye(3):
            plane = best([plane + way * step * axis for way in (0, -1, 1)], 2 * COARSE)
    shadow = Shadow()
    shadow.to_map = torch.linalg.inv(_axes(plane))[:3]
    shadow.shades.copy_((255 * _grown_inward(finest := views.on(plane, FINE))).round())
    if not finest.is_shadow or not views.stands_on(shadow):
        return None
    cameras, floor = frame.cameras_to_field(capture.cameras).float(), shadow.to_map[2].double()
    dataset.backdrop.shade = lambda index, uv: (shadow(*(rays := cameras.rays(index, uv))), shadow.doubt(*rays))
    dataset.backdrop.floor = (
        frame.points_to_capture(floor.new_tensor([0, 0, -floor[3]])),
        frame.directions_to_capture(normalize(floor[:3], dim=0)),
    )
    return shadow, frame
