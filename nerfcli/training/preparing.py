"""From a capture on disk to a trainer that is ready for its first step, in a new run or a resumed one."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from nerfcli import checkpoint
from nerfcli.checkpoint import require_storable
from nerfcli.config import Config
from nerfcli.data.backdrop import Backdrop, has_plain_backdrop
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import GIB, Dataset, default_budget, default_downscale
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError, log
from nerfcli.fields.own import OwnField, name_of
from nerfcli.geometry.frame import SceneFrame
from nerfcli.ops.backends import Choice
from nerfcli.pipeline import Catalog, Pipeline
from nerfcli.poses import estimate_poses
from nerfcli.poses.report import earlier_warnings
from nerfcli.poses.sources import needs_poses
from nerfcli.rendering.renderer import VolumeRenderer
from nerfcli.sampling.pixels import PixelSampler
from nerfcli.sampling.rays import RaySampler
from nerfcli.scene.fit import describe_scene, fit_scene
from nerfcli.scene.matching import Matches, match_corners
from nerfcli.scene.shadow import Shadow, find_shadow
from nerfcli.scene.support import carve_support
from nerfcli.training import plan
from nerfcli.training.housekeeping.folder import RunFolder
from nerfcli.training.housekeeping.ranks import Ranks
from nerfcli.training.housekeeping.resuming import require_same_capture
from nerfcli.training.objective import Objective
from nerfcli.training.trainer import Trainer


@dataclass(frozen=True)
class Parts:
    """The classes that training builds."""

    pixel_sampler: type[PixelSampler] = PixelSampler
    ray_sampler: type[RaySampler] = RaySampler
    renderer: type[VolumeRenderer] = VolumeRenderer

    def __post_init__(self) -> None:
        for part, kind in vars(self).items():
            if not isinstance(kind, type):
                standard = getattr(Parts, part).__name__
                raise UserError(f"{part} must be a class, such as a subclass of {standard}, since training builds it.")

    @property
    def own_names(self) -> dict[str, str]:
        return {part: name_of(kind) for part, kind in vars(self).items() if kind is not getattr(Parts, part)}

    @property
    def drawing(self) -> dict[str, Any]:
        """Those that a pipeline keeps."""
        return {"ray_sampler": self.ray_sampler, "renderer": self.renderer}


@dataclass(frozen=True)
class Job:
    """What was asked for."""

    data: Path
    folder: RunFolder
    field: OwnField
    choice: Choice
    backend: str
    resume: bool
    ranks: Ranks
    objective: Objective
    parts: Parts


@dataclass(frozen=True)
class _Briefing:
    """What the first rank tells the others, whose machines may not see the run's folder."""

    posed: Path | None
    config: Config
    catalog: Catalog
    weights: dict[str, Tensor]
    matches: Matches
    training: checkpoint.TrainingState | None
    spent_seconds: float


def lead(job: Job, config: Config) -> Trainer:
    """Prepare the first rank. It fits and matches all the images, so that neither depends on the number of ranks."""
    with job.ranks.sharing_errors():
        posed = _with_poses(job)
        capture = read_capture(posed or job.data, config.data)
        _announce(capture)
        for warning in () if posed else earlier_warnings(capture.unpacked or capture.source):
            log.warning("%s", warning)
        if 0 < len(capture.indices("train")) < job.ranks.count:
            raise UserError(f"{job.data} has fewer training images than the {job.ranks.count} ranks. Start fewer.")
        if job.folder.checkpoint.exists():
            training, spent = checkpoint.load_training(job.folder.checkpoint), 0.0
            pipeline = _saved_pipeline(job, config, capture)
            dataset = _share_of_images(job, capture, config, Ranks(), training)
            matches = match_corners(capture, dataset, config.train.matched_views or 0)
        else:
            training, (config, dataset) = None, _all_images(job, capture, _with_downscale(config, capture))
            loaded = time.perf_counter()
            pipeline, matches = _new_pipeline(job, config, capture, dataset)
            spent = time.perf_counter() - loaded
    log.info("Scene: %s", describe_scene(pipeline.config.scene))
    if job.ranks.count > 1:
        weights = {name: tensor.cpu() for name, tensor in pipeline.state_dict().items()}
        job.ranks.from_first(_Briefing(posed, pipeline.config, pipeline.catalog, weights, matches, training, spent))
        del dataset
        dataset = _share_of_images(job, capture, pipeline.config, job.ranks, training)
    return _trainer(job, pipeline, capture, dataset, matches, training, spent)


def follow(job: Job) -> Trainer:
    """Prepare any other rank, as a copy of the first with its own share of the images."""
    briefing: _Briefing = job.ranks.from_first(None)
    config = briefing.config
    capture = read_capture(briefing.posed or job.data, config.data)
    pipeline = _assembled(job, config, capture, briefing.catalog)
    if briefing.training:
        pipeline.load_state_dict(briefing.weights)
    else:
        # Not load_state_dict(), which would prune the occupancy by weights that have learnt nothing yet.
        for name, part in {"field": pipeline.field, "shadow": pipeline.shadow}.items():
            if part is not None:
                part.load_state_dict({key: briefing.weights[f"{name}.{key}"] for key in part.state_dict()})
        pipeline.renderer.set_support(briefing.weights["renderer.occupancy.support"])
    require_same_capture(pipeline, capture)
    dataset = _share_of_images(job, capture, config, job.ranks, briefing.training)
    return _trainer(job, pipeline, capture, dataset, briefing.matches, briefing.training, briefing.spent_seconds)


