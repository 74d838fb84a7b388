"""The C++ kernels, csrc/cpu/meshes.cpp."""

from typing import Any

import numpy as np

from nerfcli.meshes.kernels.structures import TALLY, Agreement, Photos, Rules, Tallies
from nerfcli.meshes.triangles import Mesh
from nerfcli.ops.cpu.modules import kernels, threads

MAX_PARTS, MAX_TALLIES = 16, 1 << 20  # the work is cut into parts, each with tallies of its own


def _call(name: str, photos: Photos, *arguments: Any) -> None:
    module = kernels()
    given = module.Photos(photos.cameras().reshape(-1, 16), photos.sheets, photos.depths, photos.pixels)
    getattr(module, name)(threads(module), given, *arguments)


def _floats(*arrays: Any) -> list[np.ndarray]:
    return [np.ascontiguousarray(array, np.float32) for array in arrays]


def _tallies(photos: Photos, tiles: int) -> np.ndarray:
    parts = min(max(MAX_TALLIES // (len(photos) * tiles**2), 4), MAX_PARTS)
    return np.zeros((parts, len(photos), tiles, tiles, TALLY), np.float32)


def find_depths(photos: Photos, mesh: Mesh) -> None:
    _call("rasterize", photos, *_floats(mesh.vertices), np.ascontiguousarray(mesh.faces, np.int32), None, None)


def rasterize(photos: Photos, mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    shown, blend = np.full(len(photos.depths), -1, np.int32), np.zeros((len(photos.depths), 3), np.float32)
    _call("rasterize", photos, *_floats(mesh.vertices), np.ascontiguousarray(mesh.faces, np.int32), shown, blend)
    return shown, blend


def agree(
    photos: Photos, points: np.ndarray, normals: np.ndarray, corrections: np.ndarray, rules: Rules
) -> tuple[Agreement, Tallies]:
    tallies, rows = _tallies(photos, corrections.shape[1]), np.empty((len(points), 9), np.float32)
    _call("agree", photos, *_floats(points, normals, corrections, rules), tallies, rows)
    return Agreement.of(rows), Tallies(tallies.sum(0))


def outlines(
    photos: Photos,
    points: np.ndarray,
    normals: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    gap: float,
    stride: float,
    tiles: int,
) -> tuple[np.ndarray, Tallies]:
    tallies, rows = _tallies(photos, tiles), np.empty((len(edges), 2), np.float32)
    ends = np.ascontiguousarray(edges, np.int32)
    _call("outlines", photos, *_floats(points, normals), ends, *_floats(weights), gap, stride, tallies, rows)
    return rows, Tallies(tallies.sum(0))
