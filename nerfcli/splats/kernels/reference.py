"""The kernels' twins in plain torch: their specification, and what runs where they are not built."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from nerfcli.geometry.rays import Crop
from nerfcli.rendering.image import Picture
from nerfcli.splats.gaussians import CONSTANT_HARMONIC, Splats, harmonics_basis
from nerfcli.splats.kernels.structures import (
    AGE,
    DILATION,
    FAINTEST,
    HUBER_KNEE,
    MAX_ALPHA,
    PIXEL,
    SQUARE,
    VARIABLES,
    Color,
    Pinhole,
    Rates,
    View,
    as_splats,
    as_table,
    axes_of,
    grouped,
    ungrouped,
)

TILE = 16
# What the common file formats and viewers can hold.
MAX_BASE_COLOR, MAX_HARMONIC, MAX_LOGIT, LOG_SCALES = 0.5 / CONSTANT_HARMONIC, 1.0, 6.0, (-12.0, 5.0)


@dataclass
class _Footprints:
    values: Tensor  # [N, 9]: the centre, the inverse covariance's Cholesky factor, the log of opacity, and colour
    reach: Tensor  # [N, 2], in pixels
    depth: Tensor  # [N]
    basis: Tensor  # [N, K]


@dataclass
class _Tile:
    place: tuple[slice, slice]  # in the window
    splats: Tensor  # [S], nearest first
    log_alpha: Tensor  # [H, W, S]
    weight: Tensor  # [H, W, S]
    color: Tensor  # [H, W, 3], multiplied by opacity


def _project(splats: Splats, camera: Pinhole) -> _Footprints:
    """EWA splatting (Zwicker et al. 2001)."""
    pose, focal, centre, slopes = map(
        splats.means.new_tensor, (camera.pose, camera.focal, camera.centre, camera.slopes)
    )
    offsets = splats.means - pose[:, 3]
    local = offsets @ pose[:, :3]
    depth = local[:, 2:].clamp(min=camera.near)
    slope = local[:, :2] / depth
    axes = pose[:, :3].T @ axes_of(splats.rotations) * splats.log_scales.exp()[:, None]
    flat = (focal / depth)[..., None] * (axes[:, :2] - slope.clamp(*slopes)[..., None] * axes[:, 2:])
    dilation = depth.new_tensor(camera.dilation)
    if camera.filter:
        nearness = (offsets - offsets.new_tensor(camera.anchor)).norm(dim=-1) / offsets.norm(dim=-1)
        dilation = dilation * nearness[:, None].square()
    widening = dilation + camera.filter * (1 - dilation / DILATION).relu()
    own, area = flat.square().sum(-1), torch.linalg.cross(flat[:, 0], flat[:, 1]).square().sum(-1)
    unfiltered, determinant = (area + (added * own.flip(-1)).sum(-1) + added.prod(-1) for added in (dilation, widening))
    variances = own + widening
    xx, yy = (variances[:, 1] / determinant).sqrt(), variances[:, 1].rsqrt()
    xy = -xx * (flat[:, 0] * flat[:, 1]).sum(-1) / variances[:, 1]
    log_opacity = torch.nn.functional.logsigmoid(splats.opacity_logits) + (unfiltered / determinant).log() / 2
    basis = harmonics_basis(torch.nn.functional.normalize(offsets.detach(), dim=-1))[:, : splats.harmonics.shape[1]]
    color = 0.5 + (basis[..., None] * splats.harmonics).sum(1)
    values = torch.column_stack([focal * slope + centre, xx, xy, yy, log_opacity, color])
    reach = (2 * (log_opacity - math.log(FAINTEST))[:, None] * variances).sqrt().detach()
    return _Footprints(values, reach, local[:, 2].detach(), basis)


def _tiles(values: Tensor, seen: _Footprints, camera: Pinhole, window: Crop) -> Iterator[_Tile]:
    order = seen.depth.argsort(stable=True)
    order = order[(seen.depth[order] > camera.near) & seen.reach[order].isfinite().all(-1)]
    centres = values.detach()[order, :2]
    low, high = centres - seen.reach[order], centres + seen.reach[order]
    for top, left in product(range(0, window.height, TILE), range(0, window.width, TILE)):
        x = torch.arange(left, min(left + TILE, window.width)) + window.x + 0.5
        y = torch.arange(top, min(top + TILE, window.height)) + window.y + 0.5
        splats = order[(high[:, 0] > x[0]) & (low[:, 0] < x[-1]) & (high[:, 1] > y[0]) & (low[:, 1] < y[-1])]
        own = values[splats]
        u, v, xx, xy, yy, log_opacity = own[:, :6].unbind(-1)
        across, down = x[:, None] - u, y[:, None, None] - v
        log_alpha = log_opacity - 0.5 * ((xx * across + xy * down).square() + (yy * down).square())
        # The cap and the clip at black pass gradients on, or a splat that is past one could never come back.
        alpha = (log_alpha - (log_alpha.detach() - math.log(MAX_ALPHA)).relu()).exp() * (log_alpha > math.log(FAINTEST))
        color = own[:, 6:] + (-own[:, 6:].detach()).relu()
        light = (1 - alpha).cumprod(-1) / (1 - alpha)
        weight = alpha * light * (light > camera.stop)
        yield _Tile(np.s_[top : top + TILE, left : left + TILE], splats, log_alpha, weight, weight @ color)


def draw(table: Tensor, camera: Pinhole, window: Crop, background: Color) -> Picture:
    seen, shape = _project(as_splats(table), camera), (window.height, window.width)
    color, opacity, depth = table.new_zeros(*shape, 3), table.new_zeros(shape), table.new_zeros(shape)
    for tile in _tiles(seen.values, seen, camera, window):
        color[tile.place], opacity[tile.place] = tile.color, tile.weight.sum(-1)
        depths = torch.cat([seen.depth[tile.splats], table.new_zeros(1)])
        depth[tile.place] = depths[(tile.weight.cumsum(-1) < 0.5).sum(-1)]
    x, y = torch.arange(window.width) + window.x, torch.arange(window.height)[:, None] + window.y
    depth /= camera.directions(x, y).to(depth) @ depth.new_tensor(camera.pose[:, 2])
    return Picture(color + (1 - opacity[..., None]) * color.new_tensor(background), opacity, depth)


def _changed(splats: Splats, change: Tensor) -> Splats:
    move, stretch, turn, fade, tint = change.split([3, 3, 3, 1, 3], 1)
    w, vector, turn = splats.rotations[:, :1], splats.rotations[:, 1:], turn / 2
    turned = [w - (vector * turn).sum(-1, keepdim=True), vector + w * turn + torch.linalg.cross(vector, turn)]
    return Splats(
        splats.means + (axes_of(splats.rotations) * move[:, None]).sum(-1),
        splats.log_scales + stretch,
        torch.nn.functional.normalize(torch.cat(turned, 1), dim=-1),
        splats.opacity_logits + fade[:, 0],
        torch.cat([splats.harmonics[:, :1] + tint[:, None], splats.harmonics[:, 1:]], 1),
    )


@torch.enable_grad()
def _differentiate(splats: Splats, view: View, background: Color) -> tuple[_Footprints, Tensor, Tensor]:
    """The gradients [N, VARIABLES], and each splat's sums [N, 2] of |the gradient by its log alpha| and of weight."""
    change = splats.means.new_zeros(len(splats), VARIABLES, requires_grad=True)
    seen = _project(_changed(splats, change), view.camera)
    values, behind = seen.values.detach().requires_grad_(), change.new_tensor(background)
    grad_values, sums = torch.zeros_like(values), change.new_zeros(len(splats), 2)
    for tile in _tiles(values, seen, view.camera, Crop(0, 0, *view.weight.shape[::-1])):
        rgba, weight = (
            change.new_tensor(part[tile.place].copy()) / 255 for part in (view.rgba, view.weight[..., None])
        )
        error = tile.color + (rgba[..., 3:] - tile.weight.sum(-1, keepdim=True)) * behind - rgba[..., :3]
        # Pictures are clipped, so nothing is too bright for a white pixel.
        error = torch.where(rgba[..., :3] == 1, error.clamp(max=0), error)
        loss = torch.nn.functional.huber_loss(error, torch.zeros_like(error), "none", HUBER_KNEE)
        of_tile, grad_log_alpha = torch.autograd.grad((weight * loss).sum(), (values, tile.log_alpha))
        grad_values += of_tile
        sums[tile.splats] += torch.stack([grad_log_alpha.abs(), tile.weight.detach() * (weight > 0)], -1).sum((0, 1))
    grad_color = grad_values[:, 6:]
    grad_color.copy_(torch.where(values[:, 6:].detach() > 0, grad_color, grad_color.clamp(max=0)))
    (gradient,) = torch.autograd.grad(seen.values, change, grad_values)
    gradient[:, -3:] = grad_color
    return seen, gradient, sums


