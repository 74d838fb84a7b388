"""Rendering views and comparing them with their photographs."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch import Tensor

from nerfcli.config import DataConfig, TrainConfig
from nerfcli.data.capture import Capture
from nerfcli.data.images import read_photograph
from nerfcli.evaluation.colors import to_bytes
from nerfcli.evaluation.depth import skin_depth
from nerfcli.evaluation.lpips import Lpips
from nerfcli.evaluation.metrics import SSIM_WINDOW, psnr, ssim
from nerfcli.evaluation.selection import View
from nerfcli.geometry.rays import Crop
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.image import Picture, Size

Draw = Callable[[int, Size, Crop | None], Picture]
"""Makes the picture of one of the pipeline's cameras, over its background, as `Pipeline.render` does."""
Within = Callable[[View], Tensor]
"""Says which of a view's pixels are scored, as bool [H, W]."""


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
