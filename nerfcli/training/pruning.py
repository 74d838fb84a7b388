"""When training probes the field for empty space."""

from torch import Tensor

from nerfcli.config import Config
from nerfcli.config.changes import flag_of, flattened
from nerfcli.errors import NerfError
from nerfcli.pipeline import Pipeline
from nerfcli.training.plan import MAX_NETWORK_RATE, SCENE_THRESHOLD
from nerfcli.training.schedule import Stage

PROBES_FOR_EACH_SAMPLE = 0.3
# Pruned space drifts, since nothing trains it. Probing everywhere late on lets the weights fit what loading finds.
FULL_PROBES_AT = (0.6, 0.8, 0.9, 0.96)
CAN_EMPTY_A_FIELD = ("train.learning_rate", "train.network_learning_rate", "render.occupancy_threshold")


def raised_settings(config: Config) -> str:
    """Advice to lower those that can wreck a field and are above their defaults, if any are."""
    planned = {"train.network_learning_rate": MAX_NETWORK_RATE, "render.occupancy_threshold": SCENE_THRESHOLD}
    own, usual = flattened(config), flattened(Config()) | planned
    raised = [f"{flag_of(key)} from {own[key]:g}" for key in CAN_EMPTY_A_FIELD if (own[key] or 0) > usual[key]]
    return f"Lower {', and '.join(raised)}." if raised else ""


def emptied(config: Config) -> NerfError:
    otherwise = f"Check the poses with `nerfcli inspect`, or lower {' or '.join(map(flag_of, CAN_EMPTY_A_FIELD))}."
    remedy = raised_settings(config) or otherwise
    return NerfError(f"The field has become empty: nothing in it is dense enough to be seen. {remedy}")


class Pruning:
    """Decides from counts and the budget's fraction alone, so that all ranks agree."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.credit = 0.0
        self.fraction = 0.0

    def after_round(self, stage: Stage, fraction: float) -> list[Tensor | float]:
        """Probes if that is due, without waiting for the device. Returns the first two arguments of `note`."""
        renderer = self.pipeline.renderer
        everywhere = any(self.fraction < mark <= fraction for mark in FULL_PROBES_AT)
        self.fraction = fraction
        if fraction >= 1 or not stage.threshold_share or (self.credit < 0 and not everywhere):
            return [0, 0]
        renderer.threshold.fill_(renderer.final_threshold * stage.threshold_share)
        return [renderer.probe(self.pipeline.field, stage.occupancy_resolution, everywhere), renderer.occupancy.empty]

    def note(self, probed: float, empty: float, evaluated: float) -> None:
        """A round's samples pay for later probes."""
        if empty:
            raise emptied(self.pipeline.config)
        self.credit = min(0.0, self.credit - probed + evaluated * PROBES_FOR_EACH_SAMPLE)

    def require_something(self) -> None:
        if self.pipeline.renderer.occupancy.empty:
            raise emptied(self.pipeline.config)

    def require_opacity(self, summed_opacity: float, samples: float) -> None:
        """Notices a collapse between two probes, before it can be saved, if a step took samples enough to tell."""
        if samples >= 256 and summed_opacity < 1e-6:
            raise emptied(self.pipeline.config)
