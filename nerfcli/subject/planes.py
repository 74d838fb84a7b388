"""Flat surfaces that could carry the subject, by RANSAC (Fischler and Bolles 1981) and reweighted least squares."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from nerfcli.subject.voxels import Voxels

TRIALS = 3000
JUDGES = 2000  # points that vote on each trial
PLANES = 6
TOLERANCE = 0.5  # cells
CAMERAS_ABOVE = 0.85


@dataclass(frozen=True)
class Plane:
    normal: np.ndarray  # [3], toward the cameras
    offset: float

    @property
    def axes(self) -> np.ndarray:
        """The field's axes as rows, after the least turn that takes z to the normal."""
        return Rotation.align_vectors([0, 0, 1], self.normal)[0].as_matrix()

    def heights(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.offset

    def refitted(self, points: np.ndarray, weights: np.ndarray, tolerance: float) -> "Plane":
        """The plane near this one that best suits the points within about `tolerance` of it."""
        plane = self
        for reach in np.geomspace(1.5 * tolerance, tolerance / 2, 12):
            near = weights / (1 + (plane.heights(points) / reach) ** 2) ** 3
            middle = np.average(points, 0, near)
            normal = np.linalg.eigh(((points - middle).T * near) @ (points - middle))[1][:, 0]
            normal = normal if normal @ self.normal > 0 else -normal
            plane = Plane(normal, float(normal @ middle))
        return plane


def layers(heights: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """Which heights are on a plane, and which in as thick a layer over it. A slice through a solid has both alike."""
    return np.abs(heights) < TOLERANCE * cell, np.abs(heights - 2 * cell) < TOLERANCE * cell


def fit_plane(points: np.ndarray, weights: np.ndarray, chances: np.ndarray, voxels: Voxels) -> Plane | None:
    """The plane with the most weight of points, and the cameras on one side. Trials draw points by their `chances`."""
    if not (weights.any() and chances.any()):
        return None
    random, positions = np.random.default_rng(0), voxels.cameras.poses[:, :, 3].cpu().numpy()
    corners = points[random.choice(len(points), (TRIALS, 3), p=chances / chances.sum())]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-30)
    normals *= np.where(((positions.mean(0) - corners[:, 0]) * normals).sum(1) < 0, -1, 1)[:, None]
    offsets = (normals * corners[:, 0]).sum(1)
    possible = (positions @ normals.T > offsets).mean(0) >= CAMERAS_ABOVE
    if not possible.any():
        return None
    normals, offsets = normals[possible].astype(np.float32), offsets[possible].astype(np.float32)
    judges = points[random.choice(len(points), JUDGES, p=weights / weights.sum())].astype(np.float32)
    on, over = layers(judges @ normals.T - offsets, voxels.cell)
    best = (on.sum(0) - over.sum(0)).argmax()
    return Plane(normals[best], offsets[best]).refitted(points, weights, TOLERANCE * voxels.cell)


def find_planes(voxels: Voxels) -> Iterator[Plane]:
    """Planes one after another, each fitted to the cells that the earlier ones left."""
    weights = voxels.weight.copy()
    for _ in range(PLANES):
        # Half of the draws are from where the cameras look, or a small table would seldom be tried.
        chances = weights * (voxels.gaze + (weights @ voxels.gaze) / max(weights.sum(), 1e-9))
        if not (plane := fit_plane(voxels.points, weights, chances, voxels)):
            return
        yield plane
        weights[np.abs(plane.heights(voxels.points)) < 1.5 * voxels.cell] = 0
