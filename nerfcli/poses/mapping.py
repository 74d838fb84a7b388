"""From matches to cameras and points, by COLMAP's incremental mapper (Schönberger and Frahm 2016).

Only the worker imports this, since it loads pycolmap. A picture's image in a model has the id 1 + its index.
"""

import itertools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pycolmap
from pycolmap import Reconstruction as Model
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.spatial.transform import Rotation

from nerfcli.poses.matching import (
    MIN_MATCHES,
    TOLERANCE,
    Features,
    Matches,
    nearest_matches,
    thinned,
    track_labels,
    verified,
)
from nerfcli.poses.pairs import Pair, best_pairs
from nerfcli.poses.settings import MIN_IMAGES

# Each thread holds a pyramid of some hundred megabytes.
THREADS = min(os.cpu_count() or 1, 16)
_ITERATIONS = 25
_VERIFIED = int(pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED)
# A point is expected in a picture that sees it from within this angle of where it has been seen from.
_SAME_SIDE = math.cos(math.radians(40))
_PARTNERS, _SHARED_AT_A_SEAM = 6, 0.05
_GUIDED_RATIO = 0.9
WIDEST_DRIFT, _TURN_TOLERANCE = 30, 1.0  # pixels
_PAIRS_ASKED = 12


@dataclass(frozen=True)
class Graph:
    """All that the mapper works from. Pictures that share a lens have the same camera's id."""

    names: list[str]
    features: list[Features]
    lenses: list[pycolmap.Camera]
    matches: Matches

    def database(self, matches: Matches) -> pycolmap.Database:
        database = pycolmap.Database.open(":memory:")
        for lens in {lens.camera_id: lens for lens in self.lenses}.values():
            database.write_camera(lens, use_camera_id=True)
        for key, (name, features, lens) in enumerate(zip(self.names, self.features, self.lenses, strict=True), start=1):
            database.write_image(pycolmap.Image(name=name, camera_id=lens.camera_id, image_id=key), use_image_id=True)
            database.write_keypoints(key, features.places.astype(np.float32))
        for (first, second), found in matches.items():
            geometry = pycolmap.TwoViewGeometry(config=_VERIFIED, inlier_matches=found)
            database.write_two_view_geometry(first + 1, second + 1, geometry)
        return database


def place(graph: Graph, on_placed: Callable[[int], None]) -> list[Model]:
    """Rough models of the pictures that hang together, the largest first. `adjust` makes one exact."""
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=THREADS,
        random_seed=0,
        min_model_size=MIN_IMAGES,
        extract_colors=False,
        ba_global_frames_ratio=1.4,
        ba_global_points_ratio=1.4,
        ba_global_max_refinements=2,
        ba_global_function_tolerance=1e-4,
        ba_local_max_refinements=1,
        ba_local_function_tolerance=1e-2,
    )
    manager, counter = pycolmap.ReconstructionManager(), itertools.count(3)
    with graph.database(thinned(graph.features, graph.matches)) as database:
        pipeline = pycolmap.IncrementalPipeline(options, database, manager)
        after_an_image = pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK
        pipeline.add_callback(after_an_image, lambda: on_placed(min(next(counter), len(graph.names))))
        pipeline.run()
    models = [Model(manager.get(index)) for index in range(manager.size())]
    return sorted(filter(_drop_the_unfounded, models), key=Model.num_reg_images, reverse=True)


def _drop_the_unfounded(model: Model) -> bool:
    """COLMAP also places pictures that see no points, by their neighbours alone. Returns whether a model is left."""
    for key in model.reg_image_ids():
        if model.image(key).num_points3D < MIN_MATCHES:
            model.deregister_frame(model.image(key).frame_id)
    model.tear_down()
    return model.num_reg_images() >= MIN_IMAGES


