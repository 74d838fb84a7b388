"""Structure from motion: which pairs to match, which lenses to try, and what to keep.

It is the child of isolation.py: a pickled Problem on standard input; progress and a Solution on standard output.
"""

import itertools
import math
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap
from pycolmap import Reconstruction as Model

from nerfcli.poses import mapping
from nerfcli.poses.alignment import Alignment, Anchors, Unalignable, align
from nerfcli.poses.isolation import Lenses, Problem, Solution
from nerfcli.poses.mapping import Graph, mean_error
from nerfcli.poses.matching import TOLERANCE, Matches, find_features, nearest_matches, thinned, verified
from nerfcli.poses.pairs import Pair, alike_pairs, following_pairs, measure_likeness
from nerfcli.poses.pictures import Picture
from nerfcli.poses.report import Stage, Tell
from nerfcli.poses.settings import MOSTLY_POSED, LensModel

_MODELS = {"radial": "SIMPLE_RADIAL", "opencv": "OPENCV", "fisheye": "OPENCV_FISHEYE"}
# As a share of the longer side: a phone's main camera, and an action camera.
_FOCAL_GUESSES = {"radial": 0.85, "opencv": 0.85, "fisheye": 0.45}
# Features are found in so many pixels of all the pictures, and of each. Many pictures overlap more, and need fewer.
_PIXELS_IN_ALL, _PIXELS_OF_EACH = 45e6, (0.6e6, 2e6)
_MAX_FOR_ALL_PAIRS = 30
# With one true lens, more freedom takes only a few hundredths off the error.
_NOTABLE_GAIN = 0.85
_NOTABLE_ZOOM = 1.05
_NOTABLE_BARREL = -0.03
_MATCHES_BEYOND_DOUBT = 100


