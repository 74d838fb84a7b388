"""Scoring several runs by one protocol: runs of one capture get the same frames, photographs and size."""

import filecmp
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from nerfcli.checkpoint.header import FILE_NAME, Header, find, read_header
from nerfcli.config.changes import flattened
from nerfcli.data.capture import Capture
from nerfcli.errors import UserError, log
from nerfcli.evaluation.evaluate import require_folder_for_depth, score
from nerfcli.evaluation.lpips import load_lpips
from nerfcli.evaluation.report import Report, output_stems
from nerfcli.evaluation.selection import Exam, find_capture, frames_of_split, select_views
from nerfcli.geometry.rays import Crop
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.image import Resolution


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    header: Header
    capture: Capture

    def frames(self, split: str) -> dict[str, int]:
        """The cameras of a split, under names that do not depend on the folder of images, such as images_4."""
        catalog, chosen = self.header.catalog, re.escape(self.header.config.data.images or "images")
        try:
            cameras = frames_of_split(catalog.splits, split)
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from error
        plain = [
            str(PurePosixPath(re.sub(rf"^({chosen}|images(_\d+)?)/", "", catalog.names[camera])).with_suffix(""))
            for camera in cameras
        ]
        names = plain if len(set(plain)) == len(plain) else [catalog.names[camera] for camera in cameras]
        return dict(zip(names, cameras, strict=True))

    def has_the_capture_of(self, other: "Run") -> bool:
        """Or a copy of it. Names and poses would not tell: the Blender scenes all share theirs."""
        mine, theirs = self.capture, other.capture
        return mine.source.samefile(theirs.source) or any(
            filecmp.cmp(mine.image_paths[0], image, shallow=False) for image in theirs.image_paths
        )


def compare_runs(
    paths: list[Path],
    load: Callable[[Path], Pipeline],
    *,
    split: str = "test",
    views: int | None = None,
    resolution: Resolution | None = None,
    crop: tuple[int, int, int, int] | None = None,
    data: Path | None = None,
    out: Path | None = None,
    depth: bool = False,
    lpips: bool = False,
) -> list[dict[str, Any]]:
    """For each run, its scores and the `settings` in which the runs differ. One run is in memory at a time."""
    require_folder_for_depth(depth, out)
    runs = [_opened(path, data) for path in paths]
    groups = _by_capture(runs)
    shared = [_shared_frames(group, split) for group in groups]
    network, folders, rows = load_lpips() if lpips else None, _folders(runs, out), {}
    for group, frames in zip(groups, shared, strict=True):
        first, exam = group[0], None
        names = {camera: name for name, camera in first.frames(split).items() if name in frames}
        for run in group:
            log.info("Scoring %s", run.path)
            pipeline, cameras = load(run.path), run.frames(split)
            if exam is None:
                finest = min(each.header.config.downscale or 1 for each in group)
                window = crop and Crop(*crop)
                chosen = select_views(pipeline, first.capture, split, views, resolution, window, set(names), finest)
                exam = Exam(first.capture, first.header.config.data, split, chosen)
                for folder in filter(None, map(folders.get, group)):  # refuses now what could not be written later
                    Report(folder, [view.name for view in chosen], depth, first.capture.image_paths)
            own = replace(exam, views=[replace(view, camera=cameras[names[view.camera]]) for view in exam.views])
            trained = {"steps": run.header.numbers.get("step"), "training_seconds": run.header.numbers.get("seconds")}
            rows[run] = {"run": str(run.path)} | score(pipeline, own, folders[run], depth, network) | trained
            del pipeline
    return [rows[run] | {"settings": own} for run, own in zip(runs, _differences(runs, groups), strict=True)]


def _opened(path: Path, data: Path | None) -> Run:
    header = read_header(path)
    return Run(path, header, find_capture(header.catalog, header.config.data, find(path), data))


def _by_capture(runs: list[Run]) -> list[list[Run]]:
    groups: list[list[Run]] = []
    for run in runs:
        if group := next((group for group in groups if any(map(run.has_the_capture_of, group))), None):
            group.append(run)
        else:
            groups.append([run])
    if len(groups) > 1:
        log.warning(f"The runs are of {len(groups)} different captures. Scores compare only within each.")
    return groups


def _shared_frames(group: list[Run], split: str) -> set[str]:
    """So that no run is tested on a frame that it trained on."""
    each = [set(run.frames(split)) for run in group]
    shared = set.intersection(*each)
    if not shared:
        runs = ", ".join(str(run.path) for run in group)
        raise UserError(f"No frame is in the {split} split of all of {runs}. Score each with `nerfcli eval`.")
    if any(frames != shared for frames in each):
        log.warning(f"The runs' {split} splits differ, so only the {len(shared)} frames that all have are scored.")
    if len({replace(run.header.config.data, test_every=0, memory_gb=None) for run in group}) > 1:
        log.info(f"The runs read their capture differently. The photographs and masks of {group[0].path} serve all.")
    return shared


def _folders(runs: list[Run], out: Path | None) -> dict[Run, Path | None]:
    """A folder for each run, named as it is, and numbered where two have one name."""
    files = [find(run.path).resolve() for run in runs]
    names = [file.parent.name if file.name == FILE_NAME else file.stem for file in files]
    counts = Counter(name.casefold() for name in names)
    numbered = [f"{name}-{place}" if counts[name.casefold()] > 1 else name for place, name in enumerate(names, 1)]
    stems = output_stems([f"{name}.run" for name in numbered])
    return {run: out and out / stem for run, stem in zip(runs, stems, strict=True)}


def _differences(runs: list[Run], groups: list[list[Run]]) -> list[dict[str, Any]]:
    # Copies of a capture are no difference, but another of its pose files is.
    sources = {
        run: str(next(each.capture.source for each in group if each.capture.source.name == run.capture.source.name))
        for group in groups
        for run in group
    }
    settings = [
        {"capture": sources[run], "field": run.header.custom_field, "losses": sorted(run.header.losses)}
        | {part: run.header.own_parts.get(part) for part in ("pixel_sampler", "ray_sampler", "renderer")}
        | flattened(run.header.config)
        for run in runs
    ]
    # Every capture has its own box, which says nothing about how the experiments differ.
    asked = {key for run in runs for key in run.header.asked}
    keys = [key for key in settings[0] if len(groups) == 1 or key in asked or not key.startswith("scene.")]
    differing = [key for key in keys if any(own[key] != settings[0][key] for own in settings)]
    return [{key: own[key] for key in differing} for own in settings]
