"""How far a COLMAP model's points land from the keypoints that they were made of."""

import logging

import numpy as np
import torch
from scipy.spatial import KDTree

from nerfcli.data.capture import Capture
from nerfcli.data.formats.colmap.reader import read_sightings
from nerfcli.errors import UserError

log = logging.getLogger("nerfcli")

MIN_SIGHTINGS = 5


def reprojection_errors(capture: Capture) -> np.ndarray:
    """Each frame's median error, as a share of its longer side. NaN where the capture does not say."""
    errors = np.full(len(capture), np.nan)
    if capture.format != "COLMAP" or capture.points is None:
        return errors
    try:
        sightings = read_sightings(capture.unpacked or capture.source)
        views = [view for view in sightings if len(view.points) >= MIN_SIGHTINGS]
    except (UserError, OSError) as error:  # nothing else needs the keypoints, and a long run may outlive its capture
        log.warning("The poses were not held against their keypoints. %s", error)
        return errors
    if not views:
        return errors
    # A view and its frame may have different names, but never different poses.
    poses = capture.cameras.poses.flatten(1).numpy()
    distances, matches = KDTree([view.pose.ravel() for view in views]).query(poses)
    for frame in np.flatnonzero(distances < 1e-6).tolist():
        view, size = views[matches[frame]], capture.cameras.sizes[frame].numpy()
        uv = capture.cameras.project(frame, torch.from_numpy(view.points))[0].numpy()
        misses = np.linalg.norm((uv - view.uv) * size / size.max(), axis=1)
        errors[frame] = np.median(np.nan_to_num(misses, nan=1).clip(max=1))
    return errors
