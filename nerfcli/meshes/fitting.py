"""Moving a mesh until it looks as the photographs do (after Vu et al. 2012, with steps of Gauss and Newton).

Three things act on each vertex, along its normal: the views' colours, which agree on a pattern only at its true depth;
the outlines, which hold what is plain; and the stiffness of a thin plate, which spans what neither says anything of.
"""

import time
from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from tqdm import tqdm

from nerfcli.meshes.alignment import Alignment, level
from nerfcli.meshes.cleaning import without_islands
from nerfcli.meshes.kernels import Kernels
from nerfcli.meshes.kernels.structures import OFFSET, Agreement, Photos, Rules, Tallies
from nerfcli.meshes.photos import pixels_in_a_cell, reduced
from nerfcli.meshes.plate import Plate
from nerfcli.meshes.remeshing import remeshed, with_dents_filled
from nerfcli.meshes.triangles import Mesh
from nerfcli.subject.region import Grid

ROUNDS, MAX_ROUNDS = 16, 64
MOST_WORK = 8e6  # vertices times rounds, for a mesh of very many cells
DENTS_AFTER, ROUNDS_OF_A_MESH = 2, 4  # then its faces are made afresh
PIXELS_IN_A_CELL = 1.5
COARSE, COARSE_ROUNDS = 3, 5  # the reduction at which the cameras move before the mesh does
TILES = 10
RULES = Rules(tolerance=1, least_cosine=0.25, margin=0, noise=0.02, brighter=2.5, squarings=0)
LEAST_NOISE = 0.004  # of a colour
MISFIT = 0.7  # cells, by which a pattern may be off in a sound surface
# The weights of a vertex's terms are inverse squares of their errors, in cells.
STIFFNESS, LEAST_SMOOTH = 120, 0.02  # with none at all, each vertex would follow its own noise
KNEE, PLAIN_KNEE = 0.02, 0.05  # curvatures from which the plate yields
PATTERN_WEIGHT, MOST_PATTERN = 3, 4
OUTLINE_WEIGHT, MOST_OUTLINE, OUTLINE_GAP = 1.2, 0.5, 40
PLAIN, PATTERNED = 0.15, 1.0  # a pattern's weights below which a dent is filled, and at which outlines count half
SHEEN = 4  # a pattern that is weaker than so many times the outlines near it counts for little
FARTHEST = 16  # cells from which a gentle slope of colour pulls
FIRST_STRIDE, LAST_STRIDE = 1.5, 0.6
DENT_RADIUS = 0.094  # of the box's size
UNLIKE, TENSION = 0.05, 11  # colours that differ by more draw a ridge in; much more tension crumples the plate
ROUGH, MOST_DOUBT = 0.36, 22  # a field's noise, at 256 cells, from which patterns are doubted most
RIDGE, WIRE = 0.02, 0.12  # curvatures, for radii of about 15 and 2.5 cells
BROADLY = 4  # cells
FIELD_ROUNDS = 3  # without photographs


def _schedule(rounds: int, seconds: float | None) -> Iterator[float]:
    """How far the fit has come at the start of each round, from 0 to 1."""
    started, done = time.monotonic(), 0
    with tqdm(
        desc="Fitting the surface", total=100, bar_format="{l_bar}{bar}| {remaining}", disable=None, leave=False
    ) as bar:
        while (fraction := max(done / rounds, (time.monotonic() - started) / seconds if seconds else 0)) < 1:
            bar.update(100 * fraction - bar.n)
            yield fraction
            done += 1


def _noise(found: Agreement, rules: Rules) -> float:
    """How far the views' colours usually differ."""
    variances = found.variance[found.views > 2] - rules.noise**2
    return float(np.sqrt(np.median(variances).clip(min=0) + LEAST_NOISE**2)) if len(variances) else rules.noise


