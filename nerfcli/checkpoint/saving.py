"""Writing a pipeline, whole for resuming or compact for sharing."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from nerfcli.checkpoint import container
from nerfcli.checkpoint.compaction import compacted
from nerfcli.checkpoint.header import Header
from nerfcli.config import FieldConfig
from nerfcli.config.changes import Changes
from nerfcli.errors import NerfError, UserError
from nerfcli.fields.grid_field import GridField
from nerfcli.fields.own import name_of
from nerfcli.pipeline import Pipeline

TRAINING = "training/"


@dataclass(frozen=True)
class TrainingState:
    """What a trainer needs, beside the pipeline, to carry on."""

    tensors: dict[str, Tensor]
    numbers: dict[str, int | float | bool]


def save(
    path: str | os.PathLike[str],
    pipeline: Pipeline,
    training: TrainingState | None = None,
    *,
    asked: Changes | None = None,
    table_bits: Literal[8, 16] | None = None,
) -> None:
    """Replace the file `path`. With `table_bits` it is a compact model, which cannot be resumed."""
    require_storable(pipeline.field)
    tensors = dict(pipeline.state_dict())
    if table_bits:
        tensors |= compacted(pipeline.field, table_bits)
    elif training:
        tensors |= {TRAINING + name: tensor for name, tensor in training.tensors.items()}
    if broken := first_not_finite(tensors):
        raise NerfError(
            f"Training has diverged: {broken} holds NaN or infinity, so it was not saved, and any earlier checkpoint "
            "is kept. Lower --train.learning-rate and --train.network-learning-rate."
        )
    numbers = training.numbers if training else {}
    own_parts = field_name(pipeline), pipeline.loss_names, pipeline.part_names
    header = Header(pipeline.config, pipeline.catalog, numbers, asked or {}, *own_parts, up=pipeline.frame.given_up)
    container.write(Path(path), tensors, header.metadata())


def field_name(pipeline: Pipeline) -> str | None:
    """None for the standard field."""
    return None if _is_standard(pipeline.field, pipeline.config.field) else name_of(type(pipeline.field))


def require_storable(field: nn.Module) -> None:
    for name, value in field.state_dict().items():
        if not container.is_storable(value):
            raise UserError(f"The field's {name} cannot be saved. Keep only plain tensors in its state_dict().")


def blueprint(config: FieldConfig) -> GridField:
    """The standard field's parts and shapes, in no memory."""
    with torch.device("meta"):
        return GridField(config)


def _is_standard(field: nn.Module, config: FieldConfig) -> bool:
    """Whether loading can build this field from the config. A user's GridField may have other sizes or parts."""

    def outline(module: nn.Module) -> list[tuple[object, ...]]:
        return [(type(part), vars(part).get("layout"), vars(part).get("widths")) for part in module.modules()]

    return type(field) is GridField and outline(field) == outline(blueprint(config))


def first_not_finite(tensors: dict[str, Tensor]) -> str | None:
    for name, tensor in tensors.items():
        # The extremes carry any NaN, and unlike isfinite() they need no copy of a large table.
        if tensor.is_floating_point() and tensor.numel() and not torch.stack(tensor.aminmax()).isfinite().all():
            return name
    return None
