"""A splat file, opened for a run. Programs differ by half a turn in an SPZ's axes, so the run's field decides."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.pipeline import Pipeline
from nerfcli.splats.formats import read_with_notes
from nerfcli.splats.formats.spz import OTHER_AXES
from nerfcli.splats.gaussians import Splats
from nerfcli.splats.kernels.structures import CONSTANT_HARMONIC

log = logging.getLogger("nerfcli")

TRIED_SPLATS = 4096
DEPTH_TOLERANCE, COLOR_TOLERANCE = 0.05, 0.15  # a share of the distance, and of the range of colours


def open_splats(pipeline: Pipeline, path: Path) -> tuple[Splats, list[str]]:
    """The splats in the capture's coordinates, and the file's notes."""
    splats, notes = read_with_notes(path)
    sample = splats[:: len(splats) // TRIED_SPLATS + 1]
    as_read, turned = (_agree(pipeline, each) for each in (sample, sample.moved(OTHER_AXES)))
    # McNemar's test, at four standard deviations, so that chance never turns a scene that is the same either way.
    if turned.sum() - as_read.sum() > 4 * (turned != as_read).sum().sqrt():
        log.info(f"{path} fits the run only with y and z reversed, as some programs convert an SPZ. It is turned back.")
        splats = splats.moved(OTHER_AXES)
    return splats, notes


def _agree(pipeline: Pipeline, splats: Splats) -> Tensor:
    """Whether a camera that looks toward each splat sees the field's surface there, and in the splat's colour."""
    eyes = pipeline.cameras.poses[:, :, 3].cpu().float()
    eyes = eyes[torch.randint(len(eyes), (len(splats),), generator=torch.Generator().manual_seed(0))]
    offsets = pipeline.frame.points_to_field(splats.means).float() - eyes
    distances = offsets.norm(dim=1)
    seen = pipeline.render_rays(Rays(eyes, torch.nn.functional.normalize(offsets)))
    colors = (0.5 + CONSTANT_HARMONIC * splats.harmonics[:, 0]).clamp(0, 1)
    is_there = (seen.surface.cpu() / distances - 1).abs() < DEPTH_TOLERANCE
    return is_there & ((seen.color.cpu() - colors).abs().mean(1) < COLOR_TOLERANCE)
