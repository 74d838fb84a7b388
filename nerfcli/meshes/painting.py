"""Colours of a surface from its photographs.

Each photograph is first warped onto the others, tile by tile (Zhou and Koltun 2014), and brought to their colours,
which takes out its exposure and its broad highlights. No seam then shows, so each place can take the few views that
show it best (Waechter et al. 2014).
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from nerfcli.meshes.alignment import blurred, level
from nerfcli.meshes.kernels import Kernels
from nerfcli.meshes.kernels.structures import SHIFT, TRUST, Photos, Rules, Tallies
from nerfcli.meshes.triangles import Mesh, chunks
from nerfcli.subject.region import Grid

MAX_TILES, MOST_POINTS = 32, 100_000
WHOLE_ROUNDS, TILED_ROUNDS = 6, 2
RULES = Rules(tolerance=1, least_cosine=0.05, margin=3, noise=0.05, brighter=2, squarings=0)
SQUARINGS = 1
WARP_TILES, LONGEST_SHIFT = 1.5, 1.0  # how far a shift is shared, and its most pixels in a round
LEVEL_TILES = 0.7
STRANGE = 0.1  # a tile whose colour is this far from the others' counts half: a passer-by, a shadow or a highlight
UNDERSIDE = -0.3  # the upward part of its normals is less
BLENDING = 40  # rounds in which borrowed colours run into each other


def _warp(photos: Photos, corrections: np.ndarray, tallies: Tallies) -> None:
    matrix, right = (blurred(part, WARP_TILES) for part in tallies.equations)
    damping = 0.05 * np.trace(matrix, axis1=3, axis2=4).mean((1, 2), keepdims=True) + 1e-6
    shift = np.linalg.solve(matrix + damping[..., None, None] * np.eye(2), right[..., None])[..., 0]
    corrections[..., SHIFT] += shift.clip(-LONGEST_SHIFT, LONGEST_SHIFT) / photos.sizes[:, None, None]


def _ordinary(tallies: Tallies) -> np.ndarray:
    """Little for a tile whose colour is far from the other views', and for those beside it."""
    residual = blurred(tallies.residual, 0.5)
    strange = np.square(residual[..., :3] / (residual[..., 3:] + 1e-3)).sum(-1) / STRANGE**2
    return 1 / (1 + ndimage.maximum_filter(strange, 3, axes=(1, 2)) ** 2)


def _sharpness(tallies: Tallies) -> np.ndarray:
    """A tile that is blurred, far or askew has less of the pattern that the views share."""
    tiles = blurred(tallies.likeness, 1)
    alike, contrast = np.moveaxis(tiles + 0.2 * tiles.mean((1, 2), keepdims=True) + 1e-9, -1, 0)
    return (alike / contrast).clip(0.05, 2)


def _corrections(kernels: Kernels, photos: Photos, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Whole pictures are evened out first. Tiles follow once no passer-by is left in what they are compared with."""
    tiles = int(np.clip(np.sqrt(len(points)) / 10, 4, MAX_TILES))
    corrections = photos.no_corrections(tiles)
    for number in range(WHOLE_ROUNDS + TILED_ROUNDS):
        some = slice(None, None, len(points) // 30_000 + 1 if number < WHOLE_ROUNDS else 1)
        tallies = kernels.agree(photos, points[some], normals[some], corrections, RULES)[1]
        if number < WHOLE_ROUNDS:
            corrections[..., TRUST] = _ordinary(tallies)
        if number:
            _warp(photos, corrections, tallies)
        level(corrections, tallies, tiles if number < WHOLE_ROUNDS else LEVEL_TILES)
    corrections[..., TRUST] *= _sharpness(tallies)
    return corrections


class Painter:
    """Everything is in the grid's cells. `mesh` is closed, and hides from each view what lies behind it."""

    def __init__(self, kernels: Kernels, photos: Photos, mesh: Mesh, grid: Grid, up: np.ndarray) -> None:
        self._kernels, self._photos, self._grid = kernels, photos, grid
        normals = mesh.normals()
        skin = np.asarray(~grid.on_walls(mesh.vertices).any(1))
        kernels.find_depths(photos, Mesh(mesh.vertices, mesh.faces[skin[mesh.faces].any(1)]))
        some = np.flatnonzero(skin)[:: skin.sum() // MOST_POINTS + 1]
        self._corrections = _corrections(kernels, photos, mesh.vertices[some], normals[some])

        colors, self.views = self._seen(mesh.vertices, normals, 0)
        seen = self.views > 0
        self._plain = np.median(colors[seen], 0) if seen.any() else np.full(3, 0.5)
        colors[~seen] = self._plain
        gaps = np.flatnonzero(~seen & skin & (normals @ up > UNDERSIDE))
        if seen.any():
            known = np.flatnonzero(seen)[:: seen.sum() // 20_000 + 1]
            colors[gaps] = colors[known[KDTree(mesh.vertices[known]).query(mesh.vertices[gaps], eps=0.5)[1]]]
        blending = mesh.neighbour_mean()[~seen & skin]
        for _ in range(BLENDING):
            colors[~seen & skin] = blending @ colors
        self._colors, self._tree = colors, KDTree(mesh.vertices, balanced_tree=False, compact_nodes=False)

    def _seen(self, points: np.ndarray, normals: np.ndarray, slack: float) -> tuple[np.ndarray, np.ndarray]:
        rules = RULES._replace(tolerance=RULES.tolerance + slack, squarings=SQUARINGS)
        parts = zip(chunks(points, 1 << 20), chunks(normals, 1 << 20), strict=True)
        found = [self._kernels.agree(self._photos, *part, self._corrections, rules)[0][:2] for part in parts]
        colors, views = map(np.concatenate, zip(*found, strict=True))
        return colors, views * ~self._grid.on_walls(points).any(1)

    def colors(self, points: np.ndarray, normals: np.ndarray, slack: float = 0) -> np.ndarray:
        """[P, 3] uint8, for points within `slack` of the surface.

        Unseen points take after the seen ones near them. An underside, and whatever closes a cut, is plain.
        """
        colors, views = self._seen(points, normals, slack)
        colors[views == 0] = self._colors[self._tree.query(points[views == 0], eps=1)[1]]
        return np.rint(255 * colors.clip(0, 1)).astype(np.uint8)
