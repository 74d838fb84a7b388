"""Quadrics that are fitted to overlapping patches of a mesh, and blended.

This follows multi-level partition of unity (Ohtake et al. 2003), but the fits are robust, and they move vertices. A
patch ignores what faces another way, so edges stay sharp. Where large patches do not fit, smaller ones take over.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from nerfcli.meshes.triangles import Mesh, chunks, unit

# Each size of patch as a share of the mesh's longest side, and its share of the tolerance. Only a surface that is
# smooth far and wide is flattened in full, so a carving keeps its detail.
SCALES = ((1 / 4, 1.0), (1 / 8, 0.8), (1 / 16, 0.45), (1 / 32, 0.25))
GUIDE = 1 / 20  # the size of the patches that give the surface's direction
# Each pair of cosines is where something counts in full, and where not at all.
WIDE, NARROW = (0.75, 0.45), (0.93, 0.8)  # between a patch and the vertices that it is fitted to
ALONG = (0.96, 0.88)  # between the quadric and a vertex that it moves
PARALLEL = 0.99
SMOOTH = (0.65, 0.5)  # the share of a patch that is parallel to its quadric, at which it counts in full and not at all
AT_ONCE = 1 << 14  # vertices
MIN_RADIUS = 4  # edges of the mesh
SAMPLES = 100  # vertices that a flat patch is fitted to
BLENDED = 6  # patches at each vertex
REWEIGHTINGS = 4
RIDGE = 1e-4 * np.eye(6, dtype=np.float32)


def fade(values: np.ndarray, full: float, none: float) -> np.ndarray:
    """1 at `full` and beyond, falling smoothly to 0 at `none`."""
    share = ((values - none) / (full - none)).clip(0, 1)
    return share * share * (3 - 2 * share)


def _monomials(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], -1)


def _slopes(terms: np.ndarray, bend: np.ndarray, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The gradient [..., 3] of the quadric of `_Patches`, which points outward."""
    _, by_x, by_y, xx, xy, yy = np.moveaxis(terms, -1, 0)
    return np.stack([-(by_x + 2 * xx * x + xy * y), -(by_y + xy * x + 2 * yy * y), 1 + 2 * bend * z], -1)


def frames(normals: np.ndarray) -> np.ndarray:
    """[P, 3, 3] with the normals as their last rows."""
    across = unit(np.cross(normals, np.eye(3, dtype=normals.dtype)[np.abs(normals).argmin(1)]))
    return np.stack([across, np.cross(normals, across), normals], 1)


@dataclass(frozen=True)
class _Patches:
    """Lengths are in radii of a patch."""

    middles: np.ndarray  # [P, 3]
    axes: np.ndarray  # [P, 3, 3]
    terms: np.ndarray  # [P, 6]: z + bend z^2, as multiples of the monomials of x and y
    bend: np.ndarray  # [P]: half of the greatest curvature, with which a sphere or a cylinder fits exactly
    quality: np.ndarray  # [P] from 0 to 1

    @classmethod
    def fit(cls, points: np.ndarray, normals: np.ndarray, tolerance: float, facing: tuple[float, float]) -> Self:
        """`points` are an even sample of the surface, with SAMPLES in a flat patch."""
        cubes = np.floor(2 * (points - points.min(0))).astype(np.int64) @ [1 << 40, 1 << 20, 1]
        sides = (normals * (np.abs(normals) == np.abs(normals).max(1, keepdims=True))).sum(1) > 0  # of a thin wall
        centres, tree, parts = np.unique(2 * cubes + sides, return_index=True)[1], KDTree(points), []
        for some in chunks(centres, 2048):
            distances, near = tree.query(points[some], 2 * SAMPLES, distance_upper_bound=1)
            window = (1 - distances.clip(max=1) ** 2).astype(np.float32)
            offsets, around = points.take(near, 0, mode="clip") - points[some, None], normals.take(near, 0, mode="clip")
            normal = normals[some]
            for _ in range(3):
                weights = window * fade((around @ normal[..., None])[..., 0], *facing)
                normal = unit((weights[:, None] @ around)[:, 0])
            axes = frames(normal)
            x, y, heights = np.moveaxis(offsets @ axes.swapaxes(-1, -2), -1, 0)
            design, trusted, bend = _monomials(x, y), weights, np.zeros_like(x[:, :1])
            for _ in range(REWEIGHTINGS):
                weighted = design.swapaxes(-1, -2) * trusted[:, None]
                bent = heights + bend * heights**2
                terms = np.linalg.solve(weighted @ design + RIDGE, weighted @ bent[..., None])
                misses = np.abs((design @ terms)[..., 0] - bent) / tolerance
                xx, xy, yy = np.moveaxis(terms[:, 3:], 1, 0)
                fitted, bend = bend, -(xx + yy + np.copysign(np.hypot(xx - yy, xy), xx + yy)) / 2
                trusted = weights / (1 + misses**2)
            total = weights.sum(1).clip(min=1e-9)
            fitting = fade((weights * misses.clip(max=2) ** 2).sum(1) / total, 0.3, 0.6)
            # A quadric can pass near both faces of an edge, but it cannot take their directions.
            rising = _slopes(terms[:, None, :, 0], fitted, x, y, heights)
            cosines = np.einsum("pki,pki->pk", rising, around @ axes.swapaxes(-1, -2)) / np.sqrt(
                np.einsum("pki,pki->pk", rising, rising)
            )
            fitting *= fade((weights * (cosines > PARALLEL)).sum(1) / total, *SMOOTH)
            # A rod or a rim fills too little of a patch to show which way it curves.
            parts.append((axes, terms[..., 0], fitted[:, 0], fitting * fade(total / (SAMPLES / 2), 0.55, 0.35)))
        return cls(points[centres], *map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.middles)

    def around(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, ...]:
        """For the K patches round each of V points: a weight [V, K], their quality, normal and distance."""
        distances, near = self.tree.query(points, BLENDED + 1, distance_upper_bound=1)
        # The window closes at the nearest patch that is left out, so that no seam shows where the choice changes.
        window = (1 - distances[:, :-1].clip(max=1) / distances[:, -1:].clip(1e-9, 1)).astype(np.float32)
        near = near[:, :-1].clip(max=len(self.middles) - 1)
        axes, terms, bend = self.axes[near], self.terms[near], self.bend[near]
        x, y, z = np.einsum("vkij,vkj->ivk", axes, points[:, None] - self.middles[near])
        rising = _slopes(terms, bend, x, y, z)
        steepness = np.sqrt(np.einsum("vki,vki->vk", rising, rising)).clip(min=0.1)
        gaps = (np.einsum("vkt,vkt->vk", _monomials(x, y), terms) - z - bend * z * z) / steepness
        outward = np.einsum("vki,vkij->vkj", rising / steepness[..., None], axes)
        return window * fade(np.einsum("vkj,vj->vk", outward, normals), 0.6, 0.2), self.quality[near], outward, gaps


