"""Fewer faces by quadric edge collapse (Garland and Heckbert 1997), many edges at a time.

A collapse is taken back if it pinches the surface or turns a face over. So every piece stays one piece, a closed mesh
stays closed, and a wire keeps a thickness.
"""

import numpy as np

from nerfcli.meshes.triangles import Mesh, area_vectors, chunks, unit

RIM_WEIGHT = 4  # of the planes that stand on an open rim and keep it in place
EVENNESS = 1e-5  # the cost of a vertex's distance from its own place, which keeps the faces of a flat part even
LEAST_COSINE = 0.2  # between a face's normals before and after
SHARE = 0.4  # the cheapest edges that are tried in a round
MATCHING_ROUNDS = 4


def _keys(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return start.astype(np.int64) << 32 | end


def _quadrics(mesh: Mesh) -> np.ndarray:
    """[V, 4, 4]: the summed squared distance to the planes round each vertex."""
    vertices, (start, end) = mesh.vertices.astype(float), mesh.edges()
    quadrics = np.zeros((len(vertices), 16))

    def add(corners: np.ndarray, normals: np.ndarray, weights: np.ndarray) -> None:
        planes = np.column_stack([normals, -(normals * vertices[corners[:, 0]]).sum(1)]) * np.sqrt(weights)[:, None]
        for entry, total in enumerate(quadrics.T):
            values = planes[:, entry // 4] * planes[:, entry % 4]
            total += np.bincount(corners.ravel(), values.repeat(corners.shape[1]), len(total))

    vectors = area_vectors(vertices[mesh.faces])
    areas = np.linalg.norm(vectors, axis=1)
    add(mesh.faces, unit(vectors), areas)
    for axis in np.eye(3):
        add(np.arange(len(vertices))[:, None], np.broadcast_to(axis, vertices.shape), EVENNESS * areas.mean()[None])
    near = np.flatnonzero(mesh.border()[start] & mesh.border()[end])
    rim = near[~np.isin(_keys(end[near], start[near]), _keys(start[near], end[near]))]
    along = vertices[end[rim]] - vertices[start[rim]]
    add(
        np.column_stack([start[rim], end[rim]]),
        unit(np.cross(along, vectors[rim // 3])),
        RIM_WEIGHT * (along**2).sum(1),
    )
    return quadrics.reshape(-1, 4, 4)


def _best_places(quadrics: np.ndarray) -> np.ndarray:
    """[E, 4]: where each quadric is least, and its value there. This is much quicker than numpy's own solver."""
    (a, b, c, p), (_, d, e, q), (_, _, f, r), (*_, s) = np.ascontiguousarray(quadrics.transpose(1, 2, 0))
    ad, bd, cd, dd, ed, fd = d * f - e * e, c * e - b * f, b * e - c * d, a * f - c * c, b * c - a * e, a * d - b * b
    scale = -1 / (a * ad + b * bd + c * cd)
    x, y, z = (scale * (u * p + v * q + w * r) for u, v, w in ((ad, bd, cd), (bd, dd, ed), (cd, ed, fd)))
    return np.column_stack([x, y, z, s + p * x + q * y + r * z])


def _candidates(mesh: Mesh) -> np.ndarray:
    """Each edge [E, 2] once, but for those that cross from one rim to another."""
    (start, end), border = mesh.edges(), mesh.border()
    between = border[start] & border[end]
    rim = ~np.isin(_keys(end[between], start[between]), _keys(start[between], end[between]))
    kept = start < end
    kept[between] = rim
    return np.column_stack([start[kept], end[kept]])


def _matching(edges: np.ndarray, count: int) -> np.ndarray:
    """Some of the edges, the earlier ones first, of which no two share a vertex."""
    chosen, left, taken = [], np.arange(len(edges)), np.zeros(count, bool)
    for _ in range(MATCHING_ROUNDS):
        first = np.full(count, len(edges))
        np.minimum.at(first, edges[left].ravel(), left.repeat(2))
        chosen.append(left[(first[edges[left]] == left[:, None]).all(1)])
        taken[edges[chosen[-1]]] = True
        left = left[~taken[edges[left]].any(1)]
    return np.concatenate(chosen)


def _collapsed(mesh: Mesh, edges: np.ndarray, places: np.ndarray) -> tuple[Mesh, np.ndarray]:
    """The mesh with its vertices' old numbers, and the edges that could be collapsed."""
    before, count = unit(area_vectors(mesh.vertices[mesh.faces])), len(mesh.vertices)
    sizes, inner, changed = np.bincount(mesh.faces.ravel()), ~mesh.border(), np.ones(count, bool)
    while True:
        vertices, renamed = mesh.vertices.copy(), np.arange(count, dtype=np.int32)
        vertices[edges[:, 0]], renamed[edges[:, 1]] = places, edges[:, 0]
        faces = renamed[mesh.faces]
        whole = (faces[:, 0] != faces[:, 1]) & (faces[:, 1] != faces[:, 2]) & (faces[:, 2] != faces[:, 0])
        result, wrong = Mesh(vertices, faces[whole]), np.zeros(count, bool)
        keys = np.sort(_keys(*result.edges()))
        wrong[np.concatenate(np.divmod(keys[1:][keys[1:] == keys[:-1]], 1 << 32))] = True
        near = np.flatnonzero(whole & changed[mesh.faces].any(1))
        after = area_vectors(vertices[faces[near]])
        wrong[faces[near[(after * before[near]).sum(1) <= LEAST_COSINE * np.linalg.norm(after, axis=1)]]] = True
        starved = (np.bincount(result.faces.ravel(), minlength=count) < np.minimum(sizes, 1 + 2 * inner))[renamed]
        wrong[faces[starved[mesh.faces].any(1)]] = True
        undone = wrong[edges[:, 0]]
        if not undone.any():
            return result, edges
        changed = np.zeros(count, bool)
        changed[edges[undone]] = True
        edges, places = edges[~undone], places[~undone]


def simplified(mesh: Mesh, faces: int) -> Mesh:
    """At most `faces` faces, if the shape allows."""
    quadrics, random, failures = _quadrics(mesh), np.random.default_rng(0), 0
    while (excess := len(mesh.faces) - faces) > 0 and failures < 12:
        edges = _candidates(mesh)
        best = np.concatenate(
            [_best_places(quadrics[part[:, 0]] + quadrics[part[:, 1]]) for part in chunks(edges, 1 << 13)]
        )
        # Chance keeps the same edge from failing for ever, and after a failure dearer ones are tried too.
        count = min(int(SHARE * len(edges)), 3 * excess + 8) << failures
        cheap = random.permutation(best[:, 3].argsort()[:count])
        chosen = cheap[_matching(edges[cheap], len(mesh.vertices))][: (excess + 1) // 2 << failures]
        fewer, edges = _collapsed(mesh, edges[chosen], best[chosen, :3])
        quadrics[edges[:, 0]] += quadrics[edges[:, 1]]
        failures = failures + 1 if len(edges) <= min(excess, len(mesh.faces) // 10) // 20 else 0
        quadrics, mesh = (
            quadrics[np.bincount(fewer.faces.ravel(), minlength=len(quadrics)) > 0],
            fewer.select(np.arange(len(fewer.faces))),
        )
    return mesh
