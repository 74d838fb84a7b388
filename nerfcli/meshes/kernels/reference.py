"""The kernels in plain torch, which is their specification."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from nerfcli.meshes.kernels.structures import FAR, OFFSET, SHIFT, TALLY, TRUST, Agreement, Photos, Rules, Tallies
from nerfcli.meshes.triangles import Mesh, chunks

PAIRS_AT_ONCE = 1 << 20  # of a point and a view
NEARNESS = (0.607, 0.835, 0.98, 0.98, 0.835, 0.607)  # how much an edge counts at each step of the search for it
FAINT_EDGE = 2.5e-4  # the square of a jump in colour that counts half


def _floats(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1)


def _project(cameras: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Places [..., 2] in pixels, and depths."""
    placed = _dot(cameras[..., :3, :3], points[..., None, :]) + cameras[..., :3, 3]
    return placed[..., :2] / placed[..., 2:], placed[..., 2]


def _moved(cameras: Tensor, places: Tensor, depths: Tensor, along: Tensor) -> Tensor:
    """The pixels [..., 2] that places move as their points move along vectors."""
    change = _dot(cameras[..., :3, :3], along[..., None, :])
    return (change[..., :2] - places * change[..., 2:]) / depths[..., None]


def _depth_at(photos: Photos, sheets: Tensor, places: Tensor) -> Tensor:
    x, y = places.long().clamp(min=0).minimum(sheets[:, 1:] - 1).T
    return torch.from_numpy(photos.depths)[sheets[:, 0] + y * sheets[:, 1] + x]


