"""The rules of --resume: which settings may change, when a run is done, and which capture is the same one."""

import torch
from torch import nn

from nerfcli.checkpoint.header import Header
from nerfcli.config import Config
from nerfcli.config.changes import BUDGETS, Changes, changed, flag_of, flattened, merged
from nerfcli.data.capture import Capture
from nerfcli.errors import UserError
from nerfcli.fields.own import OwnField, class_of, name_of
from nerfcli.pipeline import Pipeline

# These say how the work is done on this machine, not what is learnt.
_FREE_KEYS = ("checkpoint.every_seconds", "checkpoint.previews", "data.memory_gb")


def resumed_config(header: Header, changes: Changes) -> Config:
    """The run's own settings, with any new budget. Any other setting that differs is refused by name."""
    given = {key: value for key, value in changes.items() if value is not None}
    free = {key: given.pop(key) for key in (*BUDGETS, *_FREE_KEYS) if key in given}
    own = flattened(header.config)
    conflicts = [
        f"{flag_of(key)} is {value}, but the run has {key}: {own[key]}"
        for key, value in given.items()
        if value not in (own[key], header.asked.get(key))
    ]
    if conflicts:
        raise UserError(
            f"Cannot resume with other settings: {'; '.join(conflicts)}. "
            "Leave them out to carry on, or choose another --out for a new run."
        )
    # The memory that was free when the run began says nothing about this machine today.
    return changed(header.config, merged({"data.memory_gb": header.asked.get("data.memory_gb")}, free))


def resumed_wishes(header: Header, changes: Changes) -> Changes:
    """What the user has asked of the run, over all its starts."""
    return header.asked | {key: changes[key] for key in _FREE_KEYS if key in changes}


def is_done(header: Header, config: Config) -> bool:
    """Whether the run has finished, and `config` gives it no budget beyond what it has spent."""
    old, step, seconds = header.config, header.numbers.get("step", 0), header.numbers.get("seconds", 0)
    same_budget = (config.max_steps, config.max_seconds) == (old.max_steps, old.max_seconds)
    spent = step >= (config.max_steps or torch.inf) or seconds >= (config.max_seconds or torch.inf)
    return header.finished and (same_budget or spent)


def require_same_parts(
    header: Header, field: OwnField, losses: tuple[str, ...], parts: dict[str, str], done: bool
) -> None:
    """The user's own field, losses and parts must have the run's names. A run that is done needs none."""
    if set(losses) != set(header.losses) and (losses or not done):
        own, given = (f"{', '.join(names) or 'none':.200}" for names in (header.losses, losses))
        raise UserError(
            f"Cannot resume with other losses: the run's own are {own}, but those given are {given}. "
            "Resume it with the same ones, by nerfcli.train(..., resume=True, losses=...), or choose another --out."
        )
    for part in sorted(parts.keys() | (set() if done else header.own_parts.keys())):
        own, given = (class_of(names.get(part, "the standard one")) for names in (header.own_parts, parts))
        if own != given:
            raise UserError(
                f"Cannot resume with another {part:.20}: the run has {own:.80}, but {given} was given. "
                "Give nerfcli.train the run's own, or choose another --out."
            )
    trained = header.custom_field or "GridField"
    if isinstance(field, nn.Module | type) and class_of(name_of(field)) != class_of(trained):
        raise UserError(
            f"Cannot resume with another field: the run has {trained:.80}, but {name_of(field)} was given. "
            "Give the run's own, or choose another --out."
        )


def require_same_capture(pipeline: Pipeline, capture: Capture) -> None:
    """The capture may have moved, but other frames or poses would be trained into the old scene."""
    own = list(zip(pipeline.catalog.names, pipeline.catalog.splits, strict=True))
    found = list(zip(capture.names, capture.splits, strict=True))
    if own != found:
        missing = sorted(set(pipeline.catalog.names) - set(capture.names))
        added = sorted(set(capture.names) - set(pipeline.catalog.names))
        cause = f"it lacks {missing[0]}" if missing else f"it adds {added[0]}" if added else "its split differs"
    else:
        poses = pipeline.frame.cameras_to_field(capture.cameras).poses
        slack = 0.5 if pipeline.config.train.refine_poses else 1e-3
        if torch.allclose(poses, pipeline.cameras.poses.to(poses), atol=slack, rtol=1e-4):
            return
        cause = "its cameras are in other places"
    raise UserError(
        f"{capture.source} is not the capture that this run was trained on: {cause}. "
        f"Give the one that was at {pipeline.catalog.source}, or choose another --out."
    )
