"""What `nerfcli eval` does."""

import os
from contextlib import ExitStack
from operator import index
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nerfcli import checkpoint
from nerfcli.errors import UserError, log
from nerfcli.evaluation.lpips import Lpips, load_lpips
from nerfcli.evaluation.report import Report
from nerfcli.evaluation.scoring import Draw, Within, compare, summarize, warm_up
from nerfcli.evaluation.selection import Exam, are_moved, find_capture, select_views
from nerfcli.files import guarded
from nerfcli.geometry.rays import Crop
from nerfcli.guard import Guard
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.image import Resolution


def evaluate(
    pipeline: Pipeline | str | os.PathLike[str],
    *,
    split: str = "test",
    views: int | None = None,
    resolution: int | Resolution | None = None,
    crop: tuple[int, int, int, int] | None = None,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    depth: bool = False,
    lpips: bool = False,
    draw: Draw | None = None,
    within: Within | None = None,
) -> dict[str, Any]:
    """Score a pipeline or a run against its photographs, and return what `nerfcli eval --json` prints.

    The arguments are that command's options. A lone width as `resolution` keeps the aspect ratio.
    draw: makes the pictures in place of `pipeline.render`, from the same camera's index, size and crop.
    within: says which pixels of a view are scored, where only a part of the scene is drawn.
    """
    require_folder_for_depth(depth, out)
    if not isinstance(pipeline, Pipeline):
        pipeline = checkpoint.load(pipeline, device="auto")
    capture = find_capture(pipeline.catalog, pipeline.config.data, pipeline.file, data)
    chosen = select_views(pipeline, capture, split, views, *_size_and_crop(resolution, crop))
    exam = Exam(capture, pipeline.config.data, split, chosen)
    with guarded(Guard([pipeline.file, capture.source, pipeline.config.data]).check):
        folder = None if out is None else Path(out)
        return score(pipeline, exam, folder, depth, load_lpips() if lpips else None, draw, within)


def _size_and_crop(resolution: Any, crop: Any) -> tuple[Resolution | None, Crop | None]:
    try:
        width, height = resolution if isinstance(resolution, tuple | list) else (resolution, None)
        size = None if resolution is None else (index(width), height and index(height))
        return size, None if crop is None else Crop(*map(index, crop))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"resolution is {resolution!r:.40} and crop is {crop!r:.40}. "
            "Give whole numbers: a width or (width, height), and (x, y, width, height)."
        ) from error


def require_folder_for_depth(depth: bool, out: object) -> None:
    if depth and out is None:
        raise UserError("--depth writes files, so it needs a folder. Add --out DIR.")


def score(
    pipeline: Pipeline,
    exam: Exam,
    out: Path | None,
    depth: bool,
    lpips: Lpips | None,
    draw: Draw | None = None,
    within: Within | None = None,
) -> dict[str, Any]:
    names = [view.name for view in exam.views]
    report = None if out is None else Report(out, names, depth, exam.capture.image_paths)
    if not pipeline.finished and not pipeline.training:
        run = pipeline.file or "The run"
        log.warning(f"{run} is unfinished, so these are not its final scores. `train --resume` finishes it.")
    lpips, scores = lpips and lpips.to(pipeline.device), []
    with ExitStack() as undo:
        for module in pipeline.modules():  # it may be scored in the middle of its training
            undo.callback(setattr, module, "training", module.training)
        warm_up(pipeline.eval(), exam.views[0], draw)
        for view in tqdm(exam.views, "Scoring", unit="frame", disable=None, leave=False):
            comparison = compare(
                pipeline, exam.capture, view, depth, data=exam.data, lpips=lpips, draw=draw, within=within
            )
            scores.append(comparison.score)
            if report:
                report.add(comparison)
    summary = summarize(
        scores, exam.views, exam.split, pipeline.config.train, lpips is not None, are_moved(pipeline, exam)
    )
    summary |= {"finished": pipeline.finished, "field": checkpoint.field_name(pipeline)}
    summary["protocol"]["pixels"] = "part" if within else "all"
    summary["losses"] = list(pipeline.loss_names)
    if report:
        report.finish(summary)
    return summary | {"out": out and str(out)}
