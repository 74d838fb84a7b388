"""Resizing arrays [H, W, ...] to a size (width, height), or to just a crop of that size."""

import numpy as np

from nerfcli.geometry.rays import Crop


def _averaged_rows(values: np.ndarray, count: int, first: int, kept: int) -> np.ndarray:
    """Rows `first` to `first + kept` of `count`. Each is the mean over exactly the span that it covers."""
    source = len(values)
    if count == source:
        return values[first : first + kept]
    # Edges are whole numbers in units of 1 / count of a source row, so no rounding leaks a neighbour in.
    low = np.arange(first, first + kept) * source
    rows = low // count
    total = np.zeros((kept, *values.shape[1:]), np.float32)
    while (overlap := np.minimum((rows + 1) * count, low + source) - np.maximum(rows * count, low)).max() > 0:
        weight = (overlap.clip(0) / source).astype(np.float32)
        total += values.take(rows, 0, mode="clip") * weight.reshape(-1, *[1] * (values.ndim - 1))
        rows = rows + 1
    return total


def area_average(values: np.ndarray, size: tuple[int, int], crop: Crop) -> np.ndarray:
    """float32. Pillow's box filter would not do: it gives each source pixel wholly to one neighbour."""
    rows = _averaged_rows(values, size[1], crop.y, crop.height)
    if size[0] == values.shape[1]:
        return rows[:, crop.x : crop.x + crop.width].astype(np.float32, order="C")
    columns = _averaged_rows(np.ascontiguousarray(rows.swapaxes(0, 1)), size[0], crop.x, crop.width)
    return np.ascontiguousarray(columns.swapaxes(0, 1), np.float32)


def nearest(values: np.ndarray, size: tuple[int, int], crop: Crop) -> np.ndarray:
    """The value under each pixel's centre."""
    rows = (2 * np.arange(crop.y, crop.y + crop.height) + 1) * values.shape[0] // (2 * size[1])
    columns = (2 * np.arange(crop.x, crop.x + crop.width) + 1) * values.shape[1] // (2 * size[0])
    return values.take(rows, 0).take(columns, 1)
