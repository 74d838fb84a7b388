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


@dataclass(frozen=True, kw_only=True)
class Upgrade:
    """What a format added to the one before it."""

    parts: dict[str, Any] = field(default_factory=dict)
    """Entries of the metadata."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Dotted keys of the config."""
    tensors: dict[str, Callable[[Catalog], Tensor]] = field(default_factory=dict)
    """For the pipeline's state_dict()."""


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
        tensors={"log_gain": lambda catalog: torch.zeros(len(catalog.names), 3)},
    ),
    Upgrade(settings={"field.gridtype": "hash", "train.table_decay": 0.0}),  # from format 2 to 3
    Upgrade(  # from format 3 to 4
        parts={"own_parts": {}},
        tensors={
            "shadow.to_map": lambda _: torch.eye(4)[:3],
            "shadow.shades": lambda _: torch.full((3, 160, 160), 255, dtype=torch.uint8),
        },
    ),
]


def current_format() -> int:
    return len(UPGRADES) + 1


def upgraded_parts(version: int, parts: dict[str, Any]) -> dict[str, Any]:
    """The metadata of a file of that format, as today's would have it."""
    for upgrade in UPGRADES[version - 1 :]:
        parts = upgrade.parts | parts | {"config": upgrade.settings | parts["config"]}
    return parts


def upgraded_tensors(version: int, catalog: Catalog, tensors: Tensors) -> Tensors:
    added = {name: make(catalog) for upgrade in UPGRADES[version - 1 :] for name, make in upgrade.tensors.items()}
    return added | tensors
