"""From a video to the capture's pictures."""

import logging
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from nerfcli.errors import UserError
from nerfcli.poses import picking
from nerfcli.poses.panoramas import is_panorama
from nerfcli.poses.pictures import Picture, save_picture
from nerfcli.poses.progress import stage
from nerfcli.poses.settings import MIN_IMAGES, PoseSettings
from nerfcli.poses.video import Video, open_video, require_few_enough_frames

log = logging.getLogger("nerfcli")


def write_frames(path: Path, images: Path, settings: PoseSettings) -> list[Picture]:
    """Each picture is named after its frame's number in the video, counted from 0."""
    video = open_video(path)
    if video.encoding.is_hdr:
        log.info("The video is HDR (%s), and is converted to sRGB.", str(video.encoding.transfer).upper())
    survey = picking.survey(_previews(video))
    length = len(survey.travel)
    require_few_enough_frames(path, length)
    if length < 0.8 * (video.expected_frames or 0):
        log.warning("%s gave %d frames of about %d. It may be cut short.", path, length, video.expected_frames)
    numbers = picking.pick(survey, settings.frames or picking.default_count(length / video.rate))
    if len(numbers) < MIN_IMAGES:
        raise UserError(
            f"The view hardly changes in the {length} frames of {path}. Film while walking round the subject."
        )
    pictures = []
    with (
        stage(f"Writing {len(numbers)} of its {length} frames", len(numbers), "frame") as bar,
        closing(video.frames(numbers, settings.max_side)) as frames,
    ):
        for frame, number in zip(frames, numbers, strict=False):
            image, name = Image.fromarray(frame), f"frame_{number:05}.jpg"
            save_picture(image, images / name)
            pictures.append(Picture(name, name, image.size, panorama=is_panorama(image)))
            bar.update()
    return pictures


def _previews(video: Video) -> Iterator[np.ndarray]:
    with stage(f"Looking for sharp frames in {video.path}", video.expected_frames, "frame") as bar:
        for preview in video.previews():
            yield preview
            bar.update()
