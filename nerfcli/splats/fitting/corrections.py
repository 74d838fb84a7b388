"""Taking out of a photograph what training found to be its own: its exposure, and its backdrop's shading."""

from dataclasses import replace

import numpy as np
import torch

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.evaluation.colors import to_bytes
from nerfcli.pipeline import Pipeline
from nerfcli.splats.pipeline import plain_background

BURNT, BURNT_WEIGHT = 253, 32
BACKDROP_SAMPLES, GLANCE = 128, 100  # along a side: of a backdrop's colours, and of the pictures that it is found in
SURELY_OBJECT = 25  # steps of a byte from the backdrop


def unexposed(pipeline: Pipeline, frame: int, rgba: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A burnt-out value stays white, but where another frame may know better, it counts for little."""
    levels = to_bytes(pipeline.unexposed(torch.linspace(0, 1, 256)[:, None].expand(-1, 3), frame)).numpy()
    for channel, table in enumerate(levels.T):
        if table[BURNT] < BURNT - 5:
            weight = np.where(rgba[..., channel] >= BURNT, np.minimum(weight, BURNT_WEIGHT), weight)
        table[BURNT:] = np.maximum(table[BURNT:], np.arange(BURNT, 256))
        rgba[..., channel] = table[rgba[..., channel]]
    return rgba, weight


def backdrops(pipeline: Pipeline, capture: Capture, places: list[int]) -> dict[int, torch.Tensor]:
    """The colours [3, BACKDROP_SAMPLES, BACKDROP_SAMPLES] behind the object, by a frame's place in the capture."""
    if not pipeline.config.data.backdrop or pipeline.frame.contracted:
        return {}
    downscale = max(1, int(capture.cameras.sizes.max()) // GLANCE)
    small = Dataset(capture, places, replace(pipeline.config.data, memory_gb=None), downscale)
    if not small.backdrop:
        return {}
    ticks, slots = (torch.arange(BACKDROP_SAMPLES) + 0.5) / BACKDROP_SAMPLES, torch.arange(len(small.indices))
    uv = torch.cartesian_prod(ticks, ticks).flip(1).expand(len(slots), -1, -1)
    colors = small.backdrop.color(slots[:, None], uv)
    if pipeline.shadow:
        cameras = pipeline.frame.cameras_to_field(capture.cameras).to(pipeline.cameras.poses)
        colors *= pipeline.shadow(*cameras.rays(small.indices[:, None].to(pipeline.device), uv)).cpu()
    return dict(zip(small.indices.tolist(), colors.mT.unflatten(2, (len(ticks), -1)), strict=True))


def on_plain_backdrop(pipeline: Pipeline, rgba: np.ndarray, backdrop: torch.Tensor) -> np.ndarray:
    """Splats would otherwise spread into a haze, to draw the shading behind the object."""
    own = 255 * torch.nn.functional.interpolate(backdrop[None], rgba.shape[:2], mode="bilinear")[0].permute(1, 2, 0)
    color = torch.from_numpy(rgba[..., :3]).float()
    empty = (2 - 2 * (color - own).abs().amax(-1, keepdim=True) / SURELY_OBJECT).clamp(0, 1)
    rgba[..., :3] = to_bytes((color + empty * (255 * torch.tensor(plain_background(pipeline)) - own)) / 255).numpy()
    return rgba
