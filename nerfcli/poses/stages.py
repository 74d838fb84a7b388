"""The stages in their order: pictures, poses, alignment, and the COLMAP model on disk."""

import logging
from pathlib import Path

import numpy as np
import pycolmap

from nerfcli.errors import UserError
from nerfcli.poses.alignment import Anchors, Unalignable, align, gps_anchors, reference_anchors
from nerfcli.poses.frames import write_frames
from nerfcli.poses.photographs import write_photographs
from nerfcli.poses.reconstruction import reconstruct
from nerfcli.poses.reference import read_reference
from nerfcli.poses.report import PoseReport
from nerfcli.poses.settings import PoseSettings
from nerfcli.poses.sources import Source

log = logging.getLogger("nerfcli")

_ADVICE = "Neighbouring views must be sharp, overlap by two thirds, and show texture, from a camera that moves."
_WORTH_A_WARNING_BELOW = 0.9


def build_capture(source: Source, folder: Path, out: Path, settings: PoseSettings) -> PoseReport:
    """Fill `folder`, which will become `out`. The reference is checked as early as it can be, ahead of the long work."""
    rows = read_reference(settings.reference) if settings.reference else []
    images = folder / "images"
    if source.video:
        pictures = write_frames(source.video, images, settings)
    elif settings.frames:
        raise UserError(f"--frames is for a video, but {source.folder} holds photographs. Leave it out.")
    else:
        pictures = write_photographs(source, images, settings.max_side)
    if settings.reference:
        anchors: Anchors | None = reference_anchors(pictures, rows, settings.reference)
    else:
        anchors = gps_anchors(pictures) if settings.gps else None

    model = reconstruct(pictures, images, settings, is_video=source.video is not None)
    if model is None:
        raise UserError(f"0 of {len(pictures)} images posed from {source.video or source.folder}. {_ADVICE}")
    centres = {image.name: image.projection_center() for image in model.images.values() if image.has_pose}
    unposed = [picture.original for picture in pictures if picture.name not in centres]
    if len(centres) < _WORTH_A_WARNING_BELOW * len(pictures):
        log.warning(
            "%d images could not be joined to the rest, the first being %s. %s", len(unposed), unposed[0], _ADVICE
        )
    error = _move_to_anchors(model, centres, anchors)
    used = anchors if error is not None else None
    (folder / "sparse" / "0").mkdir(parents=True)
    model.write_binary(folder / "sparse" / "0")
    return PoseReport(
        capture=out,
        images=len(pictures),
        posed=len(centres),
        unposed=unposed,
        points=model.num_points3D(),
        reprojection_error=model.compute_mean_reprojection_error(),
        alignment=used.kind if used else None,
        alignment_error=error,
        gps_origin=used.gps_origin if used else None,
        fingerprint=source.fingerprint(),
    )


def _move_to_anchors(
    model: pycolmap.Reconstruction, centres: dict[str, np.ndarray], anchors: Anchors | None
) -> float | None:
    """Returns the error that is left, or None if the model stays where it is."""
    if anchors is None:
        log.info("Scale and orientation are arbitrary. `nerfcli poses` takes real ones from GPS tags or --reference.")
        return None
    try:
        similarity, error = align(centres, anchors)
    except Unalignable as cause:
        log.warning("Scale and orientation are arbitrary, since %s could not be used: %s.", anchors.label, cause)
        return None
    model.transform(pycolmap.Sim3d(similarity.scale, pycolmap.Rotation3d(similarity.rotation), similarity.shift))
    log.info("Aligned to %s%s.", anchors.label, ", in metres east, north and up" if anchors.kind == "gps" else "")
    return error