def _bilinear(values: np.ndarray | None, sheets: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """Values [P, C] between the centres of pixels, and their slopes [P, 2, C] along x and y."""
    places = (places - 0.5).clamp(min=0).minimum(sheets[:, 1:] - 1)
    low = places.long().minimum(sheets[:, 1:] - 2)
    (right, down), width, rows = (places - low).T[..., None], sheets[:, 1], torch.from_numpy(np.asarray(values))
    first = sheets[:, 0] + low[:, 1] * width + low[:, 0]
    a, b, c, d = (rows[first + step].float() for step in (0, 1, width, width + 1))
    top, bottom = a.lerp(b, right), c.lerp(d, right)
    return top.lerp(bottom, down), torch.stack([(b - a).lerp(d - c, down), bottom - top], 1)


def _tally(tallies: Tensor, views: Tensor, shares: Tensor, first: int, *columns: Tensor) -> None:
    x, y = (shares * tallies.shape[1]).long().clamp(max=tallies.shape[1] - 1).T
    values = torch.column_stack(columns)
    tallies[..., first : first + values.shape[1]].index_put_((views, y, x), values, accumulate=True)


def _shift_columns(points: Tensor, matrix: Tensor, right: Tensor) -> tuple[Tensor, ...]:
    trace = matrix[:, 0, 0] + matrix[:, 1, 1]
    return points * trace[:, None], trace, matrix[:, 0], matrix[:, 1, 1], right


def rasterize(photos: Photos, mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Set the depths. Returns the face at each pixel, or -1, and the weights [N, 3] of its corners there.

    A face is drawn if it is seen from outside, and lies wholly before the camera.
    """
    depths, vertices = torch.from_numpy(photos.depths).fill_(FAR), _floats(mesh.vertices)
    shown, blend = torch.full(depths.shape, -1, dtype=torch.int32), torch.zeros(len(depths), 3)
    for camera, (start, width, height) in zip(_floats(photos.cameras()), photos.sheets.tolist(), strict=True):
        places, depth = _project(camera, vertices)
        for some in chunks(np.arange(len(mesh.faces)), 1 << 15):
            faces = torch.from_numpy(mesh.faces[some]).long()
            corners = (places[faces] - 0.5).nan_to_num().clamp(-1e7, 1e7)
            low = corners.amin(1).ceil().clamp(min=0).long()
            extent = (corners.amax(1).floor().long().minimum(torch.tensor([width, height]) - 1) - low + 1).clamp(min=0)
            counts = extent.prod(1) * (depth[faces] > 1e-3).all(1)
            face = torch.repeat_interleave(counts)
            number = torch.arange(len(face)) - (counts.cumsum(0) - counts)[face]
            at = low[face] + torch.stack([number % extent[face, 0], number // extent[face, 0]], 1)
            x, y = (corners[face] - at[:, None]).unbind(2)
            areas = x.roll(-1, 1) * y.roll(-2, 1) - y.roll(-1, 1) * x.roll(-2, 1)
            weights = areas / areas.sum(1, keepdim=True)
            inside = (areas.sum(1) < 0) & (weights >= -1e-4).all(1)
            face, pixel = face[inside], start + at[inside, 1] * width + at[inside, 0]
            weights = weights[inside] / depth[faces[face]]
            own = 1 / weights.sum(1)
            front = own <= depths.scatter_reduce_(0, pixel, own, "amin")[pixel]
            pixel, first = np.unique(pixel[front], return_index=True)
            shown[pixel] = (int(some[0]) + face[front][first]).int()
            blend[pixel] = (weights * own[:, None])[front][first]
    return shown.numpy(), blend.numpy()


def find_depths(photos: Photos, mesh: Mesh) -> None:
    rasterize(photos, mesh)


def agree(
    photos: Photos, points: np.ndarray, normals: np.ndarray, corrections: np.ndarray, rules: Rules
) -> tuple[Agreement, Tallies]:
    """One step of Gauss and Newton toward the places at which the corrected views show the same colour.

    Each view is taken to have the slopes of colour of the views' mean, as inverse compositional alignment does (Baker
    and Matthews 2004), so a highlight or noise in one of them pulls nothing. Outliers are weighted by Cauchy's loss.
    """
    tallies, count = torch.zeros(*corrections.shape[:3], TALLY), PAIRS_AT_ONCE // len(photos)
    parts = zip(_floats(points).split(count), _floats(normals).split(count), strict=True)
    rows = [_agree(photos, *part, corrections, rules, tallies) for part in parts]
    return Agreement.of(torch.cat(rows).numpy()), Tallies(tallies.numpy())


def _agree(
    photos: Photos, points: Tensor, normals: Tensor, corrections: np.ndarray, rules: Rules, tallies: Tensor
) -> Tensor:
    # From here on, a row is a view's sight of a point.
    cameras, side = _floats(photos.cameras()), corrections.shape[1]
    places, depth = _project(cameras, points[:, None])
    toward = cameras[:, 3, :3] - points[:, None]
    cosine = _dot(toward, normals[:, None]) / toward.norm(dim=-1)
    seen = (cosine > rules.least_cosine) & (depth > 0) & ((places >= 0) & (places < _floats(photos.sizes))).all(-1)
    (point, view), places, depth, toward, cosine = (
        seen.nonzero().T,
        *(it[seen] for it in (places, depth, toward, cosine)),
    )
    sheets, slack = torch.from_numpy(photos.sheets)[view], rules.tolerance / cosine
    shares, tiles = places / sheets[:, 1:], pad(view[:, None] * side**2, (0, 2), value=side)
    correction = _bilinear(corrections.reshape(-1, corrections.shape[-1]), tiles, shares * side)[0]
    value, slope = (it / 255 for it in _bilinear(photos.pixels, sheets, places + correction[:, SHIFT] * sheets[:, 1:]))
    alpha = value[:, 3]
    used = (alpha >= 0.5) & (depth <= _depth_at(photos, sheets, places) + slack)
    color = value[:, :3] / alpha[:, None].clamp(min=0.5) - correction[:, OFFSET]
    prior = used * (cosine - rules.least_cosine) * cosine * alpha.square() * correction[:, TRUST]
    if rules.margin:
        around = [
            _depth_at(photos, sheets, places + by) + _depth_at(photos, sheets, places - by) - 2 * depth
            for by in rules.margin * torch.eye(2)
        ]
        prior *= 0.2 + 0.8 / (1 + ((around[0].abs() + around[1].abs()) / (4 * rules.margin * slack)).square())
    first = torch.linalg.cross(normals, torch.eye(3)[normals.abs().argmin(1)])
    first /= first.norm(dim=1, keepdim=True)
    tangents = torch.stack([first, torch.linalg.cross(normals, first)], 1)[point]
    step = _moved(cameras[view, None], places[:, None], depth[:, None], tangents)
    slope = step @ slope[..., :3]
    slide = _dot(toward[:, None], tangents) / _dot(toward, normals[point])[:, None]

    def total(values: Tensor) -> Tensor:
        return torch.zeros(len(points), *values.shape[1:]).index_add_(0, point, values)

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return total(torch.einsum("s...,s->s...", values, weights / (total(weights)[point] + 1e-30)))

    weight = prior
    for _ in range(2):
        off = color - mean(color, weight)[point]
        variance = mean(_dot(off, off), weight) + rules.noise**2
        harsher = torch.where(off.sum(1) > 0, rules.brighter, 1)
        weight = prior * variance[point] / (variance[point] + harsher * _dot(off, off))
    views = total(used.float())
    if rules.squarings:
        favour = prior / torch.full_like(views, 1e-30).scatter_reduce_(0, point, prior, "amax")[point]
        blended = mean(color, favour**2**rules.squarings * (weight / (prior + 1e-30)).square())
        return pad(torch.column_stack([blended, views]), (0, 5))

    blended, usual = mean(color, weight), mean(slope, weight)
    off, apart = color - blended[point], slide - mean(slide, weight)[point]
    moved, shared = (apart[:, None] @ usual[point])[:, 0], used & (views[point] > 1)
    stiffness, pull = (total(shared * weight * _dot(moved, other)) for other in (moved, off))
    coherent, contrast = usual.square().sum((1, 2)), mean(slope.square().sum((1, 2)), weight)

    per_pixel, sure = torch.linalg.inv(step) @ usual[point], (weight / variance[point])[:, None]
    shift = _shift_columns(
        points[point], sure[..., None] * per_pixel @ per_pixel.mT, -sure * _dot(per_pixel, off[:, None])
    )
    columns = weight[:, None] * off, weight, *shift, (slope * usual[point]).sum((1, 2)), coherent[point]
    _tally(tallies, view[shared], shares[shared], 0, *(column[shared] for column in columns))
    return torch.column_stack([blended, views, stiffness, pull, variance, coherent, contrast])


def outlines(
    photos: Photos,
    points: np.ndarray,
    normals: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    gap: float,
    stride: float,
    tiles: int,
) -> tuple[np.ndarray, Tallies]:
    """For each of the edges [E, 2], the weight and the pull along the normal [E, 2] of the outlines that cross it.

    Where the surface turns from a view and hides what lies `gap` behind it, it is drawn to the picture's strongest
    edge of colour, which is searched for in steps of `stride` pixels, as in RAPiD (Harris and Stennett 1990).
    """
    rows, tallies = torch.zeros(len(edges), 2), torch.zeros(len(photos), tiles, tiles, TALLY)
    vertices, ends = torch.cat([_floats(points), _floats(normals)], 1), torch.from_numpy(edges).long()
    for view, camera in enumerate(_floats(photos.cameras())):
        ahead = _dot(camera[3, :3] - vertices[:, :3], vertices[:, 3:])[ends]
        edge = (ahead.prod(1) < 0).nonzero()[:, 0]
        share = ahead[edge, :1] / (ahead[edge, :1] - ahead[edge, 1:])
        point, normal = vertices[ends[edge, 0]].lerp(vertices[ends[edge, 1]], share).split(3, 1)
        (places, depth), sheet = _project(camera, point), torch.from_numpy(photos.sheets[[view]])
        outward = _moved(camera, places, depth, normal)
        pixels = outward.norm(dim=1)
        outward /= pixels[:, None]
        found = (depth > 0) & ((places >= 3) & (places < sheet[:, 1:] - 3)).all(1) & (pixels > 1e-6)
        inner, *outer = (_depth_at(photos, sheet, places + by * outward) - depth for by in (-1, 1, 2.5))
        found &= (inner < 3) & (outer[0] > gap) & (outer[1] > gap)
        edge, point, places, outward, pixels = (it[found] for it in (edge, point, places, outward, pixels))

        along = [_bilinear(photos.pixels, sheet, places + tap * stride * outward)[0] / 255 for tap in range(-4, 5)]
        jumps = torch.stack(along, 1).diff(dim=1).square().sum(2) + 1e-8
        best = (jumps[:, 1:-1] * torch.tensor(NEARNESS)).argmax(1) + 1
        before, peak, after = jumps.gather(1, best[:, None] + torch.arange(-1, 2)).T
        before, after = (peak / before).log(), (peak / after).log()
        taps = best - 3.5 + (before - after) / (2 * (before + after)).clamp(min=1e-3)
        sure = peak / (peak + FAINT_EDGE) * (2 * peak / jumps.sum(1)).clamp(max=1).square() / (1 + (0.75 * taps) ** 2)
        weight = sure * (before >= 0) * (after >= 0) * _floats(weights)[edge]
        rows[edge] += torch.stack([weight, weight * taps * stride / pixels], 1)
        weighted = weight[:, None] * outward
        shift = _shift_columns(point, weighted[..., None] * outward[:, None], weighted * (taps * stride)[:, None])
        _tally(tallies, torch.full_like(edge, view), places / sheet[:, 1:], 4, *shift)
    return rows.numpy(), Tallies(tallies.numpy())
