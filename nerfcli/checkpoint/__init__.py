"""A run in one safetensors file: the pipeline's tensors, the optimiser's, and a header that says what they are."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nerfcli import limits
from nerfcli.checkpoint import container
from nerfcli.checkpoint.container import damaged
from nerfcli.checkpoint.header import Header, find, json_part, parse_header
from nerfcli.checkpoint.upgrade import upgraded_tensors
from nerfcli.config import FieldConfig
from nerfcli.config.changes import Changes, flattened
from nerfcli.errors import NerfError, UserError, log
from nerfcli.fields.grid_encoder import GridEncoder
from nerfcli.fields.grid_field import GridField
from nerfcli.fields.own import OwnField, built, class_of, name_of
from nerfcli.geometry.cameras import Cameras
from nerfcli.ops.backends import choose
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.renderer import VolumeRenderer
from nerfcli.sampling.rays import RaySampler

UNITS = "units/"
ROWS_IN_A_BLOCK = 8  # every level of a grid has a multiple of this many rows
_MIN_HALF = 2.0**-24
TRAINING = "training/"


def compacted(field: nn.Module, table_bits: int) -> dict[str, Tensor]:
    """The field's tensors in half precision. With 8 bits, a grid's table holds multiples of one unit for each block."""
    tensors = {name: _halved(tensor) for name, tensor in field.state_dict(prefix="field.").items()}
    for prefix, module in field.named_modules(prefix="field"):
        if table_bits == 8 and isinstance(module, GridEncoder):
            name = f"{prefix}.embeddings"
            blocks = module.embeddings.detach().float().unflatten(0, (-1, ROWS_IN_A_BLOCK))
            units = _halved((blocks.abs().amax((1, 2), keepdim=True) / 127).clamp(min=_MIN_HALF))
            tensors[name] = (blocks / units).round_().clamp_(-127, 127).to(torch.int8).flatten(0, 1)
            tensors[UNITS + name] = units.flatten()
    return tensors


def expanded(path: Path, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """`tensors`, with each 8-bit table multiplied by its units."""
    plain = {name: tensor for name, tensor in tensors.items() if not name.startswith(UNITS)}
    for key in tensors.keys() - plain.keys():
        name, units = key.removeprefix(UNITS), tensors[key]
        table = plain.get(name, torch.empty(0))
        if table.dtype != torch.int8 or table.dim() != 2 or len(table) != units.numel() * ROWS_IN_A_BLOCK:
            raise damaged(path, f"the tensor {key!r:.80} fits no table")
        plain[name] = table * units.float().reshape(-1, 1).repeat_interleave(ROWS_IN_A_BLOCK, 0)
    return plain


def _halved(tensor: Tensor) -> Tensor:
    return tensor.half() if tensor.is_floating_point() and tensor.half().isfinite().all() else tensor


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
    if not training:
        tensors = upgraded_tensors(header.version, header.catalog, tensors)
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
