"""Reading a pipeline back. Nothing is built until the file has shown that it holds tensors of that size."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nerfcli import limits
from nerfcli.checkpoint import container
from nerfcli.checkpoint.compaction import expanded
from nerfcli.checkpoint.container import damaged
from nerfcli.checkpoint.header import Header, find, json_part, parse_header, upgrading
from nerfcli.checkpoint.saving import TRAINING, TrainingState, blueprint, first_not_finite
from nerfcli.checkpoint.upgrade import upgraded_tensors
from nerfcli.config.changes import flattened
from nerfcli.errors import UserError
from nerfcli.fields.grid_field import GridField
from nerfcli.fields.own import OwnField, built, class_of, name_of
from nerfcli.geometry.cameras import Cameras
from nerfcli.ops.backends import choose
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.renderer import VolumeRenderer
from nerfcli.sampling.rays import RaySampler

log = logging.getLogger("nerfcli")


def load(
    run: str | os.PathLike[str],
    field: OwnField = None,
    device: str | torch.device = "cpu",
    backend: str = "auto",
    *,
    ray_sampler: type[RaySampler] = RaySampler,
    renderer: type[VolumeRenderer] = VolumeRenderer,
) -> Pipeline:
    """The pipeline in a run's folder or in an exported model. A run of your own `field` is restored into it.

    `field` is a module, or its class. Your own `ray_sampler` and `renderer` are classes, as `train` takes them.
    """
    path = find(run)
    target = choose(str(device), backend).device
    header, tensors = _read(path, training=False)
    if header.custom_field and field is None:
        raise UserError(
            f"{path} was trained with a field of its own, {header.custom_field:.80}. "
            "Name its class with --field MODULE:CLASS, or in Python with field=."
        )
    _require_resolved(path, header)
    _require_cameras(path, header, tensors)
    field = None if field is None else _own_field(field, header, tensors)
    _require_field_shapes(path, header, tensors, field)
    pipeline = _blank_pipeline(path, header, tensors, field, backend, ray_sampler, renderer).to(target).eval()
    if mismatch := _mismatch(pipeline.state_dict(), tensors):
        raise damaged(path, mismatch)
    try:
        pipeline.load_state_dict(tensors)
    except RuntimeError as error:
        if "Unexpected key" not in str(error):
            raise
        cause = " ".join(str(error).split())
        raise damaged(path, cause) if field is None else _wrong_field(path, header, cause) from error
    trained = header.custom_field or name_of(GridField)
    if field is not None and class_of(name_of(type(field))) != class_of(trained):
        log.warning(f"{path} was trained with {trained:.80}, but its weights are put into {name_of(type(field))}.")
    for part, given in {"ray_sampler": ray_sampler, "renderer": renderer}.items():
        if class_of(trained := header.own_parts.get(part, name_of(given))) != class_of(name_of(given)):
            log.warning(f"{path} was trained with {trained:.80}, but is drawn with {class_of(name_of(given))}.")
    pipeline.loss_names, pipeline.part_names = header.losses, header.own_parts
    pipeline.finished, pipeline.file = header.finished, path.absolute()
    if header.up:
        pipeline.frame.up = header.up
    return pipeline


def load_training(run: str | os.PathLike[str]) -> TrainingState:
    header, tensors = _read(find(run), training=True)
    return TrainingState(tensors, header.numbers)


def _read(path: Path, *, training: bool) -> tuple[Header, dict[str, Tensor]]:
    tensors, metadata = container.read_tensors(path, lambda name: name.startswith(TRAINING) == training)
    header, checksums = parse_header(path, metadata), json_part(path, metadata, "crc32", dict)
    container.verify(path, tensors, {}, checksums)
    if training and (lost := [name for name in checksums if name.startswith(TRAINING) and name not in tensors]):
        raise damaged(path, f"the tensor {lost[0]!r:.80} is missing")
    if training and not tensors:
        raise UserError(f"{path} is an exported model, which has no optimiser's state. Resume the run it came from.")
    tensors = {name.removeprefix(TRAINING): tensor for name, tensor in expanded(path, tensors).items()}
    with upgrading(path):
        tensors = upgraded_tensors(header, tensors, training=training)
    if broken := first_not_finite(tensors):
        raise damaged(path, f"the tensor {broken!r:.80} holds NaN or infinity")
    return header, tensors


def _require_resolved(path: Path, header: Header) -> None:
    for key, value in flattened(header.config).items():
        if value is None and key.startswith(("scene.", "field.", "render.")):
            raise damaged(path, f"its config has no {key}")


def _require_cameras(path: Path, header: Header, tensors: dict[str, Tensor]) -> None:
    count = len(header.catalog.names)
    expected = Cameras.pinhole(torch.eye(4)[:3].expand(count, 3, 4), 60, (1, 1))
    if mismatch := _mismatch(expected.state_dict(prefix="cameras."), tensors):
        raise damaged(path, mismatch)
    sizes, focals = tensors["cameras.sizes"].double(), tensors["cameras.intrinsics"][:, :2]
    if (sizes < 1).any() or (sizes.prod(1) > limits.IMAGE_PIXELS).any() or (focals <= 0).any():
        raise damaged(path, "a camera's size or focal length is impossible")


def _blank_pipeline(path: Path, header: Header, tensors: dict[str, Tensor], *arguments: Any) -> Pipeline:
    parts = {name: tensors[f"cameras.{name}"] for name in ("poses", "intrinsics", "sizes", "distortion", "lens")}
    try:
        # The first weights are drawn only to be replaced, which must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            return Pipeline(header.config, Cameras(**parts), header.catalog, *arguments)
    except UserError as error:
        raise damaged(path, error) from error


def _own_field(field: OwnField, header: Header, tensors: dict[str, Tensor]) -> nn.Module:
    """A class is built from the run's config, or with no argument if that is how it was made in Python."""
    with torch.random.fork_rng(devices=[]):
        made = built(field, header.config.field)
        if _mismatch(made.state_dict(prefix="field."), tensors):
            with suppress(UserError):
                return built(field, None)
    return made


def _require_field_shapes(path: Path, header: Header, tensors: dict[str, Tensor], field: nn.Module | None) -> None:
    if field is not None:
        if mismatch := _mismatch(field.state_dict(prefix="field."), tensors):
            raise _wrong_field(path, header, mismatch)
        return
    try:
        expected = blueprint(header.config.field)
    except UserError as error:
        raise damaged(path, f"its config is not valid. {error}") from error
    if mismatch := _mismatch(expected.state_dict(prefix="field."), tensors):
        raise damaged(path, f"its config does not describe its weights, for {mismatch}")


def _wrong_field(path: Path, header: Header, cause: str) -> UserError:
    trained = header.custom_field or "the standard field"
    return UserError(f"{path} does not fit this field: {cause:.300}. Pass one built like its own, {trained:.80}.")


def _mismatch(expected: dict[str, Tensor], found: dict[str, Tensor]) -> str | None:
    for name, tensor in expected.items():
        if name not in found:
            return f"the tensor {name} is missing"
        if found[name].shape != tensor.shape:
            return f"{name} has the shape {list(found[name].shape)}, not {list(tensor.shape)}"
        if found[name].dtype != tensor.dtype and not (found[name].is_floating_point() and tensor.is_floating_point()):
            return f"{name} holds {found[name].dtype}, not {tensor.dtype}"
    return None
