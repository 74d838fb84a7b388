"""A whole run: claim its folder, train, save on the way, and stop safely."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from tqdm import tqdm

from nerfcli import checkpoint
from nerfcli.checkpoint.header import read_header
from nerfcli.config import Config
from nerfcli.config.changes import Changes, changed, merged
from nerfcli.config.files import ConfigSource, changes_in
from nerfcli.errors import UserError, log
from nerfcli.fields.own import OwnField
from nerfcli.files import clear_partials
from nerfcli.inspection.suspects import Findings
from nerfcli.ops.backends import choose
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.renderer import VolumeRenderer
from nerfcli.sampling.pixels import PixelSampler
from nerfcli.sampling.rays import RaySampler
from nerfcli.signals import held_signals
from nerfcli.training import preparing
from nerfcli.training.corrections import correction_sizes
from nerfcli.training.housekeeping.diagnosis import diagnose
from nerfcli.training.housekeeping.folder import RunFolder, default_folder
from nerfcli.training.housekeeping.ranks import joined, launched
from nerfcli.training.housekeeping.resuming import is_done, require_same_parts, resumed_config
from nerfcli.training.objective import Loss, Objective
from nerfcli.training.preparing import Job, Parts
from nerfcli.training.trainer import Progress, Trainer
from nerfcli.training.writer import CheckpointWriter

Watcher = Callable[[Pipeline, Progress], None]


@dataclass(frozen=True)
class Outcome:
    """How a run ended. One that was finished already has no pipeline in memory, and no progress."""

    pipeline: Pipeline | None = None
    progress: Progress | None = None
    first_step_at: float | None = None
    """When the first step began, by time.perf_counter()."""
    samples_per_second: float | None = None
    """The mean over this start of the run."""
    stopped_by: int = 0
    """The signal that interrupted it, or 0."""
    findings: Findings | None = None
    """What looks wrong, if the run has just finished."""
    corrections: dict[str, float] | None = None
    """How large the learned corrections are, if the run has just finished."""


def train(
    data: str | os.PathLike[str],
    config: ConfigSource = None,
    *,
    out: str | os.PathLike[str] | None = None,
    field: OwnField = None,
    device: str | torch.device = "auto",
    backend: str = "auto",
    resume: bool = False,
    on_progress: Watcher | None = None,
    losses: Mapping[str, Loss | None] | None = None,
    pixel_sampler: type[PixelSampler] = PixelSampler,
    ray_sampler: type[RaySampler] = RaySampler,
    renderer: type[VolumeRenderer] = VolumeRenderer,
) -> Pipeline:
    """Do what `nerfcli train` does, and return the trained pipeline.

    config: a Config, a dictionary of settings, a preset's name or a YAML file.
    out: the run's folder. By default runs/<the capture's name>, with a number added if that holds a run already.
    field: a module to train in place of the standard field, or its class.
    on_progress: called with the pipeline and its Progress a few times a second. Its time counts against the budget.
    losses: further terms of the loss, by name. Each takes the `Step`, and returns a scalar. Under a built-in
        term's name it replaces that term, and None removes it.
    pixel_sampler, ray_sampler, renderer: classes to build in place of the standard ones, with their arguments.

    Ctrl-C and SIGTERM save the run, and then have their usual effect.
    """
    folder = RunFolder(default_folder(Path(data)) if out is None else Path(out))
    if out is None and not resume and folder.holds_a_run():
        taken, folder = folder, folder.next_free()
        log.warning("%s holds a run already, so this one goes to %s.", taken.path, folder.path)
    parts = Parts(pixel_sampler, ray_sampler, renderer)
    job = new_job(Path(data), folder, field, str(device), backend, resume, losses, parts)
    with ExitStack() as closing:
        watcher = on_progress or closing.enter_context(_progress_bar())
        outcome = run_job(job, changes_in(config), watcher)
    if outcome.stopped_by:
        signal.raise_signal(outcome.stopped_by)
    if outcome.findings and outcome.findings.suspects:
        log.warning("%s", outcome.findings.advice())
    return (
        outcome.pipeline or checkpoint.load(folder.checkpoint, field, job.choice.device, backend, **parts.drawing)
    ).eval()


def new_job(
    data: Path,
    folder: RunFolder,
    field: OwnField,
    device: str,
    backend: str,
    resume: bool,
    losses: Mapping[str, Loss | None] | None = None,
    parts: Parts | None = None,
) -> Job:
    ranks = launched()
    choice = choose(device, backend, place=int(os.environ["LOCAL_RANK"]) if ranks.count > 1 else None)
    return Job(data, folder, field, choice, backend, resume, ranks, Objective(losses), parts or Parts())


def run_job(job: Job, changes: Changes, watcher: Watcher) -> Outcome:
    """Train until the budget is spent or a signal arrives. Only the first rank writes, and calls `watcher`."""
    with joined(job.ranks, job.choice.device), ExitStack() as held:
        _require_one_backend(job)
        with job.ranks.sharing_errors():
            config = _claim(job, changes, held) if job.ranks.leads else None
        if (config := job.ranks.from_first(config)) is None:
            return Outcome()
        several = f", in each of {job.ranks.count} ranks" if job.ranks.count > 1 else ""
        log.info("Computing on %s%s", job.choice.description, several)
        held.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(config.seed)
        if not job.ranks.leads:
            return _train(preparing.follow(job), None, watcher)
        trainer = preparing.lead(job, config)
        outcome = _train(trainer, CheckpointWriter(job.folder, trainer, changes), watcher)
        if outcome.stopped_by:
            return outcome
        findings = diagnose(trainer.pipeline, trainer.capture, trainer.dataset, trainer.step)
        for message in findings.messages():
            log.warning("%s", message)
        job.folder.write_findings(findings)
        return replace(outcome, findings=findings, corrections=correction_sizes(trainer.pipeline, trainer.capture))


def _require_one_backend(job: Job) -> None:
    """Back ends differ in their rounds and in the scale of their gradients, so ranks cannot mix them."""
    own = f"--device {job.choice.device.type} --backend {job.choice.backend}"
    if len(kinds := sorted(set(job.ranks.from_each(own)))) > 1:
        raise UserError(
            f"The ranks have chosen differently: {', and '.join(kinds)}. "
            "`nerfcli doctor` says why, on each machine. Give them all the options that the weakest can take."
        )


def _claim(job: Job, changes: Changes, held: ExitStack) -> Config | None:
    """Lock the folder, and return the settings to start from. A run that is refused or done is not changed."""
    if _starting_config(job, changes) is None:
        clear_partials(job.folder.path)
        return None
    held.enter_context(job.folder.claimed())
    # Another trainer may have come and gone since the first look.
    return _starting_config(job, changes)


def _starting_config(job: Job, changes: Changes) -> Config | None:
    folder = job.folder
    folder.require_no_foreign_files()
    if folder.holds_a_run() and not job.resume:
        raise UserError(f"{folder.path} holds a run already. Add --resume to carry it on, or choose another --out.")
    if not folder.checkpoint.exists():
        # A run that was killed before its first checkpoint starts again with the settings that it had.
        base = changes_in(folder.config if folder.config.exists() else "default")
        return changed(Config(), merged(base, changes))
    header = read_header(folder.checkpoint)
    config = resumed_config(header, changes)
    done = is_done(header, config)
    require_same_parts(header, job.field, tuple(job.objective.own), job.parts.own_names, done)
    return None if done else config


def _train(trainer: Trainer, writer: CheckpointWriter | None, watcher: Watcher) -> Outcome:
    log.info("Budget: %s", _budget(trainer.config))
    first_step_at, samples = time.perf_counter(), 0.0
    began = clock = trainer.seconds
    with held_signals() as request:
        for progress in trainer.rounds():
            samples, clock = samples + progress.samples_per_second * (progress.seconds - clock), progress.seconds
            stopped_by = trainer.ranks.largest(request.number)
            if writer:
                writer.after_round(progress, last=bool(stopped_by) or progress.finished)
                watcher(trainer.pipeline, progress)
            if stopped_by:
                break
    if progress.finished and trainer.dataset.unvisited:
        log.warning(
            "The run ended before %d images had their turn in memory. Train longer, or raise --data.memory-gb.",
            trainer.dataset.unvisited,
        )
    # A signal that came during the last save is still obeyed, or a script's loop over captures would carry on.
    return Outcome(trainer.pipeline, progress, first_step_at, samples / (clock - began), stopped_by or request.number)


def _budget(config: Config) -> str:
    steps = f"{config.max_steps:,} step{'s' * (config.max_steps > 1)}" if config.max_steps else ""
    seconds = f"{config.max_seconds:,.10g} seconds" if config.max_seconds else ""
    return f"{steps} or {seconds}, whichever comes first" if steps and seconds else steps or seconds


@contextmanager
def _progress_bar() -> Iterator[Watcher]:
    with ExitStack() as closing:
        bars: list[tqdm] = []

        def show(_pipeline: Pipeline, progress: Progress) -> None:
            if not bars:
                layout = "{l_bar}{bar}| {remaining} left{postfix}"
                bar = tqdm(desc="Training", total=1.0, initial=progress.fraction, bar_format=layout, disable=None)
                bars.append(closing.enter_context(bar))
            bars[0].set_postfix_str(f"{progress.psnr:.1f} dB", refresh=False)
            bars[0].update(min(progress.fraction, 1.0) - bars[0].n)

        yield show
