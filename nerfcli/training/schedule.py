"""How each setting changes from the start of a budget to its end."""

import os
from dataclasses import dataclass

from nerfcli.config import Config


def knob(name: str, default: float) -> float:
    return float(os.environ.get(name, default))


WARM_UP_STEPS = 20
UNPRUNED_STEPS = 256  # thin parts take this long to show, and never come back once they are pruned
PRUNING_RAMP_STEPS = 256


@dataclass(frozen=True)
class Stage:
    batch_samples: int
    step_factor: float
    active_levels: int
    occupancy_resolution: int
    threshold_share: float


def _ramp(position: float, start: float, end: float) -> float:
    return min(1.0, max(0.0, (position - start) / (end - start)))


def rate_factor(step: int, fraction: float) -> float:
    return min(1.0, (step + 1) / WARM_UP_STEPS) * min(1.0, 0.01 + (1 - fraction) / knob("DECAY", 0.7))


def distortion_share(step: int) -> float:
    """Before the views agree on depth, the distortion loss would harden their fog into floaters."""
    return _ramp(step, 64, 320)


def stage_at(config: Config, step: int, fraction: float) -> Stage:
    batch, resolution, levels = config.train.batch_samples, config.render.occupancy_resolution, config.field.num_levels
    assert batch is not None and resolution is not None
    threshold_share = _ramp(step, knob("UNPRUNED", 256) - 1, knob("UNPRUNED", 256) + knob("RAMP", 256))
    if not config.train.coarse_to_fine:
        return Stage(batch, 1.0, levels, resolution, threshold_share)
    # A long run leaves the coarse stage after a fixed number of steps, a short one after a share of its budget.
    early = max(step / knob("COARSE_STEPS", 1000), fraction / knob("COARSE_SHARE", 0.3))
    coarseness = 1 - _ramp(early, 0, 1)
    return Stage(
        batch_samples=round(batch * knob("BATCH0", 0.25) ** (1 - _ramp(fraction, 0, knob("BATCH_END", 0.5)))),
        step_factor=knob("STEP0", 4) ** coarseness,
        active_levels=max(1, round(levels * (1 - knob("LEVELS0", 0.4) * coarseness))),
        occupancy_resolution=resolution if early >= 1 else max(64, resolution // 128 * 64),
        threshold_share=threshold_share,
    )
