"""Moving the cameras, since a phone's poses are pixels off, and evening out the photographs tile by tile."""

import numpy as np
from scipy import ndimage

from nerfcli.meshes.kernels.structures import OFFSET, Photos, Tallies

PRIOR = 0.0044  # the pull back to a camera's own pose, against that of its pixels
FEW_POINTS = 5  # a tile with no more keeps most of its colour


def blurred(values: np.ndarray, tiles: float) -> np.ndarray:
    return ndimage.gaussian_filter(values, tiles, mode="constant", axes=(1, 2))


def level(corrections: np.ndarray, tallies: Tallies, tiles: float) -> None:
    """Bring each view's colours to those of the others, on average over so many tiles each way."""
    residual = blurred(tallies.residual, tiles)
    corrections[..., OFFSET] += residual[..., :3] / (residual[..., 3:] + FEW_POINTS / (1 + 12 * tiles**2))
    # On the whole they keep their brightness, though the mean that they follow shuns the lighter ones.
    weights = tallies.residual[..., 3:]
    corrections[..., OFFSET] -= (weights * corrections[..., OFFSET]).sum((0, 1, 2)) / (weights.sum() + 1e-9)


class Alignment:
    """Changes the two rows of each projection that place a point in its picture.

    Those eight numbers cover a small turn and move of the camera, a change of zoom and most of a rolling shutter.
    """

    def __init__(self, photos: Photos, size: np.ndarray) -> None:
        self._start = photos.projections.copy()
        self._changes = np.zeros((len(photos), 8))  # in shares of a picture, for a point about the box's middle
        self._centred = np.eye(4)
        self._centred[:3] = np.column_stack([np.eye(3), -size / 2]) / (size.max() / 2)

    def step(self, photos: Photos, tallies: Tallies) -> None:
        views = len(photos)
        places = tallies.place.reshape(views, -1, 4).astype(float)
        placed = places @ self._start.transpose(0, 2, 1)
        depths = np.where(placed[..., 2:] > 0, placed[..., 2:], np.inf)
        known = np.isfinite(depths)
        usual = np.where(known, depths, 0).sum(1, keepdims=True) / known.sum(1, keepdims=True).clip(min=1)
        # How each tile's point moves in pixels: by the changes, and by an affine map of the mesh.
        centred, pixels = places @ self._centred.T / depths, photos.sizes[:, None, :, None]
        by_change = pixels * np.einsum("ab,vti->vtabi", np.eye(2), centred * usual).reshape(views, -1, 2, 8)
        by_point = self._start[:, None, :2, :3] - (placed[..., :2] / depths)[..., None] * self._start[:, None, 2:, :3]
        by_map = pixels * np.einsum("vtab,vti->vtabi", by_point, centred).reshape(views, -1, 2, 12)

        matrix, right = (part.reshape(*places.shape[:2], 2, -1) for part in tallies.equations)
        matrix, right = ((by_change.swapaxes(2, 3) @ part).sum(1) for part in (matrix @ by_change, right))
        known_how_well = np.trace(matrix, axis1=1, axis2=2)[:, None, None]
        prior = PRIOR * (known_how_well + 0.01 * known_how_well.mean()) + 1e-9
        self._changes += np.linalg.solve(matrix + prior * np.eye(8), right - prior * self._changes[..., None])[..., 0]

        # The cameras must not follow the mesh as it shrinks or drifts, so what such a map would explain is taken out.
        by_change, by_map = by_change.reshape(views, -1, 8), by_map.reshape(views, -1, 12)
        shifts = (by_change @ self._changes[..., None]).ravel()
        mapped = by_map @ np.linalg.lstsq(by_map.reshape(-1, 12), shifts, rcond=1e-6)[0]
        self._changes -= (np.linalg.pinv(by_change, 1e-2) @ mapped[..., None])[..., 0]
        photos.projections[:, :2] = self._start[:, :2] + usual * self._changes.reshape(views, 2, 4) @ self._centred
