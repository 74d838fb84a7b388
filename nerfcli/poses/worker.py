"""Structure from motion with pycolmap: features, matches, then cameras and points.

It is the child of isolation.py: a pickled Problem on standard input; progress and a Solution on standard output.
"""

import itertools
import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap

from nerfcli.poses.alignment import Alignment, Unalignable, align
from nerfcli.poses.isolation import Problem, Solution
from nerfcli.poses.pairs import Pair, alike_pairs, following_pairs, measure_likeness
from nerfcli.poses.pictures import Picture
from nerfcli.poses.report import Stage, Tell
from nerfcli.poses.settings import MIN_IMAGES, LensModel

_MODELS = {"radial": "SIMPLE_RADIAL", "opencv": "OPENCV", "fisheye": "OPENCV_FISHEYE"}
# As a share of the longer side: a phone's main camera, and an action camera.
_FOCAL_GUESSES = {"radial": 0.85, "opencv": 0.85, "fisheye": 0.45}
_FEATURE_SIDE = 1600
_DOUBLED_UP_TO_SIDE = 1000
_FEATURES = 3000
# A third of COLMAP's default, to find something on plain floors and walls.
_FAINTEST_FEATURE = 0.0022
_MAX_FOR_ALL_PAIRS = 30
_MOSTLY_POSED = 0.85
# Each thread holds a pyramid of some hundred megabytes.
_THREADS = min(os.cpu_count() or 1, 16)
# With one true lens, a lens for each picture takes only a few hundredths off the error.
_NOTABLE_GAIN = 0.85
_NOTABLE_ZOOM = 1.05
_SIGHTINGS_FOR_EACH_PICTURE = 300
_ITERATIONS = 25


def reconstruct(problem: Problem, tell: Tell) -> tuple[pycolmap.Reconstruction | None, bool]:
    """The largest set of pictures that hang together, if there is one, and whether each has a lens of its own."""
    count, matching, zoom = len(problem.pictures), problem.settings.matching, problem.settings.zoom
    with TemporaryDirectory(dir=problem.folder) as scratch:
        project = _Project(problem.pictures, problem.folder / "images", problem.folder / Path(scratch).name, tell)
        project.find_features(problem.settings.lens)
        if zoom == "varies":
            project.part_the_lenses()
        if matching == "all" or (matching == "auto" and not problem.is_video and count <= _MAX_FOR_ALL_PAIRS):
            project.match(set(itertools.combinations(range(count), 2)), "pairs")
            model = _largest(project.solve("Placing the cameras"))
        else:
            model = _largest(_along_the_sequence_then_across(project))
        if zoom == "auto" and _may_hide_a_zoom(problem, model):
            project.part_the_lenses()
            zoomed = _largest(project.solve("Placing the cameras, with a focal length for each"))
            if zoomed and is_better_with_zooms(zoomed, model):
                return zoomed, True
    return model, zoom == "varies"


def _largest(models: list[pycolmap.Reconstruction]) -> pycolmap.Reconstruction | None:
    return max(models, key=lambda model: model.num_reg_images(), default=None)


def _may_hide_a_zoom(problem: Problem, model: pycolmap.Reconstruction | None) -> bool:
    """Photographs at another zoom either bend the model or stay out of it. Tags would have told them apart."""
    if all(picture.focal or picture.panorama for picture in problem.pictures):
        return False
    if not problem.is_video and (model.num_reg_images() if model else 0) < _MOSTLY_POSED * len(problem.pictures):
        return True
    return model is not None and fits_one_lens_badly(model)


def directions_of(model: pycolmap.Reconstruction) -> dict[str, list[float]]:
    return {image.name: image.viewing_direction().tolist() for image in model.images.values()}


def _along_the_sequence_then_across(project: "_Project") -> list[pycolmap.Reconstruction]:
    """The order in which pictures were taken gives a first answer, which says which look-alikes can be believed."""
    following = following_pairs(len(project.pictures))
    project.match(following, "pairs of neighbours")
    drafts = project.solve("Placing the cameras")
    index_of = {picture.name: index for index, picture in enumerate(project.pictures)}
    facing = [{index_of[name]: way for name, way in directions_of(draft).items()} for draft in drafts]
    alike = alike_pairs(project.likeness(), facing, following)
    if not alike:
        return drafts
    project.match(alike, "pairs that look alike")
    return project.solve("Placing the cameras with all the matches") + drafts