def adjust(model: Model, graph: Graph, matches: Matches, slack: float = TOLERANCE) -> bool:
    """Make the points anew from `matches`, and adjust them with the cameras. Returns whether a model is left.

    Sightings that miss by up to `slack` pixels still pull, which is what closes a walk. The mapper would drop them.
    """
    with graph.database(matches) as database:
        cache = pycolmap.DatabaseCache.create(database, pycolmap.DatabaseCacheOptions())
    model.delete_all_points2D_and_points3D()
    mapper = pycolmap.IncrementalMapper(cache)
    mapper.begin_reconstruction(model)
    degrees = math.degrees(np.median([lens.cam_from_img_threshold(2 * slack) for lens in model.cameras.values()]))
    joining = pycolmap.IncrementalTriangulatorOptions(
        random_seed=0,
        create_max_angle_error=degrees,
        continue_max_angle_error=degrees,
        merge_max_reproj_error=slack,
        complete_max_reproj_error=slack,
    )
    limits = pycolmap.IncrementalMapperOptions(filter_max_reproj_error=TOLERANCE, random_seed=0, num_threads=THREADS)
    for key in model.reg_image_ids():
        mapper.triangulate_image(joining, key)
    # A picture that had too few of the thinned tracks may have enough of these.
    while key := next(
        (key for key in mapper.find_next_images(limits, False) if mapper.register_next_image(limits, key)), 0
    ):
        mapper.triangulate_image(joining, key)
    mapper.complete_and_merge_tracks(joining)
    mapper.adjust_global_bundle(limits, _adjusting("SOFT_L1" if slack > TOLERANCE else "CAUCHY"))
    mapper.filter_points(limits)
    mapper.end_reconstruction(False)
    return _drop_the_unfounded(model)


def _adjusting(loss: str) -> pycolmap.BundleAdjustmentOptions:
    options = pycolmap.BundleAdjustmentOptions(print_summary=False, ceres={"loss_function_type": loss})
    solver = options.ceres.solver_options
    solver.max_num_iterations, solver.function_tolerance, solver.num_threads = _ITERATIONS, 1e-4, THREADS
    return options


def mean_error(model: Model) -> float:
    model.update_point_3d_errors()
    return model.compute_mean_reprojection_error()


def error_with_a_lens_each(model: Model) -> float:
    """What `mean_error` would be if each picture had a lens of its own."""
    trial = Model()
    for key, image in model.images.items():
        lens = image.camera
        own = pycolmap.Camera(camera_id=key, model=lens.model, width=lens.width, height=lens.height, params=lens.params)
        trial.add_camera_with_trivial_rig(own)
        places = np.array([point.xy for point in image.points2D])
        copy = pycolmap.Image(name=image.name, keypoints=places, camera_id=key, image_id=key)
        trial.add_image_with_trivial_frame(copy, image.cam_from_world())
    for point in model.points3D.values():
        trial.add_point3D(point.xyz, point.track)
    pycolmap.bundle_adjustment(trial, _adjusting("TRIVIAL"))
    return mean_error(trial)


def seams(model: Model, count: int) -> set[Pair]:
    """Pairs of the `count` pictures that look at the same things from the same side, and yet share next to none."""
    points = list(model.points3D.values())
    positions, centres = np.array([point.xyz for point in points]), np.zeros((count, 3))
    for key, image in model.images.items():
        centres[key - 1] = image.projection_center()
    seer, point = np.array([(at.image_id - 1, n) for n, point in enumerate(points) for at in point.track.elements]).T
    seen = sparse.csr_array((np.ones(len(seer)), (seer, point)), (count, len(points)))
    sides, overlap = np.zeros_like(positions), np.zeros((count, count))
    np.add.at(sides, point, _unit(centres[seer] - positions[point]))
    sides = _unit(sides)
    for key, image in model.images.items():
        expected = (sides * _unit(centres[key - 1] - positions)).sum(1) > _SAME_SIDE
        pose, lens = image.cam_from_world().matrix(), image.camera
        places = lens.img_from_cam(positions[expected] @ pose[:, :3].T + pose[:, 3]).reshape(-1, 2)
        expected[expected] = ((places >= 0) & (places <= (lens.width, lens.height))).all(1)
        overlap[key - 1] = seen @ expected
    is_a_seam = (overlap >= MIN_MATCHES) & ((seen @ seen.T).toarray() < _SHARED_AT_A_SEAM * overlap)
    return best_pairs(overlap, is_a_seam, np.full(count, _PARTNERS))


