"""Removing what does not belong to the subject, and faces that a mesh can do without."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import fast_simplification
import numpy as np
from scipy import ndimage

from nerfcli.meshes.triangles import Mesh, area_vectors, chunks, components

ISLAND = 0.005  # of the largest piece's area
CRUMB = 0.1  # of the longest piece's length
ENOUGH_WITNESSES = 6


def without_guesses(mesh: Mesh, seen: np.ndarray) -> Mesh:
    """Drop each patch of vertices not `seen` that runs into an open rim. Enclosed ones are gaps worth keeping shut."""
    start, end = Mesh(mesh.vertices, mesh.faces[~seen[mesh.faces].all(1)]).edges()
    hidden = ~seen[start] & ~seen[end]
    patches = components(start[hidden], end[hidden], len(seen))
    dropped = np.isin(patches, patches[mesh.border() & ~seen])
    return mesh.select(~dropped[mesh.faces].any(1))


def without_islands(mesh: Mesh, seen: np.ndarray) -> Mesh:
    """Drop pieces of which little is `seen`, and bubbles inside the others."""
    pieces = mesh.pieces()
    areas = np.bincount(pieces, mesh.areas() * seen[mesh.faces[:, 0]])
    triangles = (mesh.vertices[faces].astype(np.float64) for faces in chunks(mesh.faces))
    volumes = np.bincount(pieces, np.concatenate([(area_vectors(part) * part[:, 0]).sum(1) for part in triangles]))
    bubbles = (volumes < 0) & (np.bincount(pieces, mesh.border()[mesh.faces].any(1)) == 0)
    bubbles[areas.argmax()] = False  # a room is a bubble too
    return mesh.select(((areas > ISLAND * areas.max()) & ~bubbles)[pieces])


def without_floaters(mesh: Mesh, witnesses: Callable[[np.ndarray], np.ndarray]) -> Mesh:
    """Drop pieces that few views see, and under half as many as see the largest. Those few can fit any depth."""
    pieces, some = mesh.pieces(), slice(None, None, len(mesh.faces) // 50_000 + 1)
    sizes = np.bincount(pieces[some], minlength=pieces.max() + 1)
    usual = np.bincount(pieces[some], witnesses(mesh.vertices[mesh.faces[some, 0]]), len(sizes)) / sizes.clip(min=1)
    return mesh.select((usual >= min(usual[sizes.argmax()] / 2, ENOUGH_WITNESSES))[pieces])


def without_crumbs(mesh: Mesh) -> Mesh:
    """Drop pieces that are small every way. A wire has little area, but is long."""
    labels = np.unique(mesh.pieces(), return_inverse=True)[1]
    pieces, corners = np.arange(labels.max() + 1), mesh.vertices[mesh.faces[:, 0]].T
    sides = [ndimage.maximum(along, labels, pieces) - ndimage.minimum(along, labels, pieces) for along in corners]
    lengths = np.linalg.norm(sides, axis=0)
    return mesh.select((lengths >= CRUMB * lengths.max())[labels])


def _loops(spokes: list[tuple[int, int, int]]) -> Iterator[list[int]]:
    """The closed fans among the faces around a vertex, each given as (face, next vertex, last vertex)."""
    leaving = defaultdict(list)
    for face, start, end in spokes:
        leaving[start].append((face, end))
    for first in list(leaving):
        path, faces = [first], []
        while leaving[path[-1]]:
            face, end = leaving[path[-1]].pop()
            faces.append(face)
            if end in path:
                start = path.index(end)
                yield faces[start:]
                del path[start + 1 :], faces[start:]
            else:
                path.append(end)


def _unpinched(mesh: Mesh) -> Mesh:
    """Part the sheets that meet along an edge, which is what collapsing a thin neck leaves."""
    start, end = mesh.edges()
    edges, uses = np.unique(start.astype(np.int64) << 32 | end, return_counts=True)
    pinched = np.concatenate(np.divmod(edges[uses > 1], 1 << 32))
    faces, added, around = mesh.faces.copy(), [], defaultdict(list)
    for face, corner in np.argwhere(np.isin(faces, pinched)).tolist():
        around[int(faces[face, corner])].append((face, corner))
    for vertex, corners in around.items():
        for fan in _loops([(face, int(faces[face, k - 2]), int(faces[face, k - 1])) for face, k in corners]):
            added.append(mesh.vertices[vertex])
            faces[fan] = np.where(faces[fan] == vertex, len(mesh.vertices) + len(added) - 1, faces[fan])
    parted = Mesh(np.vstack([mesh.vertices, *added]), faces)
    pieces = parted.pieces()
    return parted.select(np.bincount(pieces)[pieces] > 2)


def _distinct(mesh: Mesh) -> Mesh:
    """Move vertices that coincide a little way into their own faces, or a reader of STL would join them."""
    _, place, sharing = np.unique(mesh.vertices, axis=0, return_inverse=True, return_counts=True)
    face, corner = np.nonzero((sharing[place] > 1)[mesh.faces])
    vertex, moved = mesh.faces[face, corner], mesh.vertices.copy()
    np.add.at(moved, vertex, 0.005 * (mesh.vertices[mesh.faces[face]].mean(1) - mesh.vertices[vertex]))
    return Mesh(moved, mesh.faces)


def simplified(mesh: Mesh, faces: int) -> Mesh:
    """At most `faces` faces if the shape allows, by quadric edge collapse (Garland and Heckbert 1997)."""
    while len(mesh.faces) > faces:
        # The library's tolerances are absolute, and suit a mesh of about unit size.
        low, size = mesh.vertices.min(0), np.ptp(mesh.vertices, axis=0).max()
        vertices, triangles = fast_simplification.simplify((mesh.vertices - low) / size, mesh.faces, target_count=faces)
        fewer = _unpinched(Mesh((vertices * size + low).astype(np.float32), triangles.astype(np.int32)))
        if not 0 < len(fewer.faces) < len(mesh.faces):
            break
        mesh = _distinct(fewer)
    return mesh
