"""Bars, frames and black corners that are the same in every picture, and so are not scene.

A backdrop, a burnt-out sky and the night are plain at a picture's edge too. What tells a border from them is that it
ends at the same place in every frame, and has a shape that a screen or a lens makes. In doubt, the pixels are kept.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array
from PIL import Image

from nerfcli.data.capture import Capture, FrameFiles
from nerfcli.data.image_files import read_color
from nerfcli.data.images import nearest
from nerfcli.errors import UserError, log
from nerfcli.geometry.lenses import Lens
from nerfcli.geometry.rays import Crop

MIN_FRAMES, FRAMES, SIZES = 3, 8, 4  # frames of one size that are compared, and the commonest sizes that are looked at
SIDE = 1500  # pixels: pictures of twice this or more are looked at reduced
STEP, BLACK = 24, 40  # of 255: more than JPEG's ringing, and more than the flare round a lens's circle
THIN = 0.02  # of a side


def with_borders(capture: Capture) -> Capture:
    """From a few training frames. Where there is no border, the first one or two show that."""
    sizes, alike = capture.cameras.sizes.tolist(), defaultdict(list)
    for index in capture.indices("train"):
        alike[tuple(sizes[index])].append(index)
    borders = {}
    for size, frames in sorted(alike.items(), key=lambda item: -len(item[1]))[:SIZES]:
        with suppress(UserError):  # a picture that cannot be read is reported when it is needed
            if len(frames) >= MIN_FRAMES and (border := _find(capture, frames, size)) is not None:
                borders[size] = nearest(border, size, Crop(0, 0, *size))
                log.info(
                    f"A border that is the same in every frame is left out: {border.mean():.1%} of the pictures of "
                    f"{size[0]}x{size[1]}. To keep it: --data.ignore-masks none"
                )
    return replace(capture, borders=borders)


def _find(capture: Capture, frames: list[int], size: tuple[int, int]) -> Array | None:
    count, is_fisheye = min(FRAMES, len(frames)), int(capture.cameras.lens[frames[0]]) == Lens.FISHEYE
    greys, evidence = [], 0
    for place in range(count):
        greys.append(_grey(capture.files[frames[(2 * place + 1) * len(frames) // (2 * count)]], size))
        if (evidence := evidence + _evidence(greys[-1], is_fisheye)) <= -2:
            return None
    pictures = np.stack(greys)
    border = _rim(pictures, is_fisheye)
    for turns, width in enumerate(np.max([_bars(pictures, level) for level in _corner_levels(greys[0])], 0)):
        np.rot90(border, -turns)[:width] = True
    return border if border.any() else None


def _grey(files: FrameFiles, size: tuple[int, int]) -> Array:
    """What is transparent counts as black."""
    shrink = max(1, max(size) // SIDE)
    color = read_color(files.image, files.apply_exif, shrink)
    grey = color.convert("L") if color.mode == "RGB" else color.convert("LA").convert("La").getchannel(0)
    return np.asarray(grey.resize([-(-side // shrink) for side in size], Image.Resampling.BOX))


def _corner_levels(grey: Array) -> set[int]:
    return set(grey[[0, 0, -1, -1], [0, -1, 0, -1]].tolist())


def _differs(values: Array, other: Array | int) -> Array:
    return np.abs(values.astype(np.int16) - other) > STEP


def _evidence(grey: Array, is_fisheye: bool) -> int:
    """1 if a frame seems to have a border, -1 if its edge is only plain, as a bar is beside a shadow, and else -2."""
    sides = [side for level in _corner_levels(grey) for side in _plain_sides(grey[None], level)]
    if any(width and _ends_here(_differs(lines[:, -1], lines[:, 0]), 1 / 2) for width, lines in sides):
        return 1
    # A rim takes in the corners, or the middles of two sides. An object on black does not reach a lens's circle.
    black, small = grey[np.ix_(*([0, side // 2, -1] for side in grey.shape))] < BLACK, grey[::4, ::4]
    ring = _disc(small, is_fisheye) & ~_disc(small, is_fisheye, 0.8)
    is_rimmed = any(part.all() for part in (black[::2, ::2], black[1, ::2], black[::2, 1]))
    if is_rimmed and _ends_here(small[None, ring] > STEP):
        return 1
    return -1 if any(width for width, _ in sides) else -2


def _plain_sides(pictures: Array, level: int) -> list[tuple[int, Array]]:
    """How many lines are that grey at the top, the left, the foot and the right, and the last one with the next few.

    A part of a line may hold a caption.
    """
    side, views = max(pictures.shape[1:]), [np.rot90(pictures, -turns, (1, 2)) for turns in range(4)]
    rows, columns = (_differs(view[..., :: 1 + side // 256], level).mean(2).max(0) < 0.25 for view in views[:2])
    widths = [int(plain.argmin()) for plain in (rows, columns, rows[::-1], columns[::-1])]
    between = [view[..., widths[turns - 3] : view.shape[2] - widths[turns - 1]] for turns, view in enumerate(views)]
    return [(width, view[:, width - 1 :][:, : 4 + side // 1000]) for width, view in zip(widths, between, strict=True)]


def _ends_here(is_picture: Array, share: float = 1 / 3) -> bool:
    """Whether the pixels [frames, length] beside a border are picture in most frames. A skyline moves about."""
    return bool(is_picture.size and (is_picture.mean(1) > share).mean() >= 0.75)


def _is_filled(beside: Array, border: Array) -> bool:
    """A picture fills its border. Between a closely framed object and the edge, the backdrop shows."""
    return bool((np.abs(beside - np.median(border)) <= STEP / 6).mean() < 0.15)


def _moves(beside: Array) -> bool:
    """Behind a turntable, nothing does."""
    return bool((np.ptp(beside, axis=0) > STEP).mean() > 0.5)


def _margin(contrast: Array, side: int) -> int:
    """How many lines blend with a border, or ring with it in a JPEG. contrast: [frames, lines] away from it."""
    return int((contrast >= 0.8 * contrast[:, -1:]).all(0).argmax()) + round(side / 500)


def _bars(pictures: Array, level: int) -> list[int]:
    """The widths of the bars of that grey, in the order of `_plain_sides`."""
    plain, near = zip(*_plain_sides(pictures, level), strict=True)
    lengths = 2 * pictures.shape[1:]
    thin = [width <= max(min(4, length / 16), THIN * length) for width, length in zip(plain, lengths, strict=True)]
    wide = [[plain[turns] for turns in pair if not thin[turns]] for pair in ((0, 2), (1, 3))]
    narrower, wider = sorted(min(pair, default=0) for pair in wide)
    if narrower and (wider > 2 * narrower or narrower > max(lengths) / 8):  # not a frame, but a can on a backdrop
        return [0] * 4
    steps = [_differs(lines[:, -1], lines[:, 0]) for lines in near]
    straight = [
        width and _ends_here(step) and _is_filled(lines[:, -1], lines[:, 0]) and (is_thin or step.any(0).mean() > 0.9)
        for width, is_thin, step, lines in zip(plain, thin, steps, near, strict=True)
    ]
    for turns in range(4):  # beside deep shadow or a white sky, a bar is known by its twin
        straight[turns] = straight[turns] or (straight[turns - 2] and 0.9 < plain[turns] / plain[turns - 2] < 1.1)
    widths = [0] * 4
    for turns in np.flatnonzero(straight).tolist():
        # Two of three signs make a bar. One that is wide and alone may be the sky, or a floor with an object on it.
        framed, bar = bool(thin[turns] or straight[turns - 2]), np.rot90(pictures, -turns, (1, 2))[:, : plain[turns]]
        signs = framed + (min(level, 255 - level) < BLACK) + _moves(near[turns][:, -1])
        if signs >= 2 and (framed or (turns and _differs(bar, level).mean() < 0.01)):
            widths[turns] = plain[turns] + _margin(np.abs(near[turns][:, 1:] - float(level)).mean(2), max(lengths))
    return widths


def _disc(grey: Array, is_fisheye: bool, scale: float = 1) -> Array:
    """What any lens's circle covers. Only a fisheye's fits inside the picture, as a ball on a black backdrop does."""
    height, width = grey.shape
    radius = scale * min(height, width) / 2 * (0.5 if is_fisheye else 0.95)
    return np.hypot(*np.ogrid[(1 - height) / 2 : height / 2, (1 - width) / 2 : width / 2]) < radius


def _rim(pictures: Array, is_fisheye: bool) -> Array:
    """The black round a lens's circle, or round a picture that was undistorted. Both lie on opposite sides."""
    from scipy import ndimage

    brightest = pictures.max(0)
    black = min(BLACK, int(brightest.min()) + STEP)
    parts, _ = ndimage.label(brightest < black)
    at_edge = np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]])
    rim = np.isin(parts, at_edge[at_edge > 0])
    if (rim & rim[::-1, ::-1]).sum() <= rim.sum() / 4 or (rim.mean() > 0.25 and rim[_disc(rim, is_fisheye)].any()):
        return np.zeros_like(rim)
    distance, reach = ndimage.distance_transform_cdt(~rim), 1 + round(THIN * max(rim.shape))
    band = (distance > 0) & (distance <= reach)
    values, steps = pictures[:, band], distance[band]
    rings = [values[:, steps == step] for step in range(1, reach + 1)]
    if not (_ends_here(rings[-1] > 1.5 * black) and _is_filled(rings[-1], pictures[0, rim]) and _moves(rings[-1])):
        return np.zeros_like(rim)
    return distance <= _margin(np.stack([ring.mean(1) for ring in rings], 1), max(rim.shape))
