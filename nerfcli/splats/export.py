"""From a run to splats in the capture's coordinates: what `export splat` and `export page` share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from tqdm import tqdm

from nerfcli.data.capture import Capture
from nerfcli.errors import UserError, log
from nerfcli.evaluation.scoring import compare
from nerfcli.evaluation.selection import capture_if_found, select_views
from nerfcli.geometry.similarity import Similarity
from nerfcli.pipeline import Pipeline
from nerfcli.signals import held_signals
from nerfcli.splats.fitting.growth import Keeps
from nerfcli.splats.fitting.loop import Fit
from nerfcli.splats.fitting.matting import cut_out
from nerfcli.splats.fitting.plan import plan_fit
from nerfcli.splats.fitting.seeding import seed
from nerfcli.splats.fitting.views import photograph_views, rendered_views, views_between, with_trust
from nerfcli.splats.gaussians import Splats
from nerfcli.splats.part import Kept, region
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.splats.settings import SplatSettings
from nerfcli.subject.placement import Placed

SECONDS_BETWEEN_REPORTS = 0.25
MAX_SCORED_VIEWS = 50
SUBJECT_SHARE = 0.25  # of a subject's pixels count toward its splats, since every view shows the same surface
Z_UP_TO_Y_DOWN = Similarity((90, 0, 0))  # viewers of splats take -y for up


@dataclass(frozen=True)
class Progress:
    step: int
    seconds: float
    fraction: float
    splats: int
    finished: bool


@dataclass(frozen=True)
class Fitted:
    splats: Splats  # in the capture's coordinates
    capture: Capture | None  # None if it is gone, and the field's renders stood in for it
    steps: int
    seconds: float
    stopped_by: int  # the signal that ended the fit early, or 0
    kept: Kept | None


def fit_splats(
    pipeline: Pipeline, settings: SplatSettings, on_progress: Callable[[Progress], None] = lambda _: None
) -> Fitted:
    """The seconds count all work after the pictures are ready. Ctrl-C and SIGTERM end the fit, and keep its splats."""
    plan, keeps = plan_fit(pipeline, settings), region(pipeline, settings)
    capture = capture_if_found(pipeline, settings.data, "the splats are fitted to the field's own renders")
    views = photograph_views(pipeline, capture) if capture else rendered_views(pipeline, plan.rendered_rays)
    subject = keeps.subject if keeps and pipeline.frame.contracted else None
    log.info(f"Fitting {plan}")

    with held_signals() as stop:
        started, random = time.perf_counter(), np.random.default_rng(pipeline.config.seed)
        views = with_trust(pipeline, views, plan.trust_rays) if capture else views
        if subject:
            views = cut_out(pipeline, subject, views, plan.outline_rays)
            pixels = sum(np.count_nonzero(view.rgba[..., 3]) for view in views)
            plan = plan if settings.count else plan.within(SUBJECT_SHARE * pixels)
        seeds = seed(pipeline, views, plan.count, random)
        kept = _kept(seeds, keeps)
        between = [] if subject else views_between(pipeline, plan.views_between, random)
        fit = Fit(pipeline, kept if subject else seeds, views, between, plan, keeps, random)
        # The schedules begin after the seeding, which may have taken much of a short budget.
        seconds = reported = time.perf_counter() - started
        first = min(plan.fraction(0, seconds), 0.999)
        while (fraction := plan.fraction(fit.steps, seconds)) < 1 and not stop.number:
            fit.step(max(plan.fraction(fit.steps, 0), (fraction - first) / (1 - first)))
            seconds = time.perf_counter() - started
            if seconds > reported + SECONDS_BETWEEN_REPORTS:
                on_progress(Progress(fit.steps, reported := seconds, fraction, fit.count, finished=False))
        splats = _kept(fit.result(), keeps).moved(pipeline.frame.to_capture)
        on_progress(Progress(fit.steps, seconds, min(fraction, 1), len(splats), finished=True))
    return Fitted(splats, capture, fit.steps, seconds, stop.number, keeps)


def _kept(splats: Splats, keeps: Keeps | None) -> Splats:
    kept = splats[keeps(splats.means)] if keeps else splats
    if keeps and not len(kept):
        raise UserError(
            "No surface lies in the box. Give a larger one; `nerfcli view` shows the scene with its crop box."
        )
    if not len(kept):
        raise UserError("The photographs left no splat standing. Is --data the capture that the run was trained on?")
    return kept


def placed(pipeline: Pipeline, fitted: Fitted, settings: SplatSettings) -> Similarity:
    """From the capture's coordinates to a file's.

    A subject's surface is what is measured, since faint splats stray from it. Without one, what lies in the scene's
    box decides, and a far sky does not.
    """
    if not (settings.upright or settings.length):
        return Similarity()
    points = pipeline.frame.points_to_field(fitted.splats.means).numpy()
    inside = np.abs(points).max(1) <= 1
    subject = fitted.kept.subject if fitted.kept else None
    points = subject.points if subject else points[inside] if inside.any() else points
    to_file = Placed.of(points, pipeline.frame, settings, ".ply", subject)
    from_field = Similarity(to_file.matrix[:3, :3] / to_file.scale, to_file.scale, to_file.matrix[:3, 3])
    standing = pipeline.frame.to_capture.inverse().then(from_field)
    return standing.then(Z_UP_TO_Y_DOWN) if settings.upright else standing


def held_out_psnr(
    pipeline: Pipeline, splats: Splats, capture: Capture | None, kept: Kept | None
) -> tuple[float | None, int]:
    """The mean over the test views that the capture still has, as `eval --splat` finds it, and their number."""
    present = set(capture.names if capture else ())
    tests = {frame for frame in pipeline.catalog.indices("test") if pipeline.catalog.names[frame] in present}
    if not (capture and tests):
        return None, 0
    drawn = SplatPipeline(pipeline, splats)
    views = select_views(pipeline, capture, "test", min(len(tests), MAX_SCORED_VIEWS), among=tests)
    scoring = tqdm(views, "Scoring", unit="frame", disable=None, leave=False, delay=1)
    found = (compare(drawn, capture, view, within=kept.pixels if kept else None).score.psnr for view in scoring)
    scores = [score for score in found if score is not None]
    return (fmean(scores) if scores else None), len(scores)
