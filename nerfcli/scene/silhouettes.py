"""The mattes of a capture, reduced to each place's distance from anything that may be the object."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from nerfcli.data.dataset import Dataset
from nerfcli.scene.layout import evenly

BLOCKS = 160  # along a picture's longer side, at most
HAZE = 32  # the most alpha that can count as a matte's noise


@dataclass(frozen=True)
class Silhouettes:
    indices: Tensor  # [V], the cameras
    extents: Tensor  # [V, 2], each picture's width and height in blocks
    gaps: Tensor  # [V, side, side], in blocks, with the picture's corner at row 1, column 1
    cut: Tensor  # [V], the share of the picture's edge that the silhouette covers
    middles: Tensor  # [V, 2], the uv of its centroid
    floor: tuple[Tensor, Tensor] | None  # a point and the normal, in the capture, of a plane that nothing is under


def _block_max(values: np.ndarray, block: int) -> np.ndarray:
    """The largest value in each square block, so that a wire thinner than a pixel still shows."""
    for _ in range(2):
        rows = values[::block].copy()
        for start in range(1, block):
            part = values[start::block]
            np.maximum(rows[: len(part)], part, out=rows[: len(part)])
        values = rows.T
    return values


def _alpha_matte(image: np.ndarray, block: int) -> np.ndarray:
    if image.shape[-1] == 3:
        return np.ones_like(image[::block, ::block, 0], bool)
    # Alpha is a pixel's highest byte, and whole pixels are many times faster to compare than every fourth byte.
    alpha = _block_max(np.ascontiguousarray(image).view("<u4")[..., 0], block) >> 24
    haze = alpha[alpha <= HAZE]
    return alpha > (min(2 * haze.mean(), HAZE) if haze.size else 0)


def _matte(dataset: Dataset, slot: int, block: int) -> np.ndarray:
    """The blocks of an image that are not plainly empty."""
    image = dataset.image(slot).numpy()
    filled = dataset.backdrop.matte(slot, block) if dataset.backdrop else _alpha_matte(image, block)
    if dataset.has_ignored:
        height, width = image.shape[:2]
        used = dataset.read(torch.tensor([[slot]]), torch.arange(width)[None], torch.arange(height)[:, None]).used
        filled |= used is not None and _block_max(~used.numpy(), block)
    return filled


def _chamfer(filled: np.ndarray) -> np.ndarray:
    """For maps [rows, columns, V], the distance to the nearest true place, up to 8% short and never too long."""
    gaps = np.where(filled, np.float32(0), np.float32(sum(filled.shape[:2])))
    for lines in (gaps, gaps[::-1], gaps.swapaxes(0, 1), gaps.swapaxes(0, 1)[::-1]):
        for before, line in pairwise(lines):
            slanted = before + math.sqrt(2)
            np.minimum(line, before + 1, out=line)
            np.minimum(line[1:], slanted[:-1], out=line[1:])
            np.minimum(line[:-1], slanted[1:], out=line[:-1])
    return gaps / 1.083


def read_silhouettes(dataset: Dataset, most: int) -> Silhouettes:
    """Those of at most `most` of the images in memory."""
    slots = dataset.indices.argsort()[evenly(len(dataset.indices), most)]
    blocks = -(-dataset.sizes[slots].amax(1) // BLOCKS)
    mattes = [_matte(dataset, int(slot), int(block)) for slot, block in zip(slots, blocks, strict=True)]
    cut = [float(np.concatenate([*matte[[0, -1]], *matte.T[[0, -1]]]).mean()) for matte in mattes]
    side = max(max(matte.shape) for matte in mattes) + 2
    filled, middles = np.empty((side, side, len(mattes)), bool), []
    for view, matte in enumerate(mattes):
        filled[..., view] = cut[view] > 0  # a silhouette that touches an edge may go anywhere beyond it
        filled[1 : 1 + matte.shape[0], 1 : 1 + matte.shape[1], view] = matte
        profiles = [matte.sum(axis) + 1e-9 for axis in (0, 1)]
        middles.append([np.average(np.arange(len(sums)) + 0.5, weights=sums) / len(sums) for sums in profiles])
    gaps = torch.from_numpy(_chamfer(filled)).permute(2, 0, 1).contiguous()
    extents = dataset.sizes[slots] / blocks[:, None]
    floor = dataset.backdrop.floor if dataset.backdrop else None
    return Silhouettes(dataset.indices[slots], extents, gaps, torch.tensor(cut), torch.tensor(middles), floor)
