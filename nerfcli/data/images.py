"""A frame's photograph with its masks and depth, at any size."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from nerfcli.config import DataConfig
from nerfcli.data.capture import Capture, FrameFiles
from nerfcli.data.image_files import (
    UNDOING,
    read_alpha,
    read_color,
    read_confidence,
    read_depth,
    read_grey,
    read_header,
    read_mask,
    turned,
)
from nerfcli.errors import UserError
from nerfcli.geometry.rays import Crop

ASPECT_TOLERANCE = 0.02


@dataclass
class Pixels:
    """Pixels of any leading shape. A part that the capture lacks is None."""

    color: Tensor  # float [..., 3] from 0 to 1, multiplied by alpha
    alpha: Tensor | None = None  # float [...]; 0 is empty space
    used: Tensor | None = None  # bool [...]; False is left out of training and scoring
    depth: Tensor | None = None  # float [...] along the camera's axis, in the capture's units; 0 is unknown


@dataclass
class Layers:
    """A whole frame, in as few bytes as it takes."""

    color: np.ndarray  # uint8 [H, W, 3], or [H, W, 4] multiplied by its alpha
    ignored: np.ndarray | None  # bool [H, W]
    depth: np.ndarray | None  # float32 [H, W]


def optional_layers(capture: Capture, index: int, config: DataConfig) -> tuple[bool, bool, bool]:
    """Whether a frame has alpha, ignored pixels and depth, told without decoding it."""
    files = capture.files[index]
    alpha = bool(files.alpha or capture.transparent_colors or read_header(files.image).has_alpha)
    has_dead_edge = capture.cameras.size(index) in capture.borders or index in capture.folded
    return (
        bool(files.empty_mask or (alpha and config.alpha == "empty")),
        bool(files.ignore_mask or files.dynamic_mask or has_dead_edge or (alpha and config.alpha == "ignore")),
        bool(files.depth),
    )


def _same_aspect(shape: tuple[int, ...], size: tuple[int, int]) -> bool:
    """A small copy's sides were rounded, so each may be a pixel out."""
    height, width = shape[:2]
    return abs(width * size[1] - height * size[0]) <= max(ASPECT_TOLERANCE * width * size[1], *size)


def _aligned(values: np.ndarray, path: Path, files: FrameFiles, size: tuple[int, int]) -> np.ndarray:
    """A mask or depth image the same way up as its photograph, whose size is `size`.

    Some tools make them from the pixels as stored, and others from the picture as its EXIF tag turns it.
    """
    if _same_aspect(values.shape, size):
        return values
    orientation = read_header(files.image).orientation
    upright = turned(values, orientation if files.apply_exif else UNDOING.get(orientation, orientation))
    if not _same_aspect(upright.shape, size):
        raise UserError(
            f"{path} is {values.shape[1]}x{values.shape[0]}, which is another shape than its photograph's "
            f"{size[0]}x{size[1]}. Make it again from {files.image}."
        )
    return upright


def _color(files: FrameFiles, size: tuple[int, int], shrink: int) -> Image.Image:
    color = read_color(files.image, files.apply_exif, shrink)
    if color.size not in (size, (size[0] / shrink, size[1] / shrink)):
        raise UserError(
            f"{files.image} is {color.width}x{color.height}, but its camera is {size[0]}x{size[1]}. "
            "If the file has just changed, start again."
        )
    return color


def _make_empty(color: Image.Image, empty: np.ndarray) -> None:
    alpha = np.asarray(color.getchannel("A")) if color.mode == "RGBA" else np.uint8(255)
    color.putalpha(Image.fromarray(alpha * ~empty))


def frame_depth(capture: Capture, index: int) -> np.ndarray | None:
    """float32 [H, W] at its own size, over the photograph's field of view, in the capture's units. 0 is unknown."""
    files, size = capture.files[index], capture.cameras.size(index)
    if files.depth is None:
        return None
    depth = read_depth(files.depth, size[0] / size[1]) * np.float32(capture.depth_scale)
    height, width = depth.shape
    if files.confidence:
        depth *= nearest(read_confidence(files.confidence, width / height), (width, height), Crop(0, 0, width, height))
    depth[depth > capture.max_depth] = 0
    if files.depth_window is None:
        return _aligned(depth, files.depth, files, size)
    across, down, left, top = files.depth_window
    columns, rows = (
        np.floor(scale * (np.arange(side) + 0.5) + shift * side).clip(-1, side).astype(int) + 1
        for side, scale, shift in ((width, across, left), (height, down, top))
    )
    return np.pad(depth, 1)[rows[:, None], columns]


