"""Removing what does not belong to the subject."""

from collections.abc import Callable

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
