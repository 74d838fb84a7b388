"""Comparing a mesh with photographs. It always runs on the CPU, and reference.py says what each kernel computes."""

from typing import Protocol

import numpy as np

from nerfcli.meshes.kernels import native, reference
from nerfcli.meshes.kernels.structures import Agreement, Photos, Rules, Tallies
from nerfcli.meshes.triangles import Mesh
from nerfcli.ops.cpu.modules import why_unavailable


class Kernels(Protocol):
    def find_depths(self, photos: Photos, mesh: Mesh) -> None: ...

    def rasterize(self, photos: Photos, mesh: Mesh) -> tuple[np.ndarray, np.ndarray]: ...

    def agree(
        self, photos: Photos, points: np.ndarray, normals: np.ndarray, corrections: np.ndarray, rules: Rules
    ) -> tuple[Agreement, Tallies]: ...

    def outlines(
        self,
        photos: Photos,
        points: np.ndarray,
        normals: np.ndarray,
        edges: np.ndarray,
        weights: np.ndarray,
        gap: float,
        stride: float,
        tiles: int,
    ) -> tuple[np.ndarray, Tallies]: ...


def kernels_for(backend: str) -> Kernels:
    return reference if backend == "reference" or why_unavailable() else native