def _read_frame(
    capture: Capture, index: int, config: DataConfig, shrink: int = 1
) -> tuple[Image.Image, np.ndarray | None, np.ndarray | None]:
    """The colour and the ignored pixels at the size on disk, and the depth at its own size.

    A colour without alpha may come `shrink` times smaller.
    """
    files, size = capture.files[index], capture.cameras.size(index)

    def fitted(read: Callable[[Path], np.ndarray], path: Path) -> np.ndarray:
        values = _aligned(read(path), path, files, size)
        return values if values.shape[:2] == size[::-1] else nearest(values, size, Crop(0, 0, *size))

    gains_alpha = files.alpha or files.empty_mask or capture.transparent_colors
    color, ignored = _color(files, size, 1 if gains_alpha else shrink), []
    if files.alpha:
        color.putalpha(Image.fromarray(fitted(read_alpha, files.alpha)))
    for grey in capture.transparent_colors:
        _make_empty(color, (np.asarray(color)[..., :3] == grey).all(-1))
    if config.alpha == "ignore" and color.mode == "RGBA":
        color, ignored = color.convert("RGB"), [np.asarray(color.getchannel("A")) < 128]
    if files.empty_mask:
        _make_empty(color, ~fitted(read_mask, files.empty_mask))
    if files.ignore_mask:
        ignored.append(~fitted(read_mask, files.ignore_mask))
    if files.dynamic_mask:
        ignored.append(fitted(read_grey, files.dynamic_mask) > 0)
    if size in capture.borders:
        ignored.append(capture.borders[size])
        if color.mode == "RGBA":  # a transparent border shows no empty space
            color.putalpha(Image.fromarray(np.asarray(color.getchannel("A")) | ignored[-1] * np.uint8(255)))
    if index in capture.folded:
        ignored.append(capture.without_rays(index, size))
    return color, np.logical_or.reduce(ignored) if ignored else None, frame_depth(capture, index)


def _resized_sides(
    ignored: np.ndarray | None, depth: np.ndarray | None, size: tuple[int, int], crop: Crop
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A pixel that covers any of an ignored one is ignored too, or an intruder would leave its outline.

    Depth is not averaged, which would put surfaces in the air between an edge and what is behind it.
    """
    return (
        None if ignored is None else area_average(ignored, size, crop) > 0,
        None if depth is None else nearest(depth, size, crop),
    )


def read_photograph(
    capture: Capture, index: int, size: tuple[int, int], config: DataConfig, crop: Crop | None = None
) -> Pixels:
    """A frame area-averaged to `size` (width, height), or a crop of that, without rounding to bytes."""
    (image, ignored, depth), crop = _read_frame(capture, index, config), crop or Crop(0, 0, *size)
    color, alpha = np.asarray(image), None
    if image.mode == "RGBA":
        # Averaging what is missing keeps opaque parts at exactly 1.
        alpha = 1 - area_average(255 - color[..., 3], size, crop) / 255
        color = color[..., :3] * (color[..., 3:] / np.float32(255))
    ignored, depth = _resized_sides(ignored, depth, size, crop)
    rest = alpha, None if ignored is None else ~ignored, depth
    return Pixels(
        torch.from_numpy(area_average(color, size, crop) / 255),
        *(None if part is None else torch.from_numpy(part) for part in rest),
    )


def read_compact(capture: Capture, index: int, size: tuple[int, int], config: DataConfig) -> Layers:
    """What `read_photograph` gives, to within a byte for sRGB, and several times sooner."""
    (width, height), whole = capture.cameras.size(index), Crop(0, 0, *size)
    shrink = width // size[0] if width % size[0] == 0 and width * size[1] == height * size[0] else 1
    image, ignored, depth = _read_frame(capture, index, config, shrink)
    if image.mode == "RGBA":
        image = image.convert("RGBa")
    if image.size == size:
        color = np.asarray(image)
    elif image.width % size[0] == 0 and image.height % size[1] == 0:
        color = np.asarray(image.reduce((image.width // size[0], image.height // size[1])))
    else:
        color = np.rint(area_average(np.asarray(image), size, whole)).astype(np.uint8)
    return Layers(color, *_resized_sides(ignored, depth, size, whole))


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
