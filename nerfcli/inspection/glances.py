"""A few numbers about each photograph, and the photographs that are unlike those taken next to them."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from nerfcli.geometry.cameras import nearest_views

LINES = 32  # rows and columns that are read of a picture, whatever its size
NEIGHBOURS = 6
BLURRED = 0.5  # of the neighbours' sharpness
STOPS = 0.8  # of exposure, beyond nearly all the neighbours
_SCATTERS = 7
_BOTH_WAYS = 1.25  # blur along one direction softens slanted edges along the other too
_THUMBNAIL = 6
GAMMA = 2.2
_TONES = (0.25, 0.5, 0.75, 0.9)
_BLACK = 8  # of 255: added to every tone, since the ratio of two blacks says nothing
_PLAIN = 2  # of 255: a picture with less contrast shows neither blur nor exposure


@dataclass(frozen=True)
class Glance:
    sharpness: np.ndarray  # [2], across and down: the contrast over one pixel as a share of that over many
    tones: np.ndarray  # quantiles of the brightness, in stops
    contrast: float
    thumbnail: np.ndarray  # a few grey pixels, which change little from one frame of a video to the next


def lines(length: int) -> np.ndarray:
    return (2 * np.arange(LINES) + 1) * length // (2 * LINES)


def glance(color: np.ndarray, ignored: np.ndarray | None = None) -> Glance:
    """color: uint8 [H, W, 3], or [H, W, 4] multiplied by its alpha. ignored: bool, of any size."""
    height, width = color.shape[:2]
    rows, columns = color[lines(height)], color[:, lines(width)].swapaxes(0, 1)
    across, down = (pixels[..., :3] @ np.full(3, 1 / 3, np.float32) for pixels in (rows, columns))
    used = np.ones((LINES, LINES), bool) if rows.shape[2] == 3 else rows[:, lines(width), 3] > 250
    if ignored is not None:
        used &= ~ignored[np.ix_(*map(lines, ignored.shape))]
    shown = across[:, lines(width)][used]
    tones = np.quantile(shown, _TONES) if len(shown) >= LINES else np.full(len(_TONES), np.nan)
    reach = max(8, max(width, height) // 100)
    thumbnail = np.asarray(Image.fromarray(across).resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX))
    sharpness = np.array([_sharpness(across, reach), _sharpness(down, reach)])
    return Glance(sharpness, _stops(tones), float(across.std()), thumbnail)


def _stops(grey: np.ndarray | float) -> np.ndarray:
    return GAMMA * np.log2(grey + _BLACK)


def _sharpness(grey: np.ndarray, reach: int) -> float:
    """Fourth powers let the strongest edges decide, and not the noise or how much texture there is."""
    if grey.shape[1] < 2 * reach:
        return np.nan
    fine, coarse = (np.square(np.square(grey[:, step:] - grey[:, :-step])).mean() ** 0.25 for step in (1, reach))
    return float(fine / coarse) if coarse > _PLAIN else np.nan


def neighbours_of(poses: Tensor, count: int = NEIGHBOURS) -> np.ndarray:
    """[N, count], or fewer columns, for poses in the capture's coordinates. A stray one does not set the scale."""
    offsets = poses[..., 3:] - poses[..., 3:].median(0).values
    scaled = torch.cat([poses[..., :3], offsets / (offsets.norm(dim=1).median() or 1)], 2)
    return nearest_views(scaled, count + 1)[0][:, 1:].numpy()


def blurred(glances: list[Glance], neighbours: np.ndarray) -> np.ndarray:
    """Whether each picture is far softer than its neighbours, across or down: a shaken camera blurs only one way."""
    sharpness = np.array([each.sharpness for each in glances])
    usual = np.quantile(np.nan_to_num(sharpness)[neighbours], 0.35, axis=1)
    softness = np.log(np.where(usual > 0, usual, np.nan) / sharpness)
    # Where some views hold edges and others none, sharpness varies that much without any blur.
    scatter = np.abs(softness[np.isfinite(softness)])
    limit = max(-np.log(BLURRED), _SCATTERS * np.median(scatter) if len(scatter) else 0)
    return (softness > limit).any(1) & (np.nan_to_num(softness).sum(1) > _BOTH_WAYS * limit)


def badly_exposed(glances: list[Glance], neighbours: np.ndarray) -> np.ndarray:
    """Whether each picture is far lighter or darker than all its neighbours but one, in dark and light tones alike.

    A picture that shows something else than they do, such as a window, differs in only some of its tones.
    """
    tones = np.array([each.tones for each in glances])
    own, others = tones[:, None], tones[neighbours]
    burnt_out = (own > _stops(250)) & (others < _stops(235))
    lighter = np.sort(np.where(burnt_out, np.inf, own - others), 2)
    shift = np.maximum(np.sort(lighter[:, :, 1], 1)[:, 1], np.sort(-lighter[:, :, -2], 1)[:, 1])
    contrast = np.array([each.contrast for each in glances])
    return (shift > STOPS) & (np.median(contrast[neighbours], 1) > _PLAIN)
