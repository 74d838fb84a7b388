"""A change of coordinates that keeps shapes."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

GL_AXES = (1, -1, -1, 1)  # a pose times this changes between OpenGL's camera axes and OpenCV's


def rotation(degrees: ArrayLike) -> np.ndarray:
    """The matrix that turns about the axis `degrees`, by its length."""
    vector = np.radians(degrees)
    angle, skew = np.linalg.norm(vector), np.cross(np.eye(3), vector)
    return np.eye(3) + np.sinc(angle / np.pi) * skew + np.sinc(angle / 2 / np.pi) ** 2 / 2 * skew @ skew


class Similarity:
    """x -> scale * rotation @ x + shift. `turn` is that rotation's matrix, or its axis with a length in degrees."""

    def __init__(self, turn: ArrayLike = (0, 0, 0), scale: float = 1.0, shift: ArrayLike = (0, 0, 0)) -> None:
        self.turn, self.scale, self.shift = np.asarray(turn, float), scale, np.asarray(shift, float)
        self.rotation = self.turn if self.turn.ndim == 2 else rotation(self.turn)

    @classmethod
    def rigid(cls, matrix: np.ndarray) -> Self:
        return cls(matrix[:3, :3], 1.0, matrix[:3, 3])

    @classmethod
    def of(cls, matrix: np.ndarray) -> Self | None:
        """That of a matrix [3 or 4, 4]. None if it stretches or mirrors."""
        with np.errstate(all="ignore"):
            scale = np.cbrt(np.linalg.det(matrix[:3, :3]))
            turn = matrix[:3, :3] / scale
            keeps_shapes = np.isfinite(matrix).all() and scale > 0 and np.allclose(turn @ turn.T, np.eye(3), atol=1e-4)
        return cls(turn, float(scale), matrix[:3, 3]) if keeps_shapes else None

    @property
    def matrix(self) -> np.ndarray:
        return np.vstack([np.column_stack([self.rotation * self.scale, self.shift]), [0, 0, 0, 1]])

    def inverse(self) -> "Similarity":
        back = np.linalg.inv(self.rotation)
        return Similarity(back, 1 / self.scale, -back @ self.shift / self.scale)

    def then(self, other: "Similarity") -> "Similarity":
        return Similarity(other.rotation @ self.rotation, other.scale * self.scale, other.points(self.shift))

    def points(self, points: ArrayLike) -> np.ndarray:
        return self.scale * np.asarray(points) @ self.rotation.T + self.shift

    def pose(self, pose: np.ndarray) -> np.ndarray:
        """Camera-to-world matrices [..., 3, 4] in the new coordinates."""
        return np.concatenate([self.rotation @ pose[..., :3], self.points(pose[..., 3])[..., None]], -1)
