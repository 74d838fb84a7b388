"""Rendering views and comparing them with their photographs, by PSNR and SSIM as the NeRF benchmarks define them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from nerfcli.config import DataConfig, TrainConfig
from nerfcli.data.capture import Capture
from nerfcli.data.images import read_photograph
from nerfcli.evaluation.colors import to_bytes
from nerfcli.evaluation.depth import skin_depth
from nerfcli.evaluation.lpips import Lpips
from nerfcli.evaluation.selection import View
from nerfcli.geometry.rays import Crop, Size
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.image import Picture

Draw = Callable[[int, Size, Crop | None], Picture]
"""Makes the picture of one of the pipeline's cameras, over its background, as `Pipeline.render` does."""
Within = Callable[[View], Tensor]
"""Says which of a view's pixels are scored, as bool [H, W]."""
PERFECT_PSNR = 100.0  # equal pictures would score infinity, which neither a mean nor JSON can hold
SSIM_WINDOW = 11
_SSIM_SIGMA = 1.5
_C1, _C2 = 0.01**2, 0.03**2
_BAND_ROWS = 64  # a band's moments stay in the cache, and memory does not follow the picture's height


@dataclass(frozen=True)
class Score:
    name: str
    width: int
    height: int
    psnr: float | None
    ssim: float | None
    lpips: float | None
    seconds: float
    used_fraction: float
    background: float | None  # the grey level behind a transparent photograph


@dataclass(frozen=True)
class Comparison:
    score: Score
    photograph: Tensor  # uint8 [H, W, 3]
    render: Tensor  # uint8 [H, W, 3]
    depth: Tensor  # [H, W]
    used: Tensor | None  # bool [H, W]


def warm_up(pipeline: Pipeline, view: View, draw: Draw | None = None) -> None:
    """Render one pixel, so that loading or compiling the kernels is not timed as part of the first frame."""
    (draw or pipeline.render)(view.camera, view.size, Crop(0, 0, 1, 1))


def compare(
    pipeline: Pipeline,
    capture: Capture,
    view: View,
    exact_depth: bool = False,
    *,
    data: DataConfig | None = None,
    lpips: Lpips | None = None,
    draw: Draw | None = None,
    within: Within | None = None,
) -> Comparison:
    pixels = read_photograph(capture, view.photograph, view.size, data or pipeline.config.data, view.crop)
    start = time.perf_counter()
    picture = (draw or pipeline.render)(view.camera, view.size, view.crop)
    color = picture.color.cpu()  # waits for the device
    seconds = time.perf_counter() - start

    target, background = pixels.color, None
    # Many photographs have an alpha channel that hides nothing.
    is_cut_out = not pipeline.frame.contracted and pipeline.sky is None
    if pixels.alpha is not None and (is_cut_out or bool((pixels.alpha < 1).any())):
        background = 1.0
        target = target + (1 - pixels.alpha[..., None])
        color = color + (1 - picture.opacity.cpu()[..., None]) * (1 - pipeline.background)
    photograph, render, used = to_bytes(target), to_bytes(color), pixels.used
    if within:
        used = within(view) if used is None else used & within(view)
    height, width = render.shape[:2]
    scores = (
        psnr(render, photograph, used),
        ssim(render, photograph, used),
        lpips(render, photograph, used) if lpips else None,
    )
    used_fraction = 1.0 if used is None else int(used.sum()) / used.numel()
    score = Score(view.name, width, height, *scores, seconds, used_fraction, background)
    depth = skin_depth(pipeline, view, picture.depth) if exact_depth and not draw else picture.depth
    return Comparison(score, photograph, render, depth.cpu(), used)


