"""How far in front of a generated path there can be nothing but fog."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from nerfcli.geometry.cameras import Cameras
from nerfcli.pipeline import Pipeline
from nerfcli.scene.layout import evenly

_MAX_CAMERAS = 400
_NEIGHBOURS = 3  # their median outvotes a camera that has painted its photograph onto fog
_GLANCE = 12  # rays along a side of a picture
_SHARE = 0.6  # of the distance to the nearest surface
_STEADYING = 0.01  # of the path's length


def clearances(pipeline: Pipeline, path: Cameras) -> np.ndarray:
    """For each camera of a path, a distance well short of all that the photographs taken next to it show."""
    trained = torch.tensor([split == "train" for split in pipeline.catalog.splits]).nonzero()[:, 0]
    if not len(trained):
        return np.zeros(len(path))
    trained = trained[evenly(len(trained), _MAX_CAMERAS)]
    cameras, places = pipeline.cameras[trained.tolist()], path.poses[:, :, 3].numpy()
    poses = cameras.poses.cpu().double().numpy()
    tree = KDTree(np.hstack([poses[:, :, 3], poses[:, :, 2]]))
    ranks = range(1, min(_NEIGHBOURS, len(poses)) + 1)
    neighbours = tree.query(np.hstack([places, path.poses[:, :, 2].numpy()]), list(ranks))[1]

    nearest = np.zeros(neighbours.shape)
    for camera in np.unique(neighbours).tolist():
        rays = pipeline.ray_sampler.grid(cameras, camera, (_GLANCE, _GLANCE))
        depth = pipeline.render_rays(rays).surface
        hits = (rays.origins + depth[:, None] * rays.directions)[depth > 0].cpu().numpy()
        frames, columns = (neighbours == camera).nonzero()
        if len(hits):
            nearest[frames, columns] = KDTree(hits).query(places[frames])[0]
    return _SHARE * gaussian_filter1d(np.median(nearest, 1), _STEADYING * len(path) + 0.1, mode="nearest")
