"""Telling the subject from its surroundings, and from its floor: the plane that carries it, such as a table."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from nerfcli.errors import UserError, log
from nerfcli.pipeline import Pipeline
from nerfcli.scene.fit import KIND_NAMES
from nerfcli.subject.outline import Subject
from nerfcli.subject.planes import TOLERANCE, Plane, find_planes, fit_plane, layers
from nerfcli.subject.region import Region
from nerfcli.subject.settings import Corners
from nerfcli.subject.voxels import Voxels, look

COARSE_SIDE, FINE_SIDE = 96, 160  # pixels along each side of a view
ROOM = 0.25  # of the subject's size: how far round it the second look reaches
MIN_GAZE = 0.1  # the subject's share of what the middles of the pictures show
COMPANION = 0.25  # a separate piece belongs to the subject if it has this much of the main piece's gaze
OUTSKIRTS = 0.5  # they are in frame less than this often, compared with the place that the cameras look at
WHOLE = 0.8  # a pedestal is part of the subject if its foot is in frame this often, compared with the rest
STRAYS = 0.01  # the share of a subject that may lie in the outskirts, as the tip of a thin part does
FLAT = 2  # times as much is seen on a floor as just over it, at least
MIN_EVIDENCE = 0.02  # for a floor, compared with that for the subject
PARALLEL = 0.96  # the cosine between the top of a pedestal and the ground
RIVAL = 0.05  # a second floor needs this much of the first one's evidence
ROUGHEST = 0.08  # of the subject's size: whatever is higher is no bump of the floor
MIN_HEIGHT = 2  # cells
SECTORS = 12  # a floor shows in half of these directions round the subject


class NoSubjectError(UserError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"--subject finds no clear subject: {reason}. Choose the part yourself with the crop box of "
            "`nerfcli view`, and give its --upright-box in place of --subject."
        )


@dataclass(frozen=True)
class _Cut:
    floor: Plane | None
    lift: float
    cells: np.ndarray  # [N] bool: the voxels of the subject


def _looked_at(voxels: Voxels, among: np.ndarray, outskirts: np.ndarray) -> np.ndarray | None:
    """The pieces of the cells `among` that the cameras look at. None if the main one runs into the outskirts."""
    pieces = voxels.pieces(among)
    gaze = np.bincount(pieces, voxels.attention * among)
    free = np.bincount(pieces, outskirts) <= STRAYS * np.bincount(pieces)
    if not gaze.any() or not free[gaze.argmax()]:
        return None
    return (free & (gaze >= COMPANION * gaze.max()))[pieces]


def _outskirts(voxels: Voxels, up: np.ndarray) -> np.ndarray:
    """Whether each cell lies so far aside that the pictures leave it out. Height does not count: close-ups cut feet."""
    level = voxels.points - np.outer((voxels.points - voxels.focus) @ up, up)
    return voxels.framing(level) < OUTSKIRTS * voxels.framing(voxels.focus[None])


def _cut_from(voxels: Voxels, floor: Plane, outskirts: np.ndarray) -> _Cut | None:
    """What stands on a plane. The cut rises until it clears the bumps that join the subject to its surroundings."""
    heights = floor.heights(voxels.points)
    highest = max(float(floor.heights(voxels.focus)), 2 * voxels.cell)
    for lift in np.arange(TOLERANCE * voxels.cell, highest, max(voxels.cell / 2, highest / 32)):
        cells = _looked_at(voxels, heights > lift, outskirts)
        if cells is not None:
            return _Cut(floor, float(lift), cells)
    return None


def _aside(voxels: Voxels, floor: Plane, cells: np.ndarray) -> np.ndarray:
    """How far each cell is from the nearest of `cells`, seen from above. Infinite beyond two cells."""
    plan = voxels.points @ floor.axes[:2].T
    return KDTree(plan[cells]).query(plan, distance_upper_bound=2 * voxels.cell)[0]


def _without_apron(voxels: Voxels, cut: _Cut) -> _Cut:
    """The cut, raised past what spreads round the subject's foot and is no higher than the floor is rough."""
    assert cut.floor
    heights = cut.floor.heights(voxels.points)
    most = ROUGHEST * np.ptp(voxels.points[cut.cells], axis=0).max()
    bumps = heights[~cut.cells & (np.abs(heights) < most)]
    rough = min(max(2 * np.quantile(bumps, 0.95) if len(bumps) else 0, 1.5 * voxels.cell), most)
    body = _looked_at(voxels, cut.cells & (heights > rough), np.zeros_like(cut.cells))
    if body is None:
        return cut
    apron = cut.cells & (heights <= rough) & (_aside(voxels, cut.floor, body) > 0.6 * voxels.cell)
    return _Cut(cut.floor, float((heights[apron] + voxels.cell / 2).max(initial=cut.lift)), body)


def _is_clear(voxels: Voxels, cut: _Cut) -> bool:
    tall = not cut.floor or np.ptp(cut.floor.heights(voxels.points[cut.cells])) >= MIN_HEIGHT * voxels.cell
    return bool(tall and voxels.attention[cut.cells].sum() >= MIN_GAZE * voxels.attention.sum())