class _Project:
    """The features and matches so far, and the best models that they have given."""

    def __init__(self, problem: Problem, tell: Tell) -> None:
        self.problem, self.pictures, self.tell = problem, problem.pictures, tell
        self.effort, count = 1 + problem.thorough, len(problem.pictures)
        pixels = _PIXELS_OF_EACH[1] if problem.thorough else float(np.clip(_PIXELS_IN_ALL / count, *_PIXELS_OF_EACH))
        features = self.each(
            Stage(f"Finding features in {count} images", count, "image"),
            lambda picture: find_features(problem.folder, picture, pixels, problem.thorough),
            self.pictures,
        )
        self.graph = Graph([picture.name for picture in self.pictures], features, [], {})
        self.graph.lenses.extend(self.first_guesses(problem.settings.lens, problem.settings.zoom == "varies"))
        self.unverified: Matches = {}
        self.models: list[Model] = []

    @property
    def posed(self) -> int:
        return self.models[0].num_reg_images() if self.models else 0

    @property
    def is_mostly_posed(self) -> bool:
        return self.posed >= MOSTLY_POSED * len(self.pictures)

    def each(self, stage: Stage, work: Callable[[Any], Any], items: Iterable) -> list:
        self.tell(stage)
        results = []
        with ThreadPoolExecutor(mapping.THREADS) as pool:
            for result in pool.map(work, items):
                results.append(result)
                self.tell(len(results))
        return results

    def first_guesses(self, lens: LensModel, one_each: bool = False) -> list[pycolmap.Camera]:
        groups: dict[object, pycolmap.Camera] = {}
        return [
            groups.setdefault(
                picture.name if one_each else (picture.size, picture.device),
                _first_guess(picture, lens, features.scale, len(groups) + 1),
            )
            for picture, features in zip(self.pictures, self.graph.features, strict=True)
        ]

    def match(self, graph: Graph, pairs: Iterable[Pair], what: str) -> Matches:
        def matched(pair: Pair) -> np.ndarray:
            first, second = (graph.features[picture] for picture in pair)
            if pair not in self.unverified:
                self.unverified[pair] = nearest_matches(first, second)
            return verified(first, second, self.unverified[pair], [graph.lenses[picture] for picture in pair])

        return self.each_pair(pairs, what, matched)

    def each_pair(self, pairs: Iterable[Pair], what: str, matched: Callable[[Pair], np.ndarray]) -> Matches:
        if not (pairs := sorted(pairs)):
            return {}
        found = self.each(Stage(f"Matching {len(pairs):,} {what}", len(pairs), "pair"), matched, pairs)
        return {pair: matches for pair, matches in zip(pairs, found, strict=True) if len(matches)}

    def place(self, graph: Graph, how: str = "") -> list[Model]:
        self.tell(Stage(f"Placing the cameras{how}", len(self.pictures), "image"))
        return mapping.place(graph, self.tell)

    def add_look_alikes(self) -> None:
        """The order in which pictures were taken gave a first answer, which says which look-alikes can be believed."""
        facing = [
            {key - 1: image.viewing_direction().tolist() for key, image in model.images.items()}
            for model in self.models
        ]
        likeness = measure_likeness(lambda index: self.graph.features[index].descriptors, len(self.pictures))
        pairs = alike_pairs(likeness, facing, set(self.unverified), self.effort)
        if matches := self.match(self.graph, pairs, "pairs that look alike"):
            self.graph.matches.update(matches)
            again = self.place(self.graph, " with all the matches")
            self.models = again if again and again[0].num_reg_images() >= self.posed else self.models

    def adopt_if_better(self, graph: Graph, models: list[Model]) -> bool:
        """More freedom always fits a little better, so the gain must be clear."""
        count = models[0].num_reg_images() if models else 0
        if _NOTABLE_GAIN * count > self.posed or (
            count >= self.posed > 0 and mean_error(models[0]) < _NOTABLE_GAIN * mean_error(self.models[0])
        ):
            self.graph, self.models = graph, models
            return True
        return False

    def is_a_fisheye(self) -> bool:
        """Under a plain lens, a fisheye's pictures either stay out of the model or bend the lens like a barrel."""
        lenses = [lens for model in self.models[:1] for lens in model.cameras.values() if lens.extra_params_idxs()]
        bent = {lens.camera_id for lens in lenses if _stretch_at_the_edge(lens) < _NOTABLE_BARREL}
        if self.is_mostly_posed and not bent:
            return False
        guesses = self.first_guesses("fisheye", self.problem.settings.zoom == "varies")
        mixed = [
            new if not bent or new.camera_id in bent else old
            for old, new in zip(self.graph.lenses, guesses, strict=True)
        ]
        graph = replace(self.graph, lenses=mixed)
        graph = replace(graph, matches=self.match(graph, self.unverified, "pairs again, as from a fisheye"))
        models = self.place(graph, ", with a fisheye lens")
        return self.adopt_if_better(graph, models)

    def hides_a_zoom(self) -> bool:
        """Photographs at another zoom either bend the model or stay out of it. Tags would have told them apart."""
        if all(picture.focal or picture.panorama for picture in self.pictures):
            return False
        stay_out = not self.is_mostly_posed and not all(picture.moment for picture in self.pictures)
        best = self.models[0] if self.models else None
        if not (stay_out or (best and mean_error(best) * _NOTABLE_GAIN > mapping.error_with_a_lens_each(best))):
            return False
        own = [pycolmap.Camera(lens.todict() | {"camera_id": key}) for key, lens in enumerate(self.graph.lenses, 1)]
        graph = replace(self.graph, lenses=own)
        models = self.place(graph, ", with a focal length for each")
        lenses = [lens for model in models[:1] for lens in model.cameras.values() if lens.focal_length_idxs()]
        short, long = np.quantile([lens.mean_focal_length() for lens in lenses] or [1], [0.02, 0.98])
        return long > _NOTABLE_ZOOM * short and self.adopt_if_better(graph, models)

    def finish(self, model: Model) -> bool:
        """Errors add up along a walk, so where it meets itself, its pictures are matched again and drawn together."""
        graph, pairs = self.graph, mapping.seams(model, len(self.pictures))
        graph.matches.update(
            self.each_pair(
                pairs, "pairs where the walk meets itself", lambda at: mapping.guided_matches(model, graph, at)
            )
        )
        self.tell(Stage("Adjusting the cameras and points", None, "round"))
        closed = mapping.adjust(model, graph, thinned(graph.features, graph.matches), mapping.WIDEST_DRIFT)
        return closed and mapping.adjust(model, graph, graph.matches)

    def breaks(self, model: Model) -> list[tuple[str, str]]:
        return [
            (self.pictures[pair[0]].original, self.pictures[pair[1]].original)
            for pair in itertools.pairwise(range(len(self.pictures)))
            if len(matches := self.graph.matches.get(pair, ())) >= _MATCHES_BEYOND_DOUBT
            and all(model.exists_image(picture + 1) for picture in pair)
            and np.median(mapping.epipolar_errors(model, self.graph, pair, np.asarray(matches))) > TOLERANCE
        ]


