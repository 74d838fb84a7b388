"""`nerfcli train`."""

import logging
import sys
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from nerfcli.cli.common import FieldOptions, JsonOption, Result, parse_options, shell_line
from nerfcli.cli.display import duration, figures, progress_display, rate
from nerfcli.cli.settings import take_settings
from nerfcli.cli.view import ServerOptions, training_viewer
from nerfcli.config import Config
from nerfcli.config.changes import Changes, flag_of, merged
from nerfcli.config.files import changes_in
from nerfcli.errors import log
from nerfcli.files import require_replaceable

if TYPE_CHECKING:
    from nerfcli.inspection.suspects import Findings
    from nerfcli.pipeline import Pipeline
    from nerfcli.training.preparing import Job
    from nerfcli.training.run import Outcome
    from nerfcli.training.trainer import Progress

_CORRECTIONS = {
    "exposure_stops": "Corrected exposure by {exposure_stops:.2f} stops, white balance by {white_balance_stops:.2f}.",
    "pose_degrees": "Corrected the poses by {pose_degrees:.2f} degrees and {pose_distance:.2g} units.",
}


@dataclass(kw_only=True)
class Options(ServerOptions, JsonOption, FieldOptions):
    """Learn a radiance field from a capture. No option is needed: a setting that is None is found or chosen."""

    capture: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DATA")]
    """A capture's folder or its pose file; or a video, or a folder of photographs without poses."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None
    """The run's folder. By default runs/<the capture's name>."""
    config: Annotated[str | None, tyro.conf.arg(metavar="NAME|FILE")] = None
    """A preset (preview, default, quality, paper) or a YAML file. Flags win over it."""
    resume: tyro.conf.FlagCreatePairsOff[bool] = False
    """Carry on the run in --out, or start it if there is none. A budget given with this is the new total."""
    view: tyro.conf.FlagCreatePairsOff[bool] = False
    """Watch the training in a browser. An open page takes at most a fifth of the time."""
    flags: tyro.conf.Suppress[Changes] = field(default_factory=dict)


def parse(args: list[str]) -> Options:
    if {"-h", "--help"} & set(args):
        settings = ("settings", Annotated[Config, tyro.conf.arg(name="")], field(default_factory=Config))
        documented = make_dataclass("Options", [settings], bases=(Options,), namespace={"__doc__": Options.__doc__})
        tyro.cli(documented, args=["--help"], prog="nerfcli train")
    own_flags = [flag_of(option.name) for option in fields(Options) if option.name not in ("capture", "flags")]
    flags, remaining = take_settings(args, own_flags)
    options = parse_options(Options, remaining, "nerfcli train")
    options.flags = flags
    return options


def run(options: Options) -> Result:
    started = time.perf_counter()
    changes = merged(changes_in(options.config), options.flags)

    from nerfcli.inspection.suspects import Findings
    from nerfcli.training.housekeeping.folder import RunFolder, default_folder
    from nerfcli.training.run import new_job, run_job

    folder = RunFolder(options.out or default_folder(options.capture))
    if folder.config.exists() and not folder.checkpoint.exists():
        require_replaceable(folder.config)  # it may be --config, copied from another run
    job = new_job(options.capture, folder, options.own_field(), options.device, options.backend, options.resume)
    if not job.ranks.leads:
        log.setLevel(logging.ERROR)
    viewing = training_viewer(options, folder.path) if options.view and job.ranks.leads else nullcontext()
    with viewing as viewer, progress_display() as show:

        def watch(pipeline: "Pipeline", progress: "Progress") -> None:
            show(progress)
            if viewer:
                viewer.after_round(pipeline, progress.fraction, figures(progress), progress.finished)

        outcome = run_job(job, changes, watch)
    status = 128 + outcome.stopped_by if outcome.stopped_by else 0
    if not job.ranks.leads:
        return Result(status=status)
    data = _report(job, outcome, started)
    findings = outcome.findings or (folder.read_findings() if data["finished"] else Findings())
    data |= asdict(findings)
    for message in () if outcome.findings else findings.messages():
        log.warning("%s", message)
    return Result(_closing_lines(job, outcome, data, options.field, findings), data, status)


def _report(job: "Job", outcome: "Outcome", started: float) -> dict[str, Any]:
    from nerfcli.checkpoint.header import read_header

    header = read_header(job.folder.checkpoint)
    return {
        "run": job.folder.path,
        "finished": header.finished,
        "steps": header.numbers.get("step", 0),
        "seconds": header.numbers.get("seconds", 0.0),
        "psnr": outcome.progress and outcome.progress.psnr,
        "samples_per_second": outcome.samples_per_second,
        "seconds_to_first_step": outcome.first_step_at and outcome.first_step_at - started,
        "peak_memory_bytes": _peak_memory(),
        "device": str(job.choice.device),
        "backend": job.choice.backend,
        "ranks": job.ranks.count,
        "field": header.custom_field,
        "losses": header.losses,
        "corrections": outcome.corrections,
        "scene": vars(header.config.scene),
        "held_out_views": sum(split != "train" for split in header.catalog.splits),
    }


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _closing_lines(
    job: "Job", outcome: "Outcome", data: dict[str, Any], own_field: str | None, findings: "Findings"
) -> str:
    own = ("--field", own_field) if own_field else ()
    run, spent = job.folder.path, f"{data['steps']:,} steps in {duration(data['seconds'])}"
    if not data["finished"]:
        again = shell_line("nerfcli", "train", job.data, "--out", run, *own, "--resume")
        return f"Stopped after {spent}, and saved in {run}. To carry on:\n  {again}"
    if outcome.progress:
        summary = f"Trained {spent}: {data['psnr']:.2f} dB on the training pixels, {rate(data['samples_per_second'])}."
    else:
        summary = f"Finished already, after {spent}. To train on, give a larger --max-steps or --max-seconds."
    for key, words in _CORRECTIONS.items():
        if key in (outcome.corrections or ()):
            summary += "\n" + words.format_map(data["corrections"])
    if findings.suspects:
        summary += f"\n{findings.advice()}"
    split = () if data["held_out_views"] else ("--split", "train")
    commands: list[tuple[object, ...]] = [
        ("nerfcli", "view", run, *own),
        ("nerfcli", "export", "page", run, *own, "--out", run / "scene.html"),
        ("nerfcli", "eval", run, *own, *split, "--out", run / "renders"),
        ("nerfcli", "export", "mesh", run, *own, "--out", run / "mesh.ply"),
        ("nerfcli", "export", "video", run, *own, "--out", run / "video.mp4"),
        ("tensorboard", "--logdir", run),
    ]
    return "\n".join([summary, f"The run is in {run}. Try next:", *(f"  {shell_line(*words)}" for words in commands)])
