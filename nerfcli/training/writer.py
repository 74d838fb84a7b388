"""Keeping a run's folder up to date while it trains: checkpoints, and scalars and previews for TensorBoard."""

import io
import math
import os
import time
from pathlib import Path
from typing import Any

from PIL import Image

# TensorBoard's own records, not its SummaryWriter or torch's: those take longer to import, import TensorFlow
# wherever it is installed, and write from a thread, where a full disk ends in a traceback.
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from nerfcli import checkpoint
from nerfcli.checkpoint.header import read_header
from nerfcli.config.changes import Changes
from nerfcli.errors import log
from nerfcli.pipeline import Pipeline
from nerfcli.training.housekeeping.folder import RunFolder
from nerfcli.training.housekeeping.resuming import resumed_wishes
from nerfcli.training.trainer import Progress, Trainer

_SCALARS = ("loss", "psnr", "samples_per_second", "rays_per_step")
_POINTS_IN_A_CURVE = 1000
_PREVIEW_RAYS_PER_TRAINING_RAY = 0.02
_PREVIEW_PIXELS = (32 * 32, 512 * 512)


class Logs:
    """One file of events for each start of the run."""

    def __init__(self, folder: Path, pipeline: Pipeline, first_step: int) -> None:
        self._path: Path | None = folder / "logs" / f"events.out.tfevents.{time.time_ns()}.{os.getpid()}"
        self._pipeline = pipeline
        self._scalars_at = -math.inf
        self._previews_done = 0
        # A restart makes TensorBoard forget what a killed run logged after its last checkpoint.
        restart = Event(wall_time=time.time(), step=first_step + 1, session_log=SessionLog(status=SessionLog.START))
        self._waiting = [Event(wall_time=time.time(), file_version="brain.Event:2"), restart]

    def record(self, progress: Progress) -> None:
        values = []
        if progress.finished or progress.fraction - self._scalars_at >= 1 / _POINTS_IN_A_CURVE:
            self._scalars_at = progress.fraction
            values += [Summary.Value(tag=f"train/{name}", simple_value=getattr(progress, name)) for name in _SCALARS]
            values += [Summary.Value(tag=f"loss/{name}", simple_value=it) for name, it in progress.losses.items()]
        due = int(progress.fraction * self._pipeline.config.checkpoint.previews)
        if due > self._previews_done:
            self._previews_done = due
            values.append(Summary.Value(tag="preview", image=self._preview(progress)))
        if values:
            self._append(Event(wall_time=time.time(), step=progress.step, summary=Summary(value=values)))

    def _preview(self, progress: Progress) -> Any:
        """A held-out view if there is one, at a size that keeps all previews to a small share of the run's work."""
        pipeline = self._pipeline
        camera = next((index for index, split in enumerate(pipeline.catalog.splits) if split != "train"), 0)
        rays_in_run = progress.rays_per_step * progress.step / max(progress.fraction, 1e-6)
        pixels = _PREVIEW_RAYS_PER_TRAINING_RAY * rays_in_run / pipeline.config.checkpoint.previews
        full_width, full_height = pipeline.cameras.size(camera)
        scale = math.sqrt(min(max(pixels, _PREVIEW_PIXELS[0]), _PREVIEW_PIXELS[1]) / (full_width * full_height))
        width, height = (max(1, round(side * min(scale, 1))) for side in (full_width, full_height))
        color = pipeline.render(camera, (width, height), antialias=False).color
        encoded = io.BytesIO()
        # JPEG, because each byte of a record passes through a checksum written in Python.
        Image.fromarray(color.clamp(0, 1).mul(255).round().byte().cpu().numpy()).save(encoded, "JPEG", quality=92)
        return Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=encoded.getvalue())

    def _append(self, event: Any) -> None:
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                for record in (*self._waiting, event):
                    RecordWriter(file).write(record.SerializeToString())
            self._waiting = []
        except OSError as error:
            log.warning("Cannot write %s: %s. Training goes on without TensorBoard logs.", self._path, error.strerror)
            self._path = None


class CheckpointWriter:
    """Writes the config, the checkpoints and the logs. A resumed run's config changes only with its checkpoint."""

    def __init__(self, folder: RunFolder, trainer: Trainer, asked: Changes) -> None:
        self._folder, self._trainer, self._asked = folder, trainer, asked
        self._config_is_stale = folder.checkpoint.exists()
        if self._config_is_stale:
            self._asked = resumed_wishes(read_header(folder.checkpoint), asked)
            log.info("Resuming %s from step %d", folder.path, trainer.step)
        else:
            folder.write_config(trainer.pipeline)
        self._logs = Logs(folder.path, trainer.pipeline, trainer.step)
        self._saved_at = time.monotonic()

    def after_round(self, progress: Progress, last: bool) -> None:
        self._trainer.pipeline.finished = progress.finished
        if last or time.monotonic() - self._saved_at >= self._trainer.config.checkpoint.every_seconds:
            self._save()
        self._logs.record(progress)

    def _save(self) -> None:
        checkpoint.save(self._folder.checkpoint, self._trainer.pipeline, self._trainer.state(), asked=self._asked)
        if self._config_is_stale:
            self._folder.write_config(self._trainer.pipeline)
        self._saved_at, self._config_is_stale = time.monotonic(), False