def guided_matches(model: Model, graph: Graph, pair: Pair) -> np.ndarray:
    """[M, 2]. The poses rule out most false matches, so a weaker test of likeness will do, and more true ones pass."""
    first, second = (graph.features[picture] for picture in pair)
    matches = nearest_matches(first, second, _GUIDED_RATIO)
    lenses = [lens.todict() | {"has_prior_focal_length": True} for lens in _lenses(model, pair)]
    near = matches[epipolar_errors(model, graph, pair, matches) < WIDEST_DRIFT]
    return verified(first, second, near, [pycolmap.Camera(lens) for lens in lenses])


def epipolar_errors(model: Model, graph: Graph, pair: Pair, matches: np.ndarray) -> np.ndarray:
    """[M], in pixels."""
    first, second = (model.image(picture + 1) for picture in pair)
    ours, theirs = _rays(graph, pair, matches, lenses := _lenses(model, pair))
    essential = pycolmap.essential_matrix_from_pose(second.cam_from_world() * first.cam_from_world().inverse())
    return np.abs((_unit(ours @ essential.T) * theirs).sum(1)) / lenses[1].cam_from_img_threshold(1)


def _lenses(model: Model, pair: Pair) -> list[pycolmap.Camera]:
    return [model.camera(model.image(picture + 1).camera_id) for picture in pair]


def _rays(graph: Graph, pair: Pair, matches: np.ndarray, lenses: list[pycolmap.Camera]) -> list[np.ndarray]:
    places = (graph.features[picture].places[indices] for picture, indices in zip(pair, matches.T, strict=True))
    return [lens.cam_ray_from_img(at).reshape(-1, 3) for lens, at in zip(lenses, places, strict=True)]


def only_turns(graph: Graph) -> bool:
    """Whether a turn of the camera alone explains the matches, so that nothing has a depth.

    A slow move looks like that between neighbours, so the ends of long tracks are asked as well.
    """
    labels, asked = track_labels(graph.features, graph.matches), []
    for pair in list(graph.matches)[:: 1 + len(graph.matches) // _PAIRS_ASKED]:
        asked.append((pair, graph.matches[pair]))
        for other in range(len(labels) - 1, pair[1], -1):
            _, ours, theirs = np.intersect1d(labels[pair[0]], labels[other], return_indices=True)
            if len(ours) >= 2 * MIN_MATCHES:
                asked.append(((pair[0], other), np.column_stack([ours, theirs])))
                break
    return sum(_miss_of_a_turn(graph, *one) < _TURN_TOLERANCE for one in asked) > 0.9 * len(asked)


def _miss_of_a_turn(graph: Graph, pair: Pair, matches: np.ndarray) -> float:
    """The median in pixels, with the best focal length that is likely. A far longer one would explain any shift."""
    matches = matches[:: 1 + len(matches) // 200]

    def miss(zoom: float) -> float:
        lenses = [pycolmap.Camera(graph.lenses[picture].todict()) for picture in pair]
        for lens in lenses:
            lens.params[lens.focal_length_idxs()] *= zoom
        ours, theirs = _rays(graph, pair, matches, lenses)
        errors = np.ones(len(ours))
        for _ in range(3):
            errors = np.linalg.norm(
                Rotation.align_vectors(theirs, ours, 1 / (errors + 1e-4))[0].apply(ours) - theirs, axis=1
            )
        return float(np.median(errors) / lenses[1].cam_from_img_threshold(1))

    return minimize_scalar(miss, bounds=(0.4, 1.8), options={"xatol": 0.005}).fun


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
