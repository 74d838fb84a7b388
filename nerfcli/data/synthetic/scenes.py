"""What each procedural scene holds, and where its cameras stand. z is up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from nerfcli.config import Vector
from nerfcli.data.synthetic.shapes import Box, Ground, Paint, Ring, Solid, Sphere, column, length

Kind = Literal["demo", "spheres", "room", "aerial", "forward", "unbounded"]

CORAL, GOLD, TEAL, BLUE = (0.95, 0.33, 0.27), (1.0, 0.76, 0.2), (0.1, 0.68, 0.64), (0.2, 0.42, 0.92)
CREAM, NAVY, GREEN, BROWN = (0.98, 0.93, 0.82), (0.13, 0.17, 0.33), (0.3, 0.58, 0.25), (0.6, 0.42, 0.26)
INTRUDER_COLOR = (1.0, 0.0, 1.0)


def _blend(first: Vector, second: Vector, wave: Callable[[Array], Array], sharpness: float = 4) -> Paint:
    """`first` where the wave is negative, and `second` where it is positive."""
    return lambda p: column(first) + (column(second) - column(first)) * (0.5 + 0.5 * np.tanh(sharpness * wave(p)))


def plain(color: Vector) -> Paint:
    return lambda p: np.broadcast_to(column(color), p.shape)


def _mottled(first: Vector, second: Vector, frequency: float, reach: float = np.inf) -> Paint:
    """Blotches that never repeat, so that views match at one depth only. They grow larger past `reach`."""
    sizes = [0.5, 1.7, 1.0, 2.2, 0.7, 1.4, 1.9, 1.2]
    waves = np.array([frequency * size * _compass(0.382 * i, (i + 0.5) / 8) for i, size in enumerate(sizes)], "f4")
    phases = column(range(8))
    return _blend(first, second, lambda p: np.sin(waves @ (p / (1 + length(p) / reach)) + phases).sum(0), 0.5)


def _look(position: ArrayLike, forward: ArrayLike, up: ArrayLike = (0, 0, 1)) -> Array:
    """A camera-to-world matrix [3, 4] with x right, y down and z forward."""
    right = np.cross(np.asarray(forward), np.asarray(up))
    axes = np.array([right, np.cross(np.asarray(forward), right), forward], float)
    return np.column_stack([*(axes / np.linalg.norm(axes, axis=1, keepdims=True)), position])


def _compass(turns: float, rise: float) -> Array:
    level = np.sqrt(1 - rise**2)
    return np.array([level * np.cos(2 * np.pi * turns), level * np.sin(2 * np.pi * turns), rise])


def _orbit(radius: float, lowest: float, highest: float) -> Callable[[float, float], Array]:
    def camera(s: float, t: float) -> Array:
        outward = _compass(t, lowest + (highest - lowest) * s)
        return _look(radius * outward, -outward)

    return camera


@dataclass(frozen=True)
class Scene:
    solids: tuple[Solid, ...]
    camera: Callable[[float, float], Array]  # from a point of the unit square to a pose
    field_of_view: float  # degrees, with a pinhole lens
    intruder_at: Vector
    transparent: bool = False


_BEACH_BALL = _blend(CORAL, CREAM, lambda p: np.sin(6 * np.arctan2(p[1], p[0]) + 5 * p[2]) * length(p[:2]), 25)
_CHEQUERS = _blend(BLUE, (0.62, 0.82, 1.0), lambda p: np.sin(15 * p).prod(0), 12)
_DOTS = _blend(GOLD, NAVY, lambda p: np.cos(30 * p).sum(0) - 1.3)
_BANDS = _blend(TEAL, (0.7, 0.95, 0.85), lambda p: np.sin(12 * np.arctan2(p[1], p[0])) - 0.5)
_GRAIN = _blend((0.87, 0.68, 0.45), (0.7, 0.48, 0.28), lambda p: np.sin(26 * p[0] + 3 * np.sin(4 * p[1])), 1.2)

WIRE = Ring(radius=1.0, thickness=0.024, at=(0, 0, 0.12), turn=(16, -12, 0), paint=plain(NAVY), gloss=0.3)

SURROUNDINGS = (
    Sphere(radius=30, hollow=True, paint=_mottled((0.45, 0.65, 0.95), CREAM, 0.25)),
    Ground(at=(0, 0, -0.62), paint=_mottled((0.42, 0.45, 0.5), (0.85, 0.86, 0.88), 16, reach=8)),
)

SCENES: dict[Kind, Scene] = {
    "demo": Scene(
        (
            Box(half=(0.82, 0.82, 0.06), rounding=0.05, at=(0, 0, -0.56), paint=_GRAIN),
            Sphere(radius=0.46, at=(-0.25, 0.26, -0.04), turn=(25, 20, 0), paint=_BEACH_BALL, gloss=0.45),
            Box(half=(0.25, 0.25, 0.25), rounding=0.05, at=(0.42, -0.3, -0.25), turn=(0, 0, 28), paint=_CHEQUERS),
            Sphere(radius=0.2, at=(0.42, -0.3, 0.2), paint=_DOTS, gloss=0.5),
            Ring(radius=0.21, thickness=0.18, at=(-0.36, -0.46, -0.41), paint=_BANDS, gloss=0.4),
            Sphere(radius=0.15, at=(0.5, 0.48, -0.35), paint=plain((0.55, 0.3, 0.85)), gloss=0.7),
            WIRE,
        ),
        _orbit(4, -0.15, 0.85),
        field_of_view=38,
        intruder_at=(0, -0.3, 0.55),
        transparent=True,
    ),
    "spheres": Scene(
        (
            Sphere(radius=0.5, at=(-0.3, 0.1, 0), paint=plain(CORAL)),
            Sphere(radius=0.3, at=(0.65, 0.3, -0.15), paint=plain(GREEN)),
            Sphere(radius=0.25, at=(0.3, -0.6, 0.3), paint=plain(BLUE)),
        ),
        _orbit(4, -0.85, 0.85),
        field_of_view=34,
        intruder_at=(0.3, 0.3, 0.6),
        transparent=True,
    ),
    "room": Scene(
        (
            Box(half=(3, 2.4, 1.4), hollow=True, paint=_mottled(CREAM, TEAL, 2.5)),
            Box(half=(0.4, 0.8, 0.4), at=(2.5, 0.6, -1), paint=_mottled(BROWN, GOLD, 4)),
            Box(half=(0.6, 0.25, 0.9), at=(-1, 2.15, -0.5), paint=_mottled(BLUE, CREAM, 4)),
            Sphere(radius=0.5, at=(-2, -1.5, -0.9), paint=_mottled(CORAL, GOLD, 4)),
        ),
        lambda s, t: _look(_compass(3 * s, 0.3 - 0.6 * s) * 0.8, _compass(t, 0.3 * np.sin(23 * s) - 0.1)),
        field_of_view=80,
        intruder_at=(1.9, -0.5, 0),
    ),
    "aerial": Scene(
        (
            Ground(relief=0.4, paint=_mottled(GREEN, (0.85, 0.78, 0.5), 3.5)),
            Box(half=(0.4, 0.25, 0.55), at=(-0.8, 0.5, 0), paint=_mottled(CORAL, CREAM, 4)),
            Box(half=(0.3, 0.3, 0.7), at=(0.9, -0.6, 0), turn=(0, 0, 30), paint=_mottled(BLUE, CREAM, 4)),
        ),
        lambda s, t: _look((4 * s - 2, 3 * t - 1.5, 4), (0, 0, -1), up=(0, 1, 0)),
        field_of_view=55,
        intruder_at=(0, 0, 1.2),
    ),
    "forward": Scene(
        (
            Box(half=(9, 7, 7), hollow=True, paint=_mottled(CREAM, GREEN, 2.5)),
            Sphere(radius=0.6, at=(-0.7, 3.4, -0.3), paint=_mottled(CORAL, GOLD, 6)),
            Box(half=(0.5, 0.5, 0.8), at=(0.9, 4.5, 0.1), turn=(0, 0, 35), paint=_mottled(BLUE, CREAM, 5)),
        ),
        lambda s, t: _look((1.6 * s - 0.8, 0, t - 0.5), (0, 1, 0)),
        field_of_view=50,
        intruder_at=(0.2, 2.6, 0.4),
    ),
    "unbounded": Scene(
        (
            Sphere(radius=30, hollow=True, paint=_mottled((0.45, 0.65, 0.95), CREAM, 0.25)),
            Ground(at=(0, 0, -0.6), paint=_mottled(GREEN, (0.75, 0.72, 0.45), 4, reach=4)),
            Sphere(radius=0.55, at=(-0.3, 0.2, -0.05), paint=_mottled(CORAL, GOLD, 7)),
            Box(half=(0.3, 0.3, 0.4), at=(0.6, -0.4, -0.2), turn=(0, 0, 25), paint=_mottled(BLUE, CREAM, 7)),
            *(
                Sphere(radius=1.5, at=(x, y, 0.4), paint=_mottled(BROWN, TEAL, 1.5))
                for x, y in [(8, 2), (-4, 7), (-3, -9)]
            ),
        ),
        _orbit(3, 0.1, 0.55),
        field_of_view=55,
        intruder_at=(0.3, 0.5, 0.6),
    ),
}