class _Project:
    """COLMAP's database. It is filled in portions, so that progress can be shown between them."""

    def __init__(self, pictures: list[Picture], images: Path, scratch: Path, tell: Tell) -> None:
        self.pictures, self.images, self.scratch, self.tell = pictures, images, scratch, tell
        self.database = scratch / "database.db"

    def find_features(self, lens: LensModel) -> None:
        groups = defaultdict(list)
        for picture in self.pictures:
            groups[picture.size, picture.device].append(picture)
        self.tell(Stage(f"Finding features in {len(self.pictures)} images", len(self.pictures), "image"))
        done, folder = 0, self.images.with_name("masks")
        masks = {"mask_path": folder} if folder.is_dir() else {}
        for group in groups.values():
            with pycolmap.Database.open(self.database) as database:
                camera = database.write_camera(_first_guess(group[0], lens))
            for portion in _portions(group, 4 * _THREADS):
                pycolmap.extract_features(
                    self.database,
                    self.images,
                    [picture.name for picture in portion],
                    reader_options=pycolmap.ImageReaderOptions(existing_camera_id=camera, **masks),
                    extraction_options=_extraction_options(group[0].size),
                    device=pycolmap.Device.cpu,
                )
                self.tell(done := done + len(portion))

    def part_the_lenses(self) -> None:
        """Give each picture a copy of its lens. COLMAP makes rigs and frames anew where a database has none."""
        with pycolmap.Database.open(self.database) as database:
            database.clear_frames()
            database.clear_rigs()
            for image in database.read_all_images():
                own = database.write_camera(database.read_camera(image.camera_id))
                database.update_image(pycolmap.Image(name=image.name, image_id=image.image_id, camera_id=own))

    def likeness(self) -> np.ndarray:
        with pycolmap.Database.open(self.database) as database:
            ids = {image.name: image.image_id for image in database.read_all_images()}
            return measure_likeness(
                lambda index: np.array(database.read_descriptors(ids[self.pictures[index].name]).data),
                len(self.pictures),
            )

    def match(self, pairs: set[Pair], what: str) -> None:
        listing = self.scratch / "pairs.txt"
        self.tell(Stage(f"Matching {len(pairs):,} {what}", len(pairs), "pair"))
        done = 0
        for portion in _portions(sorted(pairs), 25 * _THREADS):
            lines = (f"{self.pictures[first].name} {self.pictures[second].name}\n" for first, second in portion)
            listing.write_text("".join(lines), encoding="utf-8")
            pycolmap.match_image_pairs(
                self.database,
                pycolmap.FeatureMatchingOptions(num_threads=_THREADS),
                pycolmap.ImportedPairingOptions(match_list_path=listing),
                pycolmap.TwoViewGeometryOptions(ransac={"random_seed": 0}),
                device=pycolmap.Device.cpu,
            )
            self.tell(done := done + len(portion))

    def solve(self, description: str) -> list[pycolmap.Reconstruction]:
        # The whole is adjusted less often and less far than by COLMAP's defaults, where that takes most of the time.
        options = pycolmap.IncrementalPipelineOptions(
            num_threads=_THREADS,
            random_seed=0,
            min_model_size=MIN_IMAGES,
            ba_global_frames_ratio=1.4,
            ba_global_points_ratio=1.4,
            ba_global_max_refinements=2,
            ba_global_function_tolerance=1e-5,
            ba_local_max_refinements=1,
            ba_local_function_tolerance=1e-3,
        )
        self.tell(Stage(description, len(self.pictures), "image"))
        placed = 0

        def start_a_model() -> None:
            nonlocal placed
            self.tell(placed := 2)

        def add_an_image() -> None:
            nonlocal placed
            self.tell(placed := min(placed + 1, len(self.pictures)))

        models = pycolmap.incremental_mapping(
            self.database,
            self.images,
            self.scratch / "models",
            options,
            initial_image_pair_callback=start_a_model,
            next_image_callback=add_an_image,
        )
        return [model for model in models.values() if model.num_reg_images() >= MIN_IMAGES]


def _first_guess(picture: Picture, lens: LensModel) -> pycolmap.Camera:
    if picture.panorama:
        width, height = picture.size
        return pycolmap.Camera(model="EQUIRECTANGULAR", width=width, height=height, params=picture.size)
    focal = picture.focal or _FOCAL_GUESSES[lens] * max(picture.size)
    camera = pycolmap.Camera.create_from_model_name(1, _MODELS[lens], focal, *picture.size)
    camera.has_prior_focal_length = picture.focal is not None
    return camera