def fit(table: Tensor, state: Tensor, view: View, background: Color, rates: Rates) -> None:
    splats, before = as_splats(table), ungrouped(state)
    seen, gradient, sums = _differentiate(splats, view, background)
    momentum = before[:, :SQUARE].lerp(gradient, 1 - rates.momentum_decay)
    square = before[:, SQUARE:AGE].lerp(gradient.square(), 1 - rates.square_decay)
    age = 1 - rates.square_decay * (1 - before[:, AGE, None])
    gain, pixel = -age.sqrt() * (square + 1e-20).rsqrt(), rates.pixel * seen.depth[:, None]

    others = table.new_tensor([rates.stretch] * 3 + [rates.turn] * 3 + [rates.fade] + [rates.tint] * 3)
    moves = rates.move_by_pixel * pixel + rates.move_by_size * splats.log_scales.exp()
    after = _changed(splats, gain * momentum * torch.cat([moves, others.expand(len(splats), -1)], 1))
    after.log_scales.clamp_(*LOG_SCALES)
    after.opacity_logits.clamp_(-MAX_LOGIT, MAX_LOGIT)
    after.harmonics[:, 0].clamp_(-MAX_BASE_COLOR, MAX_BASE_COLOR)
    # The higher harmonics borrow the base colour's second moment, and have no first.
    higher = rates.harmonics * seen.basis[:, 1:, None] * (gain * gradient)[:, None, -3:]
    after.harmonics[:, 1:].add_(higher).clamp_(-MAX_HARMONIC, MAX_HARMONIC)

    touched = grouped(sums[:, 1:]) > 0
    rows = torch.cat([momentum, square, age, before[:, AGE + 1 : PIXEL] + sums, pixel], 1)
    table.copy_(torch.where(touched, as_table(after), table))
    state.copy_(torch.where(touched, grouped(rows), state))
