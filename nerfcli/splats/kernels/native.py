"""The C++ kernels, csrc/cpu/splats*."""

import numpy as np
import torch
from torch import Tensor

from nerfcli.geometry.rays import Crop
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.rendering.image import Picture
from nerfcli.splats.kernels.structures import GROUP, HUBER_KNEE, Color, Pinhole, Rates, View

# Pairs of a splat and a tile that it may touch, of about 24 bytes each. Fitted splats have two or three each.
MIN_PAIRS, PAIRS_FOR_A_SPLAT = 1 << 22, 8


def draw(table: Tensor, camera: Pinhole, window: Crop, background: Color) -> Picture:
    """In halves, and halves of those, if the lists of splats that the tiles see would take too much memory."""
    module, shape = kernels(), (window.height, window.width)
    # Unlike torch, numpy asks the system for huge pages, which are many times quicker to touch for the first time.
    planes = [np.empty(size, np.float32) for size in ((*shape, 3), shape, shape)]
    arguments = table.numpy(), camera.packed(), np.array(background, np.float32), window.x, window.y, *planes
    if module.draw_splats(threads(module), *arguments, max(MIN_PAIRS, PAIRS_FOR_A_SPLAT * GROUP * len(table))):
        return Picture(*map(torch.from_numpy, planes))
    x, y, width, height = window
    if width > height:
        axis, halves = 1, (Crop(x, y, width // 2, height), Crop(x + width // 2, y, width - width // 2, height))
    else:
        axis, halves = 0, (Crop(x, y, width, height // 2), Crop(x, y + height // 2, width, height - height // 2))
    first, second = (draw(table, camera, half, background) for half in halves)
    names = "color", "opacity", "depth"
    return Picture(*(torch.cat([getattr(first, name), getattr(second, name)], axis) for name in names))


def fit(table: Tensor, state: Tensor, view: View, background: Color, rates: Rates) -> None:
    module = kernels()
    module.fit_splats(
        threads(module),
        table.numpy(),
        state.numpy(),
        view.camera.packed(),
        np.array(background, np.float32),
        view.rgba.view(np.int32)[..., 0],
        view.weight,
        HUBER_KNEE,
        np.array(rates, np.float32),
    )