def _extraction_options(size: tuple[int, int]) -> pycolmap.FeatureExtractionOptions:
    # Doubling an image costs four times as much, and only a small one needs it.
    sift = {
        "max_num_features": _FEATURES,
        "peak_threshold": _FAINTEST_FEATURE,
        "first_octave": -1 if max(size) <= _DOUBLED_UP_TO_SIDE else 0,
    }
    return pycolmap.FeatureExtractionOptions(max_image_size=_FEATURE_SIDE, num_threads=_THREADS, sift=sift)


def _portions(items: Sequence, size: int) -> Iterator[Sequence]:
    return (items[start : start + size] for start in range(0, len(items), size))


def fits_one_lens_badly(model: pycolmap.Reconstruction) -> bool:
    """Adjusts a sample of the model's points with a lens for each picture, and sees how much better that fits."""
    trial = pycolmap.Reconstruction()
    for key, image in model.images.items():
        lens = image.camera
        own = pycolmap.Camera(camera_id=key, model=lens.model, width=lens.width, height=lens.height, params=lens.params)
        trial.add_camera_with_trivial_rig(own)
        places = np.array([point.xy for point in image.points2D])
        copy = pycolmap.Image(name=image.name, keypoints=places, camera_id=key, image_id=key)
        trial.add_image_with_trivial_frame(copy, image.cam_from_world())
    stride = 1 + model.compute_num_observations() // (_SIGHTINGS_FOR_EACH_PICTURE * model.num_reg_images())
    for key in sorted(model.point3D_ids())[::stride]:
        trial.add_point3D(model.point3D(key).xyz, model.point3D(key).track)
    before = _error(trial)
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.ceres.solver_options.max_num_iterations = _ITERATIONS
    pycolmap.bundle_adjustment(trial, options)
    return _error(trial) < _NOTABLE_GAIN * before


def is_better_with_zooms(zoomed: pycolmap.Reconstruction, shared: pycolmap.Reconstruction | None) -> bool:
    """More freedom always fits a little better, so the focal lengths must really differ, and the gain be clear."""
    lenses = [image.camera for image in zoomed.images.values() if image.camera.focal_length_idxs()]
    short, long = np.quantile([lens.mean_focal_length() for lens in lenses] or [1], [0.02, 0.98])
    if shared is None or long < _NOTABLE_ZOOM * short:
        return shared is None
    count, earlier = zoomed.num_reg_images(), shared.num_reg_images()
    fits_better = _error(zoomed) < _NOTABLE_GAIN * _error(shared)
    return _NOTABLE_GAIN * count > earlier or (count >= earlier and fits_better)


def _error(model: pycolmap.Reconstruction) -> float:
    model.update_point_3d_errors()
    return model.compute_mean_reprojection_error()


def solve(problem: Problem, tell: Tell) -> Solution:
    model, zoomed = reconstruct(problem, tell)
    if model is None:
        return Solution({})
    alignment: Alignment | str | None = None
    if problem.anchors:
        try:
            alignment = align(
                {image.name: image.projection_center() for image in model.images.values()}, problem.anchors
            )
            move = alignment.similarity
            model.transform(pycolmap.Sim3d(move.scale, pycolmap.Rotation3d(move.rotation), move.shift))
        except Unalignable as cause:
            alignment = str(cause)
    sparse = problem.folder / "sparse" / "0"
    sparse.mkdir(parents=True)
    model.write_binary(sparse)
    error = model.compute_mean_reprojection_error()
    return Solution(directions_of(model), model.num_points3D(), error, alignment, zoomed)


def main() -> None:
    # Whatever a library prints must stay out of the pickles.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    pycolmap.logging.logtostderr = True
    pycolmap.logging.minloglevel = int(pycolmap.logging.Level.ERROR)

    def send(event: object) -> None:
        pickle.dump(event, answers)
        answers.flush()

    problem: Problem = pickle.load(sys.stdin.buffer)
    os.chdir(problem.folder)  # pycolmap takes only names that are UTF-8, which the folders above need not be
    send(solve(replace(problem, folder=Path()), send))


if __name__ == "__main__":
    main()
