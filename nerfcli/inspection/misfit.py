"""How a trained field differs from the photographs, from a coarse grid of each one's pixels."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use, which is after training
import torch

from nerfcli.data.dataset import Dataset
from nerfcli.data.images import Pixels
from nerfcli.inspection.glances import GAMMA
from nerfcli.pipeline import Pipeline

MIN_PIXELS = 30
GROSS = 0.1  # an error of colour, from 0 to 1, that is plain to see
_REWEIGHTINGS = 3
_TYPICAL_ERROR = 0.05
_FRAMES_AT_ONCE = 128


@dataclass(frozen=True)
class Misfit:
    """All but `stops` hold after the render has been given the photograph's exposure and white balance."""

    error: float  # the mean square
    lost_detail: float  # the share of the render's detail that the photograph does not have in the same place
    patch: float  # the part of `error` that lies in patches of gross error, and not along edges
    stops: float  # by which the photograph is lighter

    @property
    def psnr(self) -> float:
        return -10 * math.log10(max(self.error, 1e-10))


@torch.no_grad()
def measure(pipeline: Pipeline, dataset: Dataset, slots: torch.Tensor, rays: int) -> dict[int, Misfit]:
    """By frame, from about `rays` pixels of each slot. A frame that is almost wholly masked is left out."""
    width, height = dataset.sizes[slots].median(0).values.tolist()
    shrink = min(1, math.sqrt(rays / (width * height)))
    counts = (max(1, round(side * shrink)) for side in (width, height))
    grid = torch.stack(torch.meshgrid(*((torch.arange(count) + 0.5) / count for count in counts), indexing="xy"), -1)
    misfits = {}
    for part in slots[:, None, None].split(_FRAMES_AT_ONCE):
        sizes, frames = dataset.sizes[part], dataset.indices[part]
        places = (grid * sizes).long()
        cast = pipeline.ray_sampler(pipeline.cameras, frames, (places + 0.5) / sizes)
        rendering, backdrop = pipeline.render_rays(cast), pipeline.backdrop(cast.directions, cast.origins)
        renders, behind = (
            colors.float().cpu().view(*places.shape[:3], 3).numpy()
            for colors in (rendering.color + (1 - rendering.opacity[:, None]) * backdrop, backdrop)
        )
        photographs, alpha, used = _arrays(dataset.read(part, *places.unbind(-1)))
        photographs += (1 - alpha[..., None]) * behind
        for place, frame in enumerate(frames.flatten().tolist()):
            if used[place].sum() >= MIN_PIXELS:
                misfits[frame] = _compare(renders[place], photographs[place], alpha[place], used[place])
    return misfits


def _arrays(pixels: Pixels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    color = pixels.color.numpy()
    alpha = np.ones_like(color[..., 0]) if pixels.alpha is None else pixels.alpha.numpy()
    return color, alpha, np.ones(alpha.shape, bool) if pixels.used is None else pixels.used.numpy()


def _compare(render: np.ndarray, photograph: np.ndarray, alpha: np.ndarray, used: np.ndarray) -> Misfit:
    # An exposure does not change the empty background.
    solid = used & (alpha > 0.99)
    gain = _gain(render[solid], photograph[solid])
    render = (render * (1 + (gain - 1) * alpha[..., None])).clip(0, 1)
    error = np.square(render - photograph).mean(2) * used
    detail = np.square(render - scipy.ndimage.uniform_filter(render, (3, 3, 1), mode="nearest")).mean(2) * used
    return Misfit(
        error=float(error[used].mean()),
        lost_detail=float(np.minimum(error, detail).sum() / (detail.sum() + 1e-6)),
        patch=float((error * scipy.ndimage.binary_opening(error > GROSS**2, np.ones((2, 2))))[used].mean()),
        stops=GAMMA * math.log2(max(gain.mean(), 1e-3)),
    )


def _gain(render: np.ndarray, photograph: np.ndarray) -> np.ndarray:
    """[3], by least squares that discount burnt-out pixels, and those that show something else."""
    unburnt = weights = (photograph < 0.98).astype(np.float32)
    for _ in range(_REWEIGHTINGS):
        gain = ((weights * photograph * render).sum(0) + 1e-3) / ((weights * render * render).sum(0) + 1e-3)
        weights = unburnt / (1 + np.square((gain * render - photograph) / _TYPICAL_ERROR))
    return gain