def _with_poses(job: Job) -> Path | None:
    if not needs_poses(job.data):
        return None
    report = estimate_poses(job.data, job.folder.capture, reuse=True)
    log.info("%s", report.summary)
    return report.capture.absolute()


def _announce(capture: Capture) -> None:
    counts = (f"{capture.splits.count(split)} {split}" for split in ("train", "val", "test") if split in capture.splits)
    log.info("Capture: %s, in %s format; frames: %s", capture.source, capture.format, ", ".join(counts))


def _with_downscale(config: Config, capture: Capture) -> Config:
    if config.downscale is not None:
        return config
    factor = default_downscale(capture.cameras)
    if factor != 1:
        log.info("The images are large, so training sees them %d times smaller. --downscale chooses.", factor)
    return replace(config, downscale=factor)


def _share_of_images(
    job: Job, capture: Capture, config: Config, ranks: Ranks, training: checkpoint.TrainingState | None = None
) -> Dataset:
    share = capture.indices("train")[ranks.rank :: ranks.count]
    swaps = int(training.numbers.get("image_swaps", 0)) if training else 0
    return Dataset(capture, share, config.data, config.downscale or 1, swaps, job.choice.device)


def _all_images(job: Job, capture: Capture, config: Config) -> tuple[Config, Dataset]:
    """If the images have to take turns, their memory shapes the result, so the config records it."""
    data = replace(config.data, memory_gb=config.data.memory_gb or default_budget() / GIB)
    recorded = replace(config, data=data)
    dataset = _share_of_images(job, capture, recorded, Ranks())
    return recorded if len(dataset.indices) < len(capture.indices("train")) else config, dataset


def _catalog(capture: Capture) -> Catalog:
    source = str(capture.source.absolute())
    return Catalog(list(capture.names), list(capture.splits), source, capture.extras, capture.fingerprint())


def _saved_pipeline(job: Job, config: Config, capture: Capture) -> Pipeline:
    pipeline = checkpoint.load(job.folder.checkpoint, job.field, job.choice.device, job.backend, **job.parts.drawing)
    require_same_capture(pipeline, capture)
    pipeline.config, pipeline.catalog = config, _catalog(capture)
    return pipeline


def _with_scene(config: Config, capture: Capture, dataset: Dataset) -> tuple[Config, Shadow | None]:
    """A backdrop is taken for one only if the silhouettes in front of it enclose an object."""
    has_sky = config.render.background is None if config.render.sky_resolution is None else config.render.sky_resolution
    guessing = config.data.backdrop is None and has_sky and not dataset.transparent  # the sky draws the backdrop
    guessing = guessing and config.scene.kind in (None, "object")
    if guessing and has_plain_backdrop(dataset.store):
        dataset.backdrop = Backdrop(dataset.store)
    found = find_shadow(capture, dataset) if dataset.backdrop else None
    scene, shadow = fit_scene(capture, dataset, config.scene), None
    if guessing and scene.kind != "object":
        dataset.backdrop = None
    if dataset.backdrop:
        log.info("The photographs show a plain backdrop, which is taken for empty space. --data.no-backdrop keeps it.")
        if found:
            log.info("The object casts a shadow, which is taken for a part of the backdrop.")
            shadow = found[0].moved(found[1], SceneFrame(scene))
    return replace(config, scene=scene, data=replace(config.data, backdrop=dataset.backdrop is not None)), shadow


def _new_pipeline(job: Job, config: Config, capture: Capture, dataset: Dataset) -> tuple[Pipeline, Matches]:
    config, shadow = _with_scene(config, capture, dataset)
    config = plan.resolve(
        config, dataset, job.choice.ops.tuning, job.field, plan.pixels_in_cube(config, capture, dataset)
    )
    matches = match_corners(capture, dataset, config.train.matched_views or 0)
    pipeline = _assembled(job, plan.with_evidence(config, capture, dataset, matches), capture, _catalog(capture))
    require_storable(pipeline.field)
    if shadow:
        pipeline.shadow = shadow.to(pipeline.device)
    pipeline.renderer.set_support(carve_support(capture, dataset, SceneFrame(config.scene), matches))
    return pipeline, matches


def _assembled(job: Job, config: Config, capture: Capture, catalog: Catalog) -> Pipeline:
    cameras = SceneFrame(config.scene).cameras_to_field(capture.cameras)
    return Pipeline(config, cameras, catalog, job.field, job.backend, **job.parts.drawing).to(job.choice.device)


def _trainer(
    job: Job,
    pipeline: Pipeline,
    capture: Capture,
    dataset: Dataset,
    matches: Matches,
    training: checkpoint.TrainingState | None,
    spent_seconds: float,
) -> Trainer:
    pipeline.loss_names, pipeline.part_names = tuple(job.objective.own), job.parts.own_names
    trainer = Trainer(
        pipeline.train(), capture, dataset, matches, job.ranks, spent_seconds, job.objective, job.parts.pixel_sampler
    )
    if training:
        trainer.restore(training)
    return trainer