def summarize(
    scores: list[Score], views: list[View], split: str, train: TrainConfig, lpips: bool = False, moved: bool = False
) -> dict[str, Any]:
    """The means, and all that a reader needs in order to set them beside other figures."""
    sizes = sorted({view.size for view in views})
    psnr_of_worst, worst = min(((s.psnr, s.name) for s in scores if s.psnr is not None), default=(None, None))
    return {
        "psnr": _mean([score.psnr for score in scores]),
        "ssim": _mean([score.ssim for score in scores]),
        **({"lpips": _mean([score.lpips for score in scores])} if lpips else {}),
        "worst": worst and {"name": worst, "psnr": psnr_of_worst},
        "views": len(scores),
        "split": split,
        "seconds_per_frame": fmean(score.seconds for score in scores),
        "protocol": {
            "split": split,
            "background": "white" if any(score.background for score in scores) else "none",
            "size": list(sizes[0]) if len(sizes) == 1 else None,
            "crop": views[0].crop and list(views[0].crop),
            "psnr": "8-bit sRGB, for each image, then averaged; ignored pixels are left out",
            "ssim": f"{SSIM_WINDOW}x{SSIM_WINDOW} Gaussian window of sigma 1.5, for each channel, whole windows only",
            **({"lpips": "version 0.1 with VGG-16, on inputs from -1 to 1"} if lpips else {}),
            "cameras": camera_treatment(split, train, moved),
        },
    }


def camera_treatment(split: str, train: TrainConfig, moved: bool = False) -> str:
    poses = "the capture's poses"
    if train.refine_poses and (moved or split == "train"):
        poses = "their refined poses" if split == "train" else "poses that follow the training cameras beside them"
    exposure = " and a neutral exposure" if train.appearance else ""
    fitted = "" if split == "train" else "; nothing is fitted to their photographs"
    return f"The {split} cameras have {poses}{exposure}{fitted}."


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def psnr(render: Tensor, photograph: Tensor, used: Tensor | None = None) -> float | None:
    """render, photograph: uint8 [H, W, 3]. used: bool [H, W]. None if no pixel is used."""
    squared = (render.int() - photograph.int()).square_()
    if used is not None:
        squared = squared[used]
    if not squared.numel():
        return None
    error = int(squared.sum()) / squared.numel() / 255**2
    return min(-10 * math.log10(error), PERFECT_PSNR) if error else PERFECT_PSNR


def ssim(render: Tensor, photograph: Tensor, used: Tensor | None = None) -> float | None:
    """Structural similarity (Wang et al. 2004), over the windows that hold only used pixels. None if there are none."""
    height, width = render.shape[:2]
    if min(height, width) < SSIM_WINDOW:
        return None
    total, count = 0.0, 0
    for top in range(0, height - SSIM_WINDOW + 1, _BAND_ROWS):
        band = slice(top, top + _BAND_ROWS + SSIM_WINDOW - 1)
        similarity = _similarity(render[band], photograph[band])
        if used is not None:
            similarity = similarity[_blur((~used[band]).float()) == 0]
        total += float(similarity.sum(dtype=torch.float64))
        count += similarity.numel()
    return total / count if count else None


def _similarity(first: Tensor, second: Tensor) -> Tensor:
    # Variances are differences of squares, which keep more digits about mid-grey than about black.
    a, b = first / 255 - 0.5, second / 255 - 0.5
    mean_a, mean_b = _blur(a), _blur(b)
    variances = _blur(a * a + b * b) - mean_a * mean_a - mean_b * mean_b
    covariance = _blur(a * b) - mean_a * mean_b
    mean_a, mean_b = mean_a + 0.5, mean_b + 0.5
    brightness = (2 * mean_a * mean_b + _C1) / (mean_a * mean_a + mean_b * mean_b + _C1)
    return brightness * (2 * covariance + _C2) / (variances + _C2)


def _blur(values: Tensor) -> Tensor:
    """The Gaussian mean of each whole window of the first two axes."""
    weights = [math.exp(-0.5 * ((i - SSIM_WINDOW // 2) / _SSIM_SIGMA) ** 2) for i in range(SSIM_WINDOW)]
    weights = [weight / sum(weights) for weight in weights]
    for axis in (0, 1):
        length = values.shape[axis] - SSIM_WINDOW + 1
        blurred = values.narrow(axis, 0, length) * weights[0]
        for shift in range(1, SSIM_WINDOW):
            blurred.add_(values.narrow(axis, shift, length), alpha=weights[shift])
        values = blurred
    return values
