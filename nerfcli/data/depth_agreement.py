"""Whether neighbouring frames' depth images show the same surfaces. They do only with the right unit and poses."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from nerfcli.data.capture import Capture
from nerfcli.data.images import frame_depth
from nerfcli.errors import UserError, log

ANCHORS = 4  # frames, each of which is compared with up to three others
GRID = (20, 15)  # places in each
WIDEST_TURN = math.radians(50)  # between two frames that are compared
TOLERANCE = 0.05  # of a depth
MIN_COMPARED = 100  # places
MIN_SHARE = 0.4  # of them agree where all is well. Some are hidden from the other camera.
USUAL_UNITS = (1, 0.1, 0.01, 1 / 256, 0.001, 1 / 4000, 1 / 5000, 0.0001)


class _Fit(NamedTuple):
    share: float  # of the places that two frames both see, those whose depths agree at the capture's `depth_scale`
    scale: float | None  # the `depth_scale` that fits, if any does


class _Pair(NamedTuple):
    origin: Tensor  # [3], of the first frame
    offsets: Tensor  # [P, 3]: to its surfaces, at a scale of 1
    other: int
    other_depth: Tensor


def neighbours(poses: Tensor, anchors: int) -> list[tuple[int, int]]:
    """Some frames, each with a near, a middling and a far one among those that look the same way."""
    pairs = []
    for first in sorted({(2 * place + 1) * len(poses) // (2 * anchors) for place in range(anchors)}):
        distances = (poses[:, :, 3] - poses[first, :, 3]).norm(dim=1)
        alike = ((poses[:, :, 2] @ poses[first, :, 2] > math.cos(WIDEST_TURN)) & (distances > 0)).nonzero()[:, 0]
        nearest = alike[distances[alike].argsort(stable=True)].tolist()
        ranks = {round(len(nearest) ** power) - 1 for power in (0.2, 0.5, 0.8)} if nearest else set()
        pairs += [(first, nearest[rank]) for rank in sorted(ranks)]
    return pairs


def with_fitting_depth(capture: Capture, insists: bool, has_unit: bool) -> Capture:
    """Depth gets the unit that fits the cameras, unless the user `insists` on one.

    If none fits, and nothing says that it `has_unit`, it is most likely a network's guess, and is left out.
    """
    try:
        fit, own = _measure(capture), capture.depth_scale
    except UserError:  # a depth image that cannot be read is reported when it is needed
        return capture
    if fit is None or fit.scale == own:
        return replace(capture, depth_agreement=fit.share if fit else None)
    if fit.scale and not insists:
        log.info(
            f"The depth images fit the cameras in steps of {fit.scale:g}, not {own:g}. --data.depth-scale chooses."
        )
        capture = replace(capture, depth_scale=fit.scale, max_depth=capture.max_depth * fit.scale / own)
        return replace(capture, depth_agreement=(_measure(capture) or fit).share)
    if fit.scale:
        remedy = f"They would with --data.depth-scale {fit.scale:g}."
    elif has_unit:
        remedy = "Check the poses, and the unit in --data.depth-scale. --train.depth-weight 0 trains without depth."
    else:
        remedy = "They are left out. Check the poses, or insist on a unit with --data.depth-scale."
        files = [replace(each, depth=None, confidence=None) for each in capture.files]
        capture = replace(capture, files=files, other_files=frozenset(capture.all_paths))
    doubt = (
        f"The depth images do not fit the cameras in steps of {own:g}: neighbouring frames agree on "
        f"{fit.share:.0%} of what both see. {remedy}"
    )
    return replace(capture, depth_agreement=fit.share, doubts=(*capture.doubts, doubt))


def _measure(capture: Capture) -> _Fit | None:
    """From a few training frames. None where too little of them overlaps."""
    if not (pairs := _pairs(capture)):
        return None
    # From surfaces a tenth as far away as the cameras are apart, to a thousand times as far.
    depth = torch.cat([pair.offsets for pair in pairs]).norm(dim=1).median()
    apart = torch.stack([(pair.origin - capture.cameras.poses[pair.other, :, 3]).norm() for pair in pairs]).median()
    scales = torch.logspace(-1, 3, 150, dtype=torch.float64) * (apart / depth)
    scales = scales[_compared(capture, pairs, scales)[0].argmax()] * torch.logspace(-0.04, 0.04, 41).double()
    scores, _, counts = _compared(capture, pairs, scales)
    peak = float(scales[(scores / counts.clamp(min=1)).argmax()])  # the sum would lean to where more overlaps
    scores, shares, counts = _compared(
        capture, pairs, scales.new_tensor([peak, capture.depth_scale, 1, peak / 2, peak * 2])
    )
    (best, own, unit, *aside), (best_share, share, *_) = scores.tolist(), shares.tolist()
    if counts.max() < MIN_COMPARED:
        return None
    if share >= MIN_SHARE and own >= 0.7 * best:
        return _Fit(share, capture.depth_scale)
    if best_share < 1.5 * MIN_SHARE:
        return _Fit(share, None)
    if unit >= 0.9 * best:
        return _Fit(share, 1.0)
    usual = next((scale for scale in USUAL_UNITS if abs(peak / scale - 1) < 0.03), float(f"{peak:.3g}"))
    return _Fit(share, usual if max(aside) < 0.7 * best else None)


def _pairs(capture: Capture) -> list[_Pair]:
    frames = [index for index in capture.indices("train") if capture.files[index].depth]
    in_steps = replace(capture, depth_scale=1, max_depth=capture.max_depth / capture.depth_scale)
    depth_of = cache(lambda index: torch.from_numpy(frame_depth(in_steps, index)).double())
    grid = torch.cartesian_prod(*((torch.arange(side, dtype=torch.float64) + 0.5) / side for side in GRID))
    pairs = []
    for first, other in neighbours(capture.cameras.poses[frames], ANCHORS) if frames else ():
        size = grid.new_tensor(depth_of(frames[first]).shape[::-1])
        uv = ((grid * size).floor() + 0.5) / size
        origin, directions = capture.cameras.rays(frames[first], uv)
        depths, ahead = values_at(depth_of(frames[first]), uv), directions @ capture.cameras.poses[frames[first], :, 2]
        if (known := (depths > 0) & (ahead > 0.1)).any():
            offsets = (directions * (depths / ahead)[:, None])[known]
            pairs.append(_Pair(origin, offsets, frames[other], depth_of(frames[other])))
    return pairs


def values_at(values: Tensor, uv: Tensor) -> Tensor:
    """The nearest pixels of a picture [H, W, ...]."""
    x, y = (uv.nan_to_num().clamp(0, 1 - 1e-9) * uv.new_tensor(values.shape[1::-1])).long().unbind(-1)
    return values[y, x]


def _compared(capture: Capture, pairs: list[_Pair], scales: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each scale: a score that grows as more places agree more closely, the share that agree, and the places."""
    errors = []
    for pair in pairs:
        pose, points = capture.cameras.poses[pair.other], pair.origin + scales[:, None, None] * pair.offsets
        uv, seen = capture.cameras.project(pair.other, points)
        expected, found = (points - pose[:, 3]) @ pose[:, 2], scales[:, None] * values_at(pair.other_depth, uv)
        errors.append(torch.where(seen & (found > 0) & (expected > 0), (expected / found).log().abs(), torch.nan))
    error = torch.cat(errors, 1) / TOLERANCE
    counts = error.isfinite().sum(1)
    return (1 - error).clamp(min=0).nansum(1), (error < 1).sum(1) / counts.clamp(min=1), counts
