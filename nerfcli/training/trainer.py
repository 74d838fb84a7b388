"""The training loop. It works in rounds of a few steps, and yields its progress after each."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from nerfcli.checkpoint import TrainingState
from nerfcli.config import STOP_TRANSMITTANCE
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.errors import NerfError
from nerfcli.fields.grid_encoder import GridEncoder
from nerfcli.fields.grid_field import GridField
from nerfcli.pipeline import Pipeline
from nerfcli.sampling.dice import Dice
from nerfcli.sampling.pixels import PixelSampler
from nerfcli.scene.matching import Matches
from nerfcli.training import schedule
from nerfcli.training.background import Background
from nerfcli.training.batches import Batcher
from nerfcli.training.corrections import with_held_out_following
from nerfcli.training.further_rays import FurtherRays
from nerfcli.training.housekeeping.ranks import Ranks
from nerfcli.training.objective import Objective
from nerfcli.training.pruning import Pruning, raised_settings
from nerfcli.training.step import Setting, Stepper

MIN_RAYS = 64
WRECKED = 4  # times the error of a field that has learned nothing


@dataclass(frozen=True)
class Progress:
    step: int
    seconds: float
    fraction: float  # of the budget
    loss: float  # the mean squared error of the last round's training pixels
    psnr: float  # of the same
    samples_per_second: float
    rays_per_step: int
    finished: bool
    losses: dict[str, float] = field(default_factory=dict)  # each term of the last step's loss, with its weight


def _total(numbers: Sequence[Tensor | float]) -> Tensor | float:
    tensors = [number for number in numbers if isinstance(number, Tensor)]
    if len(numbers) == 1 or not tensors:
        return numbers[0] if tensors else sum(numbers)
    return torch.stack(tensors).sum(dtype=torch.float32)


def _read_back(numbers: Sequence[Tensor | float]) -> list[float]:
    """With one wait for the device, which is the only one in a round."""
    found = iter(torch.stack([number.float() for number in numbers if isinstance(number, Tensor)]).tolist())
    return [next(found) if isinstance(number, Tensor) else number for number in numbers]


class Trainer:
    """Trains within the budgets of `pipeline.config`, of which `spent_seconds` have gone into setting up."""

    def __init__(
        self,
        pipeline: Pipeline,
        capture: Capture,
        dataset: Dataset,
        matches: Matches,
        ranks: Ranks | None = None,
        spent_seconds: float = 0.0,
        objective: Objective | None = None,
        pixel_sampler: type[PixelSampler] = PixelSampler,
    ) -> None:
        self.started = time.perf_counter() - spent_seconds
        self.pipeline, self.config, self.dataset, self.ranks = pipeline, pipeline.config, dataset, ranks or Ranks()
        self.capture, self.seconds, self.finished = capture, spent_seconds, False
        self.rays_per_sample, self.evaluated_per_ray = 1 / 32, 0.0
        trained = torch.tensor(capture.indices("train"))
        self.camera_distance = float(pipeline.cameras.poses[trained, :, 3].norm(dim=-1).median())
        self.stepper = Stepper(pipeline, trained, objective or Objective(), self.ranks)
        self.generator = torch.Generator()
        dice = Dice(self.generator, pipeline.device)
        background = Background(pipeline, capture, dataset, dice, self.ranks)
        further = FurtherRays(pipeline, capture, dataset, matches, dice, background.skyline)
        sampler = pixel_sampler(dataset, self.generator, pipeline.device, self.config.train)
        self.batcher = Batcher(pipeline, sampler, further, background, dice)
        self.pruning = Pruning(pipeline)
        pipeline.renderer.threshold.zero_()

    @property
    def step(self) -> int:
        return self.stepper.number

    def state(self) -> TrainingState:
        """Each round's random numbers follow from the seed, the rank and the step, so they need no state."""
        numbers = {"step": self.step, "seconds": self.seconds, "finished": self.finished}
        numbers |= {"rays_per_sample": self.rays_per_sample, "image_swaps": self.dataset.swaps}
        tensors = self.stepper.optimizer.state() | {"log_gain": self.stepper.corrections.log_gain.detach()}
        tensors["threshold"] = self.pipeline.renderer.threshold.clone()
        return TrainingState(tensors, numbers)

    def restore(self, state: TrainingState) -> None:
        self.stepper.optimizer.restore(state.tensors)
        self.stepper.corrections.log_gain.detach().copy_(state.tensors["log_gain"])
        self.pipeline.renderer.threshold.copy_(state.tensors["threshold"])
        self.stepper.number = int(state.numbers["step"])
        self.rays_per_sample = float(state.numbers["rays_per_sample"])
        self.seconds += state.numbers["seconds"]
        self.started -= state.numbers["seconds"]
        self.pruning.fraction = self._fraction()

    def _fraction(self) -> float:
        by_steps = self.step / (self.config.max_steps or math.inf)
        return min(1.0, max(by_steps, self.seconds / (self.config.max_seconds or math.inf)))

    def _steps_in_round(self, stage: schedule.Stage, rounds_done: int, seconds_per_step: float) -> int:
        """Few enough to keep Ctrl-C prompt and the budget exact. The first rounds are short, to find the ray count."""
        tuning, known = self.pipeline.renderer.ops.tuning, isinstance(self.pipeline.field, GridField)
        samples = tuning.samples_in_a_round if known else tuning.samples_in_a_slow_round
        steps = min(tuning.steps_in_a_round, 1 << min(rounds_done, 8), samples // stage.batch_samples)
        if self.config.max_steps:
            steps = min(steps, self.config.max_steps - self.step)
        if self.config.max_seconds and seconds_per_step:
            steps = min(steps, math.ceil((self.config.max_seconds - self.seconds) / seconds_per_step))
        return max(1, steps)

    def rounds(self) -> Iterator[Progress]:
        """The clock runs on while the caller works. After the last round the pipeline is as loading would find it."""
        rounds_done, seconds_per_step, untrained = 0, 0.0, math.inf
        self.seconds = self._agreed([time.perf_counter() - self.started])[0]
        while not self.finished:
            stage = schedule.stage_at(self.config, self.step, self._fraction())
            steps = self._steps_in_round(stage, rounds_done, seconds_per_step)
            # A nearly empty field must not ask for rays without bound.
            rays = max(MIN_RAYS, round(stage.batch_samples * min(self.rays_per_sample, 2) / self.ranks.count))
            began = self.seconds
            totals, terms = self._round(stage, steps, rays)
            totals += self.pruning.after_round(stage, self._fraction())
            numbers = _read_back([*totals, *terms.values()])
            losses = dict(zip(terms, numbers[len(totals) :], strict=True))
            self.seconds, loss, cast, shaded, evaluated, opacity, probed, empty = self._agreed(
                [time.perf_counter() - self.started, *numbers[: len(totals)]]
            )
            if not math.isfinite(loss):
                raise NerfError(
                    f"Training diverged by step {self.step}: the loss is not finite. "
                    "Lower --train.learning-rate and --train.network-learning-rate."
                )
            self.pruning.require_opacity(opacity, evaluated / steps)
            self.pruning.note(probed, empty, evaluated * self.ranks.count)
            self.evaluated_per_ray = evaluated / cast
            self.rays_per_sample = min(cast / max(shaded, 1), 4 * self.rays_per_sample)
            rounds_done, seconds_per_step = rounds_done + 1, (self.seconds - began) / steps
            fraction, untrained = self._fraction(), loss if self.step == 1 else untrained
            # Too high a rate may as well make a field solid as empty, and its loss then stays finite.
            if fraction >= 1 and loss > WRECKED * untrained and (remedy := raised_settings(self.config)):
                raise NerfError(f"Training diverged: the field is far worse than before the first step. {remedy}")
            if fraction < 1:
                self.dataset.rotate(wait=self.config.max_seconds is None, progress=fraction)
            else:
                self._finish()
            yield Progress(
                step=self.step,
                seconds=self.seconds,
                fraction=fraction,
                loss=loss,
                psnr=-10 * math.log10(max(loss, 1e-10)),
                samples_per_second=shaded * self.ranks.count / max(seconds_per_step * steps, 1e-9),
                rays_per_step=round(cast * self.ranks.count / steps),
                finished=self.finished,
                losses=losses,
            )

    def _agreed(self, numbers: list[float]) -> list[float]:
        """Their means over the ranks."""
        total = torch.tensor(numbers, dtype=torch.float64)
        self.ranks.sum_(total)
        return (total / self.ranks.count).tolist()

    def _finish(self) -> None:
        self._use_levels(self.config.field.num_levels)
        if self.config.train.refine_poses:
            poses, given = self.pipeline.cameras.poses, self.pipeline.frame.cameras_to_field(self.capture.cameras).poses
            trained = self.stepper.corrections.trained.cpu()
            poses.copy_(with_held_out_following(given.double(), poses.cpu().double(), trained))
        self.pipeline.rebuild_occupancy()
        self.pruning.require_something()
        self.stepper.optimizer.release()
        self.seconds, self.finished = time.perf_counter() - self.started, True

    def _use_levels(self, count: int) -> None:
        own = self.pipeline.field  # which may be the user's, with levels of its own
        if isinstance(own, GridField) and isinstance(own.encoder, GridEncoder):
            own.active_levels = math.ceil(count * own.encoder.num_levels / self.config.field.num_levels)

    def _round(
        self, stage: schedule.Stage, steps: int, rays: int
    ) -> tuple[list[Tensor | float], dict[str, Tensor | float]]:
        """The mean squared error; counts of rays, shaded and evaluated samples; the last step's opacity and losses."""
        train, final = self.config.train, self.pipeline.renderer.marching
        self.generator.manual_seed(hash((self.config.seed, self.ranks.rank, self.step)) % 2**32)
        self._use_levels(stage.active_levels)
        damping = (train.near_damping or 0) * self.camera_distance
        # Rays that end sooner would press a young field's surfaces to be opaque, and set its shapes wrong.
        stop = min(final.stop_transmittance, STOP_TRANSMITTANCE)
        marching = final._replace(
            step=final.step * stage.step_factor, stop_transmittance=stop, damping_distance=damping
        )
        tuning, fused = self.pipeline.renderer.ops.tuning, self.pipeline.renderer.is_fused(self.pipeline.field)
        at_once = tuning.samples_in_a_part * (tuning.fused_parts if fused else 1)
        parts = math.ceil(stage.batch_samples / self.ranks.count / at_once)
        drawn, batch = self.batcher.draw(math.ceil(rays / parts), steps * parts)
        expected = stage.batch_samples // (self.ranks.count * parts), math.ceil(self.evaluated_per_ray * rays / parts)
        outcomes = self.stepper.steps(batch, Setting(marching, self._fraction(), parts, expected))
        errors, opacities, shaded, evaluated, values = zip(*outcomes, strict=True)
        if train.appearance or train.refine_poses:
            self.stepper.corrections.settle(self.pipeline.cameras, bool(train.refine_poses))
            self.pipeline.log_gain.copy_(self.stepper.corrections.log_gain.detach())
        error = self.batcher.learn(drawn, batch, torch.stack(errors), list(opacities))
        losses = {name: _total([part[name] for part in values[-parts:]]) for name in values[-1]}
        losses = losses if parts == 1 else {name: total / parts for name, total in losses.items()}
        opacity = _total([part.sum() for part in opacities[-parts:]])
        return [error, drawn.weight.numel(), _total(shaded), _total(evaluated), opacity], losses
