"""From a video to the capture's pictures: evenly along the camera's travel, and the sharpest frame of each stretch."""

import itertools
from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from nerfcli.errors import UserError, log
from nerfcli.poses.pictures import Picture, is_panorama, save_picture
from nerfcli.poses.report import stage
from nerfcli.poses.settings import MIN_IMAGES, PoseSettings
from nerfcli.poses.video import Video, open_video, require_few_enough_frames

_THUMBNAIL = (64, 64)
_FRAMES_A_SECOND = 3
_USUAL_COUNTS = (40, 200)
# In pixels of the thumbnail. Less may be noise; more is a cut or a flash, which the estimate cannot measure.
_SMALLEST_MOVE, _LARGEST_MOVE = 0.3, 4.0


class Clip:
    """A video that has been looked through. Each picture is named after its frame's number, counted from 0."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self.video, self.prefix = open_video(path), prefix
        if self.video.encoding.is_hdr:
            log.info("The video is HDR (%s), and is converted to sRGB.", str(self.video.encoding.transfer).upper())
        self.survey, self.written = survey(_previews(self.video)), list[int]()
        self.length, expected = len(self.survey.travel), self.video.expected_frames
        require_few_enough_frames(path, self.length)
        if self.length < 0.8 * (expected or 0):
            log.warning("%s gave %d frames of about %d. It may be cut short.", path, self.length, expected)
        if len(pick(self.survey, MIN_IMAGES)) < MIN_IMAGES:
            raise UserError(
                f"The view hardly changes in the {self.length} frames of {path}. Film while walking round the subject."
            )

    @property
    def seconds(self) -> float:
        return self.length / self.video.rate

    def name(self, number: int) -> str:
        return f"{self.prefix}frame_{number:05}.jpg"

    def write(self, numbers: list[int], images: Path, max_side: int | None) -> list[Picture]:
        if not numbers:
            return []
        pictures, self.written = [], sorted(self.written + numbers)
        with (
            stage(f"Writing {len(numbers)} of its {self.length} frames", len(numbers), "frame") as reach,
            closing(self.video.frames(numbers, max_side)) as frames,
        ):
            for frame, number in zip(frames, numbers, strict=False):
                image, name = Image.fromarray(frame), self.name(number)
                save_picture(image, images / name)
                moment = (self.video.path.name, number / self.video.rate)
                pictures.append(
                    Picture(name, name, image.size, self.prefix, panorama=is_panorama(image), moment=moment)
                )
                reach(len(pictures))
        return pictures

    def between(self, posed: Container[str]) -> list[int]:
        """The sharpest frame near the middle of each gap that has an unposed frame at an end."""
        numbers = []
        for before, after in itertools.pairwise(self.written):
            margin = max((after - before) // 3, 1)
            middle = self.survey.sharpness[before + margin : after - margin + 1]
            if len(middle) and not (self.name(before) in posed and self.name(after) in posed):
                numbers.append(before + margin + int(middle.argmax()))
        return numbers


def write_frames(clips: list[Clip], images: Path, settings: PoseSettings) -> list[Picture]:
    """The clips share the count of frames by their lengths."""
    seconds, pictures = sum(clip.seconds for clip in clips), []
    for clip in clips:
        count = round((settings.frames or default_count(seconds)) * clip.seconds / seconds)
        pictures += clip.write(pick(clip.survey, max(count, MIN_IMAGES)), images, settings.max_side)
    return pictures


def _previews(video: Video) -> Iterator[np.ndarray]:
    with stage(f"Looking for sharp frames in {video.path}", video.expected_frames, "frame") as reach:
        for number, preview in enumerate(video.previews(), start=1):
            yield preview
            reach(number)


@dataclass(frozen=True)
class Survey:
    sharpness: np.ndarray
    travel: np.ndarray
    """How far the picture has moved by each frame. It stands still while the camera does."""


def survey(previews: Iterable[np.ndarray]) -> Survey:
    sharpness, travel = [], []
    anchor, anchor_travel = None, 0.0
    for preview in previews:
        sharpness.append(_sharpness(preview))
        thumbnail = _thumbnail(preview)
        move = 0.0 if anchor is None else min(_move(anchor, thumbnail), _LARGEST_MOVE)
        if anchor is None or move >= _SMALLEST_MOVE:
            anchor, anchor_travel = thumbnail, anchor_travel + move
        travel.append(anchor_travel)
    return Survey(np.array(sharpness), np.array(travel))


def default_count(seconds: float) -> int:
    return int(np.clip(round(_FRAMES_A_SECOND * seconds), *_USUAL_COUNTS))


def pick(frames: Survey, count: int) -> list[int]:
    """The numbers of `count` frames, ascending; fewer if the video has fewer distinct views."""
    _, view = np.unique(frames.travel, return_inverse=True)
    starts = np.flatnonzero(np.diff(view, prepend=-1))
    count = min(count, len(starts))
    if count == 0:
        return []
    # Travel understates a quick move past a plain background, so the number of views counts as much.
    along = (frames.travel[starts] / (frames.travel[-1] or 1) + np.linspace(0, 1, len(starts))) / 2
    # Each stretch gets an equal share of that, and at least one view.
    order = np.arange(count)
    firsts = np.searchsorted(along, order / count)
    firsts = np.minimum(np.maximum.accumulate(firsts - order), len(starts) - count) + order
    picked = []
    for stretch in np.split(np.arange(len(view)), starts[firsts[1:]]):
        place = view[stretch] - view[stretch[0]]
        off_centre = 2 * (place + 0.5) / (place[-1] + 1) - 1
        # Preferring the middle keeps the picks of two stretches from meeting at their border.
        picked.append(int(stretch[np.argmax(frames.sharpness[stretch] * (1 - off_centre**2 / 2))]))
    return picked


def _sharpness(preview: np.ndarray) -> float:
    """Of the less sharp direction, since shake blurs along one and leaves the other alone."""
    grey = preview.astype(np.float32)
    return min(float(np.square(np.diff(grey, n=2, axis=axis)).sum()) for axis in (0, 1))


def _thumbnail(preview: np.ndarray) -> np.ndarray:
    """Scaled to one brightness, so that a change of exposure is no move."""
    small = np.asarray(Image.fromarray(preview).resize(_THUMBNAIL, Image.Resampling.BOX), np.float32)
    return ndimage.gaussian_filter(small, 1.5) / (small.mean() + 1)


def _move(before: np.ndarray, after: np.ndarray) -> float:
    """A small shift changes each pixel by the shift times the slope there."""
    slope = np.hypot(*np.gradient((before + after) / 2))
    return float(np.abs(after - before).mean() / (slope.mean() + 1e-3))
