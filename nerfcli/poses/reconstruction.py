"""Structure from motion with pycolmap: features, matches, then cameras and points."""

import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap

from nerfcli.poses.pairs import Pair, alike_pairs, measure_likeness, neighbor_pairs
from nerfcli.poses.pictures import Picture
from nerfcli.poses.progress import stage
from nerfcli.poses.settings import FEWEST_IMAGES, LensModel, PoseSettings

log = logging.getLogger("nerfcli")

_MODELS = {"radial": "SIMPLE_RADIAL", "opencv": "OPENCV", "fisheye": "OPENCV_FISHEYE"}
# As a share of the longer side: a phone's main camera, and an action camera.
_FOCAL_GUESSES = {"radial": 0.85, "opencv": 0.85, "fisheye": 0.45}
_FEATURE_SIDE = 1600
_DOUBLED_UP_TO_SIDE = 1000
_FEATURES = 4096
_MOST_FOR_ALL_PAIRS = 30
_SECOND_TRY_BELOW = 0.9
_SECOND_TRY_PAIRS = 16
# Each thread holds a pyramid of some hundred megabytes.
_THREADS = min(os.cpu_count() or 1, 16)


def reconstruct(
    pictures: list[Picture], images: Path, settings: PoseSettings, is_video: bool
) -> pycolmap.Reconstruction | None:
    """The largest set of pictures that hang together, or None if there is none."""
    count = len(pictures)
    with _quiet_colmap(), TemporaryDirectory(dir=images.parent) as scratch:
        project = _Project(pictures, images, Path(scratch))
        project.find_features(settings.lens)
        if settings.matching == "all" or (
            settings.matching == "auto" and not is_video and count <= _MOST_FOR_ALL_PAIRS
        ):
            project.match(set(itertools.combinations(range(count), 2)))
            return project.solve()
        likeness = project.likeness()
        pairs = neighbor_pairs(likeness)
        project.match(pairs)
        model = project.solve()
        posed = {image.name for image in model.images.values()} if model else set()
        left_out = [index for index, picture in enumerate(pictures) if picture.name not in posed]
        more = alike_pairs(likeness, left_out, _SECOND_TRY_PAIRS, pairs)
        if len(posed) >= _SECOND_TRY_BELOW * count or not more:
            return model
        log.info("%d images have no pose yet, so they are matched more widely.", len(left_out))
        project.match(more)
        return _largest([model, project.solve()])


class _Project:
    """COLMAP's database. It is filled in portions, so that progress can be shown between them."""

    def __init__(self, pictures: list[Picture], images: Path, scratch: Path) -> None:
        self.pictures, self.images, self.scratch = pictures, images, scratch
        self.database = scratch / "database.db"

    def find_features(self, lens: LensModel) -> None:
        groups = defaultdict(list)
        for picture in self.pictures:
            groups[picture.size, picture.device].append(picture)
        with stage(f"Finding features in {len(self.pictures)} images", len(self.pictures), "image") as bar:
            for group in groups.values():
                with pycolmap.Database.open(self.database) as database:
                    camera = database.write_camera(_first_guess(group[0], lens))
                for portion in _portions(group, 4 * _THREADS):
                    pycolmap.extract_features(
                        self.database,
                        self.images,
                        [picture.name for picture in portion],
                        reader_options=pycolmap.ImageReaderOptions(existing_camera_id=camera),
                        extraction_options=_extraction_options(group[0].size),
                        device=pycolmap.Device.cpu,
                    )
                    bar.update(len(portion))

    def likeness(self) -> np.ndarray:
        with pycolmap.Database.open(self.database) as database:
            ids = {image.name: image.image_id for image in database.read_all_images()}
            return measure_likeness(
                lambda index: np.array(database.read_descriptors(ids[self.pictures[index].name]).data),
                len(self.pictures),
            )

    def match(self, pairs: set[Pair]) -> None:
        listing = self.scratch / "pairs.txt"
        with stage(f"Matching {len(pairs):,} pairs", len(pairs), "pair") as bar:
            for portion in _portions(sorted(pairs), 50 * _THREADS):
                lines = (f"{self.pictures[first].name} {self.pictures[second].name}\n" for first, second in portion)
                listing.write_text("".join(lines), encoding="utf-8")
                pycolmap.match_image_pairs(
                    self.database,
                    pycolmap.FeatureMatchingOptions(num_threads=_THREADS),
                    pycolmap.ImportedPairingOptions(match_list_path=listing),
                    pycolmap.TwoViewGeometryOptions(ransac={"random_seed": 0}),
                    device=pycolmap.Device.cpu,
                )
                bar.update(len(portion))

    def solve(self) -> pycolmap.Reconstruction | None:
        # The whole is adjusted less often and less far than by COLMAP's defaults, where that takes most of the time.
        options = pycolmap.IncrementalPipelineOptions(
            num_threads=_THREADS,
            random_seed=0,
            min_model_size=FEWEST_IMAGES,
            ba_global_frames_ratio=1.4,
            ba_global_points_ratio=1.4,
            ba_global_max_refinements=2,
            ba_global_function_tolerance=1e-5,
            ba_local_max_refinements=1,
            ba_local_function_tolerance=1e-3,
        )
        with stage("Placing the cameras", len(self.pictures), "image") as bar:

            def start_a_model() -> None:
                bar.reset()
                bar.update(2)

            def add_an_image() -> None:
                bar.update(bar.n < len(self.pictures))

            models = pycolmap.incremental_mapping(
                self.database,
                self.images,
                self.scratch / "models",
                options,
                initial_image_pair_callback=start_a_model,
                next_image_callback=add_an_image,
            )
        return _largest(list(models.values()))


def _largest(models: list[pycolmap.Reconstruction | None]) -> pycolmap.Reconstruction | None:
    usable = (model for model in models if model and model.num_reg_images() >= FEWEST_IMAGES)
    return max(usable, key=lambda model: model.num_reg_images(), default=None)


def _first_guess(picture: Picture, lens: LensModel) -> pycolmap.Camera:
    focal = picture.focal or _FOCAL_GUESSES[lens] * max(picture.size)
    camera = pycolmap.Camera.create_from_model_name(1, _MODELS[lens], focal, *picture.size)
    camera.has_prior_focal_length = picture.focal is not None
    return camera


def _extraction_options(size: tuple[int, int]) -> pycolmap.FeatureExtractionOptions:
    # Doubling an image costs four times as much, and only a small one needs it.
    sift = {"max_num_features": _FEATURES, "first_octave": -1 if max(size) <= _DOUBLED_UP_TO_SIDE else 0}
    return pycolmap.FeatureExtractionOptions(max_image_size=_FEATURE_SIDE, num_threads=_THREADS, sift=sift)


def _portions(items: Sequence, size: int) -> Iterator[Sequence]:
    return (items[start : start + size] for start in range(0, len(items), size))


@contextmanager
def _quiet_colmap() -> Iterator[None]:
    """COLMAP logs several lines an image, and calls it an error when a first attempt fails."""
    earlier = pycolmap.logging.minloglevel
    pycolmap.logging.minloglevel = int(pycolmap.logging.Level.FATAL)
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = earlier
