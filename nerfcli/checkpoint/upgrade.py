"""Each older format to the next, before anything is checked.

To save something new, add it to the last of `UPGRADES`, or append one if that format has been released. Give it the
value that keeps an old run's pictures, and its training, as they were.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from nerfcli.pipeline import Catalog

Tensors = dict[str, Tensor]
MakeTensor = Callable[[Catalog, Tensors], Tensor]


@dataclass(frozen=True, kw_only=True)
class Upgrade:
    """What a format added to the one before it."""

    parts: dict[str, Any] = field(default_factory=dict)
    """Entries of the metadata."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Dotted keys of the config. A value may be a function of the old file's settings, which are dotted too."""
    numbers: dict[str, float] = field(default_factory=dict)
    """For `TrainingState.numbers`."""
    tensors: dict[str, MakeTensor] = field(default_factory=dict)
    """For the pipeline's state_dict(). Each is made from the catalog and the pipeline's other tensors."""
    training: dict[str, MakeTensor] = field(default_factory=dict)
    """For `TrainingState.tensors`. Each is made from the catalog and the other tensors of training."""


UPGRADES = [
    Upgrade(  # from format 1 to 2
        parts={"losses": []},
        settings={
            "data.backdrop": False,
            "render.sky_resolution": 0,
            "train.surface_weight": 0.0,
            "train.clearance_weight": 0.0,
            "train.matched_views": 0,
            "train.flatness_weight": 0.0,
            "train.robust": False,
            "data.skip": [],
        },
        # Format 1 kept the gains with the optimiser's state alone, from where resuming still takes them.
        tensors={"log_gain": lambda catalog, _: torch.zeros(len(catalog.names), 3)},
    ),
    Upgrade(settings={"field.gridtype": "hash", "train.table_decay": 0.0}),  # from format 2 to 3
    Upgrade(  # from format 3 to 4
        parts={"own_parts": {}},
        tensors={
            "shadow.to_map": lambda *_: torch.eye(4)[:3],
            "shadow.shades": lambda *_: torch.full((3, 160, 160), 255, dtype=torch.uint8),
        },
    ),
]


def current_format() -> int:
    return len(UPGRADES) + 1


def upgraded_parts(version: int, parts: dict[str, Any]) -> dict[str, Any]:
    """The metadata of a file of that format, as today's would have it."""
    for upgrade in UPGRADES[version - 1 :]:
        settings, numbers = parts["config"], parts["numbers"]
        added = {key: value(settings) if callable(value) else value for key, value in upgrade.settings.items()}
        parts = upgrade.parts | parts | {"config": added | settings, "numbers": numbers and upgrade.numbers | numbers}
    return parts


def upgraded_tensors(version: int, catalog: Catalog, tensors: Tensors, *, training: bool) -> Tensors:
    for upgrade in UPGRADES[version - 1 :]:
        for name, make in (upgrade.training if training else upgrade.tensors).items():
            tensors = {name: make(catalog, tensors)} | tensors
    return tensors
