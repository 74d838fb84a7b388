"""Facts about each frame, from the code that training uses, and a capture in a few lines of text."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from nerfcli.config import DataConfig
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import DECODED_AT_ONCE
from nerfcli.data.images import read_compact
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.lenses import Lens
from nerfcli.inspection.agreement import Agreement
from nerfcli.inspection.glances import Glance, glance


@dataclass(frozen=True)
class FrameFacts:
    name: str
    split: str
    width: int
    height: int
    position: list[float]
    corner_rays: list[list[float]]
    mean_color: list[float]
    used_fraction: float
    opaque_fraction: float
    glance: Glance = field(repr=False, compare=False)

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "glance"}


def describe_frames(capture: Capture, config: DataConfig) -> list[FrameFacts]:
    """Decodes every image, a few at a time."""
    cameras, indices = capture.cameras, range(len(capture))
    sizes, positions, rays = cameras.sizes.tolist(), cameras.poses[:, :, 3].tolist(), _corner_rays(cameras).tolist()

    def describe(index: int) -> FrameFacts:
        width, height = sizes[index]
        layers = read_compact(capture, index, (width, height), config)
        means = layers.color.sum(0, dtype=np.uint64).sum(0) / (255 * width * height)
        alpha = float(means[3]) if len(means) == 4 else 1.0
        return FrameFacts(
            name=capture.names[index],
            split=capture.splits[index],
            width=width,
            height=height,
            position=positions[index],
            corner_rays=rays[index],
            mean_color=(means[:3] + (1 - alpha)).tolist(),
            used_fraction=1.0 if layers.ignored is None else 1 - float(layers.ignored.mean()),
            opaque_fraction=alpha,
            glance=glance(layers.color, layers.ignored),
        )

    threads = max(1, min(torch.get_num_threads(), DECODED_AT_ONCE // int(cameras.sizes.prod(1).max())))
    with ThreadPoolExecutor(threads) as pool:
        return list(tqdm(pool.map(describe, indices), "Reading", len(indices), leave=False, disable=None, delay=1))


def _corner_rays(cameras: Cameras) -> Tensor:
    corners = cameras.poses.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    uv = corners + (0.5 - corners) / cameras.sizes[:, None]
    return cameras.rays(torch.arange(len(cameras))[:, None], uv)[1]


def fields_of_view(cameras: Cameras) -> Tensor:
    """[N, 2] degrees across and down the middle of each picture. Summing over parts lets them pass 180."""
    steps = torch.linspace(0, 1, 5, dtype=cameras.poses.dtype)
    across = torch.stack([steps, torch.full_like(steps, 0.5)], 1)
    uv = torch.cat([across, across.flip(1)]).expand(len(cameras), -1, -1)
    rays = cameras.rays(torch.arange(len(cameras))[:, None], uv)[1].unflatten(1, (2, -1))
    return (2 * (rays.diff(dim=2).norm(dim=3) / 2).clamp(max=1).asin()).sum(2).rad2deg()


def lens_names(capture: Capture) -> list[str]:
    lenses, distorted = capture.cameras.lens.tolist(), capture.cameras.distortion.any(1).tolist()
    return [Lens(lens).name.lower() + " with distortion" * bent for lens, bent in zip(lenses, distorted, strict=True)]


def split_counts(capture: Capture) -> dict[str, int]:
    return {split: capture.splits.count(split) for split in ("train", "val", "test")}


def summarize(capture: Capture, frames: list[FrameFacts], agreement: Agreement) -> str:
    across, down = fields_of_view(capture.cameras).T
    splits = ", ".join(f"{count:,} {split}" for split, count in split_counts(capture).items() if count)
    rows = {
        "Poses": f"{capture.source}, in {capture.format} format",
        "Frames": f"{len(capture):,}: {splits}",
        "Images": _tally(f"{frame.width}x{frame.height}" for frame in frames) + f", such as {frames[0].name}",
        "Lens": f"{_tally(lens_names(capture))}; {_span(across)} degrees across, {_span(down)} down",
        "Cameras": _box(capture.cameras.poses[..., 3]),
    }
    if transparent := [frame.opaque_fraction for frame in frames if frame.opaque_fraction < 1]:
        rows["Empty"] = _share(transparent, "transparent")
    if masked := [frame.used_fraction for frame in frames if frame.used_fraction < 1]:
        rows["Masks"] = _share(masked, "left out")
    if depths := sum(files.depth is not None for files in capture.files):
        rows["Depth"] = f"{depths:,} images, in steps of {capture.depth_scale:g}"
    if points := capture.points:
        tracks = f", seen {len(points.observations):,} times" if len(points.observations) else ""
        rows["Points"] = f"{len(points.positions):,}{tracks}"
    if agreeing := agreement.summary():
        rows["Agreement"] = agreeing
    if capture.box_hint is not None:
        rows["File's box"] = _box(capture.box_hint)
    return "\n".join(f"{label:<12}{text}" for label, text in rows.items())


def _tally(values: Iterable[str]) -> str:
    counts = Counter(values).most_common()
    if len(counts) == 1:
        return counts[0][0]
    others = f" and {len(counts) - 3:,} other kinds" if len(counts) > 3 else ""
    return ", ".join(f"{value} ({count:,})" for value, count in counts[:3]) + others


def _span(values: Tensor, decimals: int = 1) -> str:
    return " to ".join(dict.fromkeys(f"{float(value):z.{decimals}f}" for value in values.aminmax()))


def _box(places: Tensor) -> str:
    """With three digits of the box's size, wherever it is."""
    size = float((places.amax(0) - places.amin(0)).max())
    decimals = max(0, 2 - int(f"{size:e}".partition("e")[2]))
    return ", ".join(f"{axis} {_span(values, decimals)}" for axis, values in zip("xyz", places.T, strict=True))


def _share(kept: list[float], what: str) -> str:
    return f"{1 - sum(kept) / len(kept):.1%} of the pixels are {what}, in {len(kept):,} of the frames"