def _first_guess(picture: Picture, lens: LensModel, scale: float, key: int) -> pycolmap.Camera:
    width, height = (math.ceil(scale * side) for side in picture.size)
    if picture.panorama:
        sides = np.multiply(scale, picture.size)
        return pycolmap.Camera(camera_id=key, model="EQUIRECTANGULAR", width=width, height=height, params=sides)
    focal = scale * (picture.focal or _FOCAL_GUESSES[lens] * max(picture.size))
    camera = pycolmap.Camera.create_from_model_name(key, _MODELS[lens], focal, width, height)
    camera.principal_point_x, camera.principal_point_y = (scale * side / 2 for side in picture.size)
    # pycolmap verifies no match of a fisheye's unless its focal length counts as known. It is still adjusted.
    camera.has_prior_focal_length = picture.focal is not None or lens == "fisheye"
    return camera


def _stretch_at_the_edge(lens: pycolmap.Camera) -> float:
    """Of a radial lens, whose coefficient alone is large for any telephoto."""
    return lens.params[-1] * (max(lens.width, lens.height) / 2 / lens.focal_length) ** 2


def solve(problem: Problem, tell: Tell) -> Solution:
    project, settings, count = _Project(problem, tell), problem.settings, len(problem.pictures)
    counts = [len(features.places) for features in project.graph.features]
    few_stills = count <= _MAX_FOR_ALL_PAIRS and not any(picture.moment for picture in problem.pictures)
    takes_all = settings.matching == "all" or (settings.matching == "auto" and few_stills)
    pairs = itertools.combinations(range(count), 2) if takes_all else following_pairs(count, project.effort)
    project.graph.matches.update(project.match(project.graph, pairs, "pairs" if takes_all else "pairs of neighbours"))
    if mapping.only_turns(project.graph):
        return Solution(counts, only_turns=True)
    project.models = project.place(project.graph)
    if not takes_all:
        project.add_look_alikes()
    lenses: Lenses = "as given"
    if settings.zoom == "auto" and project.hides_a_zoom():
        lenses = "one each"
    elif settings.lens == "radial" and project.is_a_fisheye():
        lenses = "fisheye"
    if not (project.models and project.finish(model := project.models[0])):
        return Solution(counts)
    breaks = project.breaks(model)
    _to_full_size(model, project)
    alignment = _aligned(model, problem.anchors) if problem.anchors else None
    error = mean_error(model)
    model.extract_colors_for_all_images(problem.folder / "images")
    problem.model.mkdir(parents=True)
    model.write_binary(problem.model)
    directions = {image.name: image.viewing_direction().tolist() for image in model.images.values()}
    return Solution(counts, directions, model.num_points3D(), error, alignment, lenses, breaks)


def _to_full_size(model: Model, project: _Project) -> None:
    scaled = set()
    for key, image in model.images.items():
        lens, scale = image.camera, project.graph.features[key - 1].scale
        for point in image.points2D:
            point.xy = point.xy / scale
        if lens.camera_id not in scaled:
            scaled.add(lens.camera_id)
            lens.width, lens.height = project.pictures[key - 1].size
            lens.params[np.setdiff1d(range(len(lens.params)), lens.extra_params_idxs())] /= scale


def _aligned(model: Model, anchors: Anchors) -> Alignment | str:
    poses = {image.name: image.cam_from_world().inverse().matrix() for image in model.images.values()}
    try:
        alignment = align(poses, anchors)
    except Unalignable as cause:
        return str(cause)
    move = alignment.similarity
    model.transform(pycolmap.Sim3d(move.scale, pycolmap.Rotation3d(move.rotation), move.shift))
    return alignment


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