def _broadly(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of the values within a few cells of each point, which is as far as a plate spans with ease."""
    voxels = (points / max(BROADLY, points.max() / 128)).astype(np.int32)
    shape = voxels.max(0) + 1
    places = np.ravel_multi_index(voxels.T, shape)
    sums = (np.bincount(places, it, shape.prod()).reshape(shape) for it in (values, np.ones_like(values)))
    total, count = (ndimage.gaussian_filter(it, 1, truncate=2).ravel()[places] for it in sums)
    return total / count


def _wires(plate: Plate) -> np.ndarray:
    """1 where the surface is tightly curved, and faces every way within a few cells."""
    tight = plate.spread(plate.curvature(), 6) < -WIRE
    facing = np.linalg.norm([_broadly(plate.skin.vertices, along) for along in plate.normals.T], axis=0)
    return (2 * plate.spread((tight & (facing < 0.35)).astype(np.float32), 4)).clip(max=1)


def _seen_through(photos: Photos, points: np.ndarray, beyond: float) -> np.ndarray:
    """Whether some view looks past each point to a surface so far behind it, or to none."""
    through = np.zeros(len(points), bool)
    for view, camera in enumerate(photos.cameras()):
        placed = points @ camera[:3, :3].T + camera[:3, 3]
        framed = ((placed[:, :2] > 0) & (placed[:, :2] < placed[:, 2:] * photos.sizes[view])).all(1)
        x, y = (placed[framed, :2] / placed[framed, 2:]).astype(int).clip(max=photos.sizes[view] - 1).T
        through[framed] |= photos.picture(photos.depths, view)[y, x] > placed[framed, 2] + beyond
    return through


def _without_dents(plate: Plate, size: np.ndarray, radius: float, photos: Photos, patterned: np.ndarray) -> Mesh:
    """A field sinks in under a plain colour, deeper than a plate can climb. No pattern or outline supports that."""
    tree = KDTree(plate.skin.vertices, balanced_tree=False)

    def may_fill(points: np.ndarray) -> np.ndarray:
        allowed = ~_seen_through(photos, points, max(1.5 * radius, 4))
        allowed[allowed] = patterned[tree.query(points[allowed], eps=0.5)[1]] < PLAIN
        return allowed

    return with_dents_filled(plate.mesh, size, radius, may_fill)


def _afresh(mesh: Mesh, grid: Grid) -> Plate:
    fresh = remeshed(mesh, grid.size)  # a sliver may slip between the cells
    return Plate(without_islands(fresh, np.ones(len(fresh.vertices), bool)) if len(fresh.faces) else mesh, grid)


def _align_coarsely(kernels: Kernels, photos: Photos, plate: Plate, alignment: Alignment) -> None:
    """Move the cameras alone, in small pictures, where an error of a few cells is a pixel."""
    some, corrections = slice(None, None, len(plate.normals) // 30_000 + 1), photos.no_corrections(TILES)
    small, rules = reduced(photos, [COARSE] * len(photos)), RULES._replace(tolerance=COARSE)
    kernels.find_depths(small, plate.skin)
    for number in range(COARSE_ROUNDS):
        tallies = kernels.agree(small, plate.skin.vertices[some], plate.normals[some], corrections, rules)[1]
        if number:
            alignment.step(small, tallies)
        level(corrections, tallies, 1)


class _Fit:
    def __init__(self, kernels: Kernels, mesh: Mesh, grid: Grid, photos: Photos, doubt: float, blur: float) -> None:
        self.kernels, self.grid, self.photos, self.plate = kernels, grid, photos, Plate(mesh, grid)
        self.alignment, self.corrections = Alignment(photos, grid.size), photos.no_corrections(TILES)
        self.rules, self.patterned, self.doubt, self.blur = RULES, np.zeros(0), doubt, blur
        self.coarseness = max(256 / float(grid.size.max()), 1)  # in a large cell, shading passes for a pattern
        _align_coarsely(kernels, photos, self.plate, self.alignment)

    def _pattern(self, found: Agreement) -> tuple[np.ndarray, np.ndarray]:
        """Each vertex's weight, and the move that the colours ask for."""
        spread = self.plate.spread
        coherence = spread(found.coherent, 2) / (spread(found.contrast, 2) + 1e-12)
        weights = found.stiffness / spread(found.variance) * coherence
        self.patterned = _broadly(self.plate.skin.vertices, weights / (1 + weights / 10))
        reach = (1 / (weights + 1e-9)).clip(1, FARTHEST)  # a steep slope of colour holds for a pixel only
        weights = PATTERN_WEIGHT / self.coarseness * weights
        moves = (found.pull / (found.stiffness + 1e-12)).clip(-reach, reach)
        return weights / (1 + weights * self.doubt / MOST_PATTERN), moves

    def _outlines(self, stride: float) -> tuple[np.ndarray, np.ndarray, Tallies]:
        """Each vertex's weight and pull. In a pattern the strongest edge is seldom the outline."""
        plate, points = self.plate, self.plate.skin.vertices
        plain = OUTLINE_WEIGHT / (1 + (self.patterned[plate.edges[:, 0]] / PATTERNED) ** 2)
        found, tallies = self.kernels.outlines(
            self.photos, points, plate.normals, plate.edges, plain, OUTLINE_GAP, stride, TILES
        )
        weights, pulls = (np.bincount(plate.edges.ravel(), it.repeat(2) / 2, len(points)) for it in found.T)
        # Every view has an outline on the tip of a spike, which would hold it there.
        share = 1 / (1 + plate.spread(weights) / MOST_OUTLINE)
        return share * weights, share * pulls, tallies

    def step(self, stiffness: float, stride: float) -> None:
        plate, points = self.plate, self.plate.skin.vertices
        self.kernels.find_depths(self.photos, plate.skin)
        found, by_color = self.kernels.agree(self.photos, points, plate.normals, self.corrections, self.rules)
        self.rules = self.rules._replace(noise=_noise(found, self.rules))
        weights, moves = self._pattern(found)
        held, drawn, by_outline = self._outlines(stride)
        if self.corrections[..., OFFSET].any():
            self.alignment.step(self.photos, Tallies(by_color.values / 2 + by_outline.values))
        level(self.corrections, by_color, TILES)  # exposure alone: how a hollow's shading moves tells its depth

        # A highlight moves as a pattern under the surface would. Only in a hollow is there nothing better to go by.
        outlined = _broadly(points, held)
        weights *= weights / (weights + SHEEN * outlined + 1e-9)
        # What sticks out and has another colour in every view is not there: they see what lies behind it.
        unlike = plate.spread(found.variance - MISFIT**2 * found.contrast, 3) - self.rules.noise**2
        curvature = plate.spread(plate.curvature(), 3)
        sticking_out = (-curvature - RIDGE * self.coarseness).clip(0, 0.15)
        drawn -= TENSION * min(stiffness / STIFFNESS, 1) * sticking_out * (unlike / UNLIKE**2 - 0.7).clip(0, 1)
        # The floor at a subject's foot has a pattern too, and would draw the rim out into a skirt.
        clear = (np.minimum(points, self.grid.size - points).min(1) / 1.5 - 0.5).clip(0, 1)
        # A hollow that few views look into has little to hold it, and would be drawn shut.
        yielding = 1 - 0.9 * np.exp(-plate.spread(found.views) / 8)
        knees = KNEE + (PLAIN_KNEE - KNEE) / (1 + (self.patterned / PLAIN) ** 2)
        knees[curvature > 0.01] /= self.blur**0.5  # a crease between two parts stays, however large the pixels
        # A wire is too thin to show a pattern or two outlines, so it stays where the field put it.
        free = 1 - _wires(plate)
        weights, pulls = clear * (weights + held) + 10 * (1 - free), free * clear * (weights * moves + drawn)
        plate.bend(weights, pulls, free * stiffness * self.blur * yielding, knees)


def fitted(
    kernels: Kernels, mesh: Mesh, grid: Grid, photos: Photos, smooth: float, noise: float, seconds: float | None = None
) -> Mesh:
    """`mesh` is closed, and in the grid's cells. The photographs' projections are moved too.

    `noise` is the cells by which the field's views disagree on it. The less they do, the more of its relief is true.
    """
    started, side = time.monotonic(), float(grid.size.max())
    # It is highlights and wrong poses that make a field's views disagree, and no number of views averages those out.
    doubt = 1 + MOST_DOUBT * min(noise * min(256 / side, 1) / ROUGH, 1) ** 6
    radius = DENT_RADIUS * side * min(noise * 256 / side / ROUGH + 0.1, 1) ** 2
    stiffness = (smooth**2 + LEAST_SMOOTH) * STIFFNESS * np.clip((noise / 0.27) ** 3, 0.1, 1)
    pixels = pixels_in_a_cell(photos, mesh.vertices)
    blur = float(np.clip(np.median(pixels) / 1.3, 0.3, 1)) ** -4  # stiffens the plate, as no relief under a pixel shows
    fit = _Fit(kernels, mesh, grid, reduced(photos, pixels / PIXELS_IN_A_CELL), doubt, blur)
    rounds = MAX_ROUNDS if seconds else min(max(int(MOST_WORK / len(fit.plate.normals)), 2), ROUNDS)
    for number, fraction in enumerate(_schedule(rounds, seconds and max(seconds - time.monotonic() + started, 1e-9))):
        if number == DENTS_AFTER and fraction < 0.7:
            fit.plate = _afresh(_without_dents(fit.plate, grid.size, radius, fit.photos, fit.patterned), grid)
        elif number > DENTS_AFTER and (number - DENTS_AFTER) % ROUNDS_OF_A_MESH == 0:
            fit.plate = _afresh(fit.plate.mesh, grid)
        fit.step(stiffness, FIRST_STRIDE + fraction * (LAST_STRIDE - FIRST_STRIDE))
    return fit.plate.mesh


def smoothed(mesh: Mesh, grid: Grid, smooth: float, noise: float) -> Mesh:
    """The same plate, held only by where the field put it. That is off by about `noise` cells."""
    plate, weight = Plate(mesh, grid), 1 / (4 * noise**2 + 0.02)
    for _ in range(FIELD_ROUNDS):
        count = len(plate.normals)
        plate.bend(np.full(count, weight), np.zeros(count), smooth**2 * STIFFNESS, PLAIN_KNEE)
    return plate.mesh