@dataclass(frozen=True)
class Sampler:
    """Fits patches of any size to even samples of a mesh's vertices."""

    free: np.ndarray  # the vertices that may move
    shuffled: np.ndarray  # the same
    area: float  # of a vertex
    size: float  # the mesh's longest side

    @classmethod
    def of(cls, mesh: Mesh, free: np.ndarray) -> Self:
        area, size = float(mesh.areas().sum()) / len(mesh.vertices), float(np.ptp(mesh.vertices, axis=0).max())
        return cls(free, np.random.default_rng(0).permutation(free), area, size)

    @property
    def least_radius(self) -> float:
        return MIN_RADIUS * self.area**0.5

    def _fitted(
        self, vertices: np.ndarray, normals: np.ndarray, radius: float, tolerance: float, facing: tuple[float, float]
    ) -> _Patches:
        sample = self.shuffled[: int(len(self.free) * SAMPLES * self.area / (np.pi * radius**2)) + 1]
        return _Patches.fit(vertices[sample] / radius, normals[sample], tolerance / radius, facing)

    def directions(self, vertices: np.ndarray, normals: np.ndarray, tolerance: float) -> np.ndarray:
        """Normals as small patches have them: relief then has no slope of its own, but a shoulder or a bevel has."""
        radius, normals = max(GUIDE * self.size, self.least_radius), normals.copy()
        patches = self._fitted(vertices, normals, radius, tolerance, NARROW)
        for some in chunks(self.free, AT_ONCE):
            window, quality, outward, _ = patches.around(vertices[some] / radius, normals[some])
            normals[some] = unit(np.einsum("vk,vkj->vj", window * (quality + 0.02), outward) + 0.002 * normals[some])
        return normals

    def onto_patches(self, vertices: np.ndarray, normals: np.ndarray, tolerance: float, done: np.ndarray) -> np.ndarray:
        """The move [V, 3] of each vertex onto the largest patches that fit round it, less the share that is `done`."""
        moves, left = np.zeros_like(vertices), 1 - done
        for radius, allowed in ((extent * self.size, share * tolerance) for extent, share in SCALES):
            if radius < self.least_radius:
                break
            patches = self._fitted(vertices, normals, radius, allowed, WIDE)
            for some in chunks(self.free[left[self.free] > 0.01], AT_ONCE):
                window, quality, outward, gaps = patches.around(vertices[some] / radius, normals[some])
                along = fade(np.einsum("vkj,vj->vk", outward, normals[some]), *ALONG)
                weights = window * quality * along * fade(np.abs(gaps) * radius, 1.5 * allowed, 3 * allowed)
                total = weights.sum(1).clip(min=1e-9)
                share = left[some] * fade(total / window.sum(1).clip(min=0.05), 0.6, 0)
                moves[some] += np.einsum("vk,vkj->vj", weights * gaps, outward) * (radius * share / total)[:, None]
                left[some] -= share
        # A robust fit sides with the majority of a patch, which may lie under its mean.
        moved = (1 - done - left)[:, None] * normals
        return moves + moved * max(-float((moves * normals).sum() / max((moved * normals).sum(), 1)), 0)