def _evidence(voxels: Voxels, cut: _Cut) -> float:
    """How much of a flat surface shows round the subject's foot. 0 if it does not stand on one."""
    assert cut.floor
    heights = cut.floor.heights(voxels.points)
    lowest = heights[cut.cells].min()
    apart = np.isinf(_aside(voxels, cut.floor, cut.cells & (np.abs(heights - lowest - 2 * voxels.cell) < voxels.cell)))
    on, over = (layer & apart for layer in layers(heights, voxels.cell))
    foot = voxels.points[cut.cells & (heights < lowest + 2 * voxels.cell)].mean(0)
    x, y = cut.floor.axes[:2] @ (voxels.points[on] - foot).T
    sectors = np.bincount((np.arctan2(y, x) / (2 * np.pi) % 1 * SECTORS).astype(int))
    if lowest > cut.lift + 3 * voxels.cell or np.count_nonzero(sectors >= 3) < SECTORS / 2:
        return 0
    return max(float(voxels.weight[on].sum() - FLAT * voxels.weight[over].sum()), 0)


def _cut_from_a_plane(voxels: Voxels) -> _Cut | None:
    """The cut from the nearest floor, or from a lower one if the pictures show the foot of what stands on that."""
    tried = (_cut_from(voxels, plane, _outskirts(voxels, plane.normal)) for plane in find_planes(voxels))
    cuts = [(_evidence(voxels, cut), cut) for cut in tried if cut and _is_clear(voxels, cut)]
    if not cuts:
        return None
    (most, best), *others = sorted(cuts, key=lambda pair: -pair[0])
    if most < MIN_EVIDENCE * voxels.weight[best.cells].sum():
        return None
    for evidence, other in others:
        assert best.floor and other.floor
        drop = float(other.floor.heights(voxels.focus) - best.floor.heights(voxels.focus))
        apart = abs(drop) > ROUGHEST * np.ptp(voxels.points[best.cells], axis=0).max()  # or else it is the same floor
        upper, lower = (best, other) if drop > 0 else (other, best)
        if evidence > RIVAL * most and apart and best.floor.normal @ other.floor.normal > PARALLEL:
            assert lower.floor
            foot = lower.cells & (lower.floor.heights(voxels.points) < abs(drop) / 3)
            whole = foot.any() and voxels.framed[foot].mean() >= WHOLE * voxels.framed[upper.cells].mean()
            best = lower if whole else upper
    return best


def _level_cut(voxels: Voxels, up: np.ndarray) -> _Cut | None:
    """With no plane to go by: the lowest cut, level with the scene, that sets the subject free."""
    bottom = float((voxels.points @ up).min()) - voxels.cell
    cut = _cut_from(voxels, Plane(up, bottom), _outskirts(voxels, up))
    if not cut or not _is_clear(voxels, cut):
        return None
    level = bottom + cut.lift
    touches = voxels.near(cut.cells, 1)[voxels.points @ up <= level].any()
    return _Cut(Plane(up, level) if touches else None, 0, cut.cells)


def _closer(pipeline: Pipeline, subject: Subject, coarse: Voxels, side: int, flat: bool) -> Subject:
    """The same subject after a look at it alone, which finds thin parts and a lower cut."""
    voxels = look(pipeline, subject.region.grown(ROOM * subject.region.longest), side, exact=True)
    if not voxels:
        return subject
    floor, cut = subject.floor, None
    rim = ~voxels.region.grown(-3 * voxels.cell).contains(voxels.region.low.new_tensor(voxels.points)).cpu().numpy()
    if floor and flat:
        points, weights = np.vstack([coarse.points, voxels.points]), np.hstack([coarse.weight, voxels.weight])
        apart = subject.outside(voxels.region.low.new_tensor(points)).cpu().numpy() > 0
        if (near := apart & (np.abs(floor.heights(points)) < 1.5 * coarse.cell)).sum() >= 3:
            floor = fit_plane(points[near], weights[near], weights[near], voxels) or floor
    if floor:
        cut = _cut_from(voxels, floor, rim)
        cut = cut and _without_apron(voxels, cut)
    elif not pipeline.frame.contracted:
        cut = _Cut(None, 0, np.ones_like(rim))
    elif (cells := _looked_at(voxels, np.ones_like(rim), rim)) is not None:
        cut = _Cut(None, 0, cells)
    if not cut:
        return subject
    return Subject.of(voxels, cut.cells, cut.floor, cut.lift, subject.searched, subject.level)


def find_subject(
    pipeline: Pipeline, box: Corners | None = None, upright_box: Corners | None = None, coarse: bool = False
) -> Subject:
    """The subject within a box, by default the scene's own. Raises `NoSubjectError` if there is no clear one.

    `coarse` takes about a second, and may miss thin parts.
    """
    kind, searched = pipeline.config.scene.kind, Region.of(pipeline, box, upright_box)
    if kind not in ("object", "unbounded") and not (box or upright_box):
        raise NoSubjectError(f"this is {KIND_NAMES[kind]}, and its cameras circle nothing")
    photographs = int(pipeline.cameras.sizes.max())
    voxels = look(pipeline, searched, min(COARSE_SIDE, photographs)) if (searched.high > searched.low).all() else None
    if not voxels:
        raise NoSubjectError("the cameras see no surface " + ("inside the box" if box or upright_box else "near them"))
    level, flat = pipeline.frame.upright_to_field.rotation.T, None
    if kind == "object":  # the photographs' transparency has cut it free already
        cut: _Cut | None = _Cut(None, 0, np.ones(len(voxels.points), bool))
    else:
        flat = _cut_from_a_plane(voxels)
        cut = _without_apron(voxels, flat) if flat else _level_cut(voxels, level[2])
    if not cut:
        raise NoSubjectError("nothing in the middle of the pictures stands apart from its surroundings")
    subject = Subject.of(voxels, cut.cells, cut.floor, cut.lift, searched, level)
    if coarse:
        return subject
    if cut.floor and not flat:
        log.warning("No flat floor or table shows round the subject, so it is cut level with the scene.")
    return _closer(pipeline, subject, voxels, min(FINE_SIDE, 2 * photographs), bool(flat))
