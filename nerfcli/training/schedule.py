"""How each setting changes from the start of a budget to its end."""

from dataclasses import dataclass

from nerfcli.config import Config

WARM_UP_STEPS = 20
DECAYING_SHARE = 0.7  # of the budget, over which the learning rate falls
STEPS_BETWEEN_SHRINKS = 16  # since a shrink visits the whole table, and not only what was touched
MAX_SHRINK_IN_A_STEP = 0.002  # faster, and the table forgets more than a step's samples teach it
# Steps before pruning starts, and over which its threshold then rises. An object's thin parts take this long to show,
# and never come back. A photographed scene's fog fills all of space, which makes its early steps the dearest.
PRUNING_OF_AN_OBJECT, PRUNING_OF_A_SCENE = (256, 256), (96, 128)
# A long run leaves the coarse stage after a fixed number of steps, a short one after a share of its budget.
COARSE_STEPS, COARSE_SHARE = 1000, 0.3
FIRST_STEP_FACTOR, FIRST_LEVEL_SHARE = 4, 0.6
FIRST_BATCH_SHARE, BATCH_GROWING_SHARE = 0.25, 0.5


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
    return min(1.0, (step + 1) / WARM_UP_STEPS) * min(1.0, 0.01 + (1 - fraction) / DECAYING_SHARE)


def table_shrink(decay: float, step: int, fraction: float) -> float:
    """The share of itself that the table loses in this step. `decay` is for a whole budget at the peak rate."""
    if (step + 1) % STEPS_BETWEEN_SHRINKS:
        return 0.0
    return STEPS_BETWEEN_SHRINKS * min(MAX_SHRINK_IN_A_STEP, decay * fraction / step) * rate_factor(step, fraction)


def distortion_share(step: int) -> float:
    """Before the views agree on depth, the distortion loss would harden their fog into floaters."""
    return _ramp(step, 64, 320)


def stage_at(config: Config, step: int, fraction: float) -> Stage:
    batch, resolution, levels = config.train.batch_samples, config.render.occupancy_resolution, config.field.num_levels
    assert batch is not None and resolution is not None
    unpruned, rising = PRUNING_OF_AN_OBJECT if config.scene.kind == "object" else PRUNING_OF_A_SCENE
    threshold_share = _ramp(step, unpruned - 1, unpruned + rising)
    if not config.train.coarse_to_fine:
        return Stage(batch, 1.0, levels, resolution, threshold_share)
    coarseness = 1 - _ramp(max(step / COARSE_STEPS, fraction / COARSE_SHARE), 0, 1)
    return Stage(
        batch_samples=round(batch * FIRST_BATCH_SHARE ** (1 - _ramp(fraction, 0, BATCH_GROWING_SHARE))),
        step_factor=FIRST_STEP_FACTOR**coarseness,
        active_levels=max(1, round(levels * (1 - (1 - FIRST_LEVEL_SHARE) * coarseness))),
        occupancy_resolution=max(64, resolution // 128 * 64) if coarseness else resolution,
        threshold_share=threshold_share,
    )
