"""The subject alone, cut out of each view, so that all splats and all steps go to it and its outline is fitted too."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from nerfcli.geometry.pinholes import resampled
from nerfcli.pipeline import Pipeline
from nerfcli.splats.fitting.views import trace
from nerfcli.splats.kernels.structures import View
from nerfcli.splats.lenses import Face
from nerfcli.subject.outline import Subject
from nerfcli.subject.region import even_shares

ROOM = 0.15  # of the subject's size: how far round it a view is kept, to show that nothing is there
MIN_RAYS_IN_A_VIEW, MIN_SIDE = 2000, 8
BLUR = 0.7  # squares; any more would wipe out a part that is one square wide


def cut_out(pipeline: Pipeline, subject: Subject, views: list[View], rays: float) -> list[View]:
    """Views that are transparent round the subject. The field is asked about so many rays in all."""
    corners = subject.region.grown(ROOM * subject.region.longest).at(
        even_shares([2] * 3, subject.region.low).view(8, 3)
    )
    near = [_cropped(view, corners.cpu()) for view in views]
    near = [view for view in near if min(view.weight.shape) >= MIN_SIDE]
    each = max(rays / len(views), MIN_RAYS_IN_A_VIEW)
    matted = (_matted(pipeline, subject, view, max(1, round(math.sqrt(view.weight.size / each)))) for view in near)
    return [view for view in matted if view]


def _cropped(view: View, points: torch.Tensor) -> View:
    """To the pixels round some points [P, 3], unless one of those is behind the camera."""
    offsets, size = points - points.new_tensor(view.camera.pose[:, 3]), view.weight.shape[::-1]
    if (offsets @ offsets.new_tensor(view.camera.pose[:, 2])).min() <= 0:
        return view
    places = Face(view.camera, size).places(offsets).numpy().clip(0, size)
    (left, top), (right, bottom) = places.min(0).astype(int), places.max(0).astype(int)
    camera, kept = replace(view.camera, centre=view.camera.centre - (left, top)), np.s_[top:bottom, left:right]
    return View(camera, view.rgba[kept], view.weight[kept])


def _matted(pipeline: Pipeline, subject: Subject, view: View, side: int) -> View | None:
    """The field says what the middles of squares show. None if that is never the subject."""
    sparse = view.strided(side, side // 2, side // 2)
    shape = sparse.weight.shape
    directions = Face(sparse.camera, shape[::-1]).directions().view(-1, 3)
    distances = trace(pipeline, [sparse.camera], [directions]).surface
    points = (directions.new_tensor(view.camera.pose[:, 3]) + distances[:, None] * directions).to(subject.region.low)
    ahead = (subject.region.exit(points, directions.to(points)) > 0) & ~subject.region.contains(points)
    shown, hidden = ((test.cpu() & (distances > 0)).view(shape).numpy() for test in (subject.contains(points), ahead))
    if not shown.any():
        return None

    # Smoothing and then steepening takes the squares' steps out of the outline.
    smooth = np.dstack([ndimage.gaussian_filter(part.astype(np.float32), BLUR) for part in (shown, hidden)])
    sizes = zip(view.weight.shape[::-1], shape[::-1], strict=True)
    x, y = ((torch.arange(pixels) - side // 2 + side / 2) / (side * count) for pixels, count in sizes)
    layers = resampled(
        torch.from_numpy(smooth), torch.stack(torch.meshgrid(x, y, indexing="xy"), -1), "bilinear"
    ).numpy()
    alpha = (0.5 + 2 * side * (layers[..., :1] - 0.5)).clip(0, 1)
    return View(view.camera, (view.rgba * alpha).round().astype(np.uint8), view.weight * (layers[..., 1] < 0.2))
