"""What a checkpoint says about itself, as JSON in the file's metadata. None of it is trusted until checked."""

import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nerfcli import limits
from nerfcli.checkpoint.container import damaged, read_metadata, verify
from nerfcli.checkpoint.upgrade import current_format, upgraded_parts
from nerfcli.config import Config, SceneConfig, Vector
from nerfcli.config.changes import Changes, changed, dotted, key_kinds
from nerfcli.config.files import changes_in
from nerfcli.errors import UserError
from nerfcli.pipeline import Catalog

FILE_NAME = "checkpoint.safetensors"
_PARTS: dict[str, Any] = dict.fromkeys(("config", "asked", "catalog", "numbers", "own_parts"), dict)
_PARTS |= {"custom_field": str | None, "losses": list}
_GET_NEWER = "Open it with the nerfcli that wrote it, or update this one from where you installed it."


@dataclass(frozen=True)
class Header:
    config: Config
    catalog: Catalog
    numbers: dict[str, Any]
    """How far training got: at least step, seconds and finished. Empty for a pipeline saved by itself."""
    asked: Changes
    """The settings as the user gave them, before any was normalised."""
    custom_field: str | None
    """The class of the user's own field. It is only ever printed and compared."""
    losses: tuple[str, ...] = ()
    """The names of the user's own losses."""
    own_parts: dict[str, str] = field(default_factory=dict)
    """The classes of the user's own samplers and renderer, under the names of `train`'s arguments."""
    version: int = field(default_factory=current_format)
    """The format that the file was written in."""
    up: Vector | None = None
    """The --up that a model was exported with."""

    @property
    def finished(self) -> bool:
        return bool(self.numbers.get("finished", True))

    def metadata(self) -> dict[str, str]:
        parts = {name: json.dumps(value) for name, value in asdict(self).items() if name in _PARTS}
        parts |= {"up": json.dumps(self.up)} if self.up else {}
        return {"format": "nerfcli", "format_version": str(current_format()), **parts}


def find(run: str | os.PathLike[str]) -> Path:
    """The checkpoint in the folder `run`, or `run` itself if that is a file."""
    path = Path(run)
    if path.is_file():
        return path
    if (path / FILE_NAME).is_file():
        return path / FILE_NAME
    if (path / "config.yaml").is_file():
        raise UserError(f"{path} has no {FILE_NAME} yet. Wait for its first one, or run `nerfcli train` with --resume.")
    cause = f"holds no {FILE_NAME}" if path.is_dir() else "is not a file" if path.exists() else "does not exist"
    raise UserError(
        f"{path} {cause}. Give the folder that `nerfcli train` wrote, or a file from `nerfcli export model`."
    )


def read_header(run: str | os.PathLike[str]) -> Header:
    path = find(run)
    return parse_header(path, read_metadata(path))


def parse_header(path: Path, metadata: dict[str, str]) -> Header:
    if metadata.get("format") != "nerfcli":
        raise UserError(
            f"{path} was not written by nerfcli. Give a run's folder or a file from `nerfcli export model`."
        )
    version = json_part(path, metadata, "format_version", int)
    if version > current_format():
        raise UserError(
            f"{path} is from a newer release of nerfcli: it has format {version!s:.20}, and this release reads up to "
            f"{current_format()}. {_GET_NEWER}"
        )
    if version < 1:
        raise damaged(path, "its format version is below 1")
    verify(path, {}, metadata, json_part(path, metadata, "crc32", dict))
    parts = _upgraded(path, metadata, version)
    if unknown := [key for key in parts["config"] if key not in key_kinds()]:
        raise UserError(
            f"{path} seems to be from a newer release of nerfcli: this one has no setting {unknown[0]!r:.80}. "
            f"{_GET_NEWER}"
        )
    try:
        config, asked = changed(Config(), changes_in(parts["config"])), changes_in(parts["asked"])
        up = SceneConfig(up=json_part(path, metadata, "up", list)).up if "up" in metadata else None
    except UserError as error:
        raise damaged(path, f"its config is not valid. {error}") from error
    if not all(isinstance(name, str) for name in (*parts["losses"], *parts["own_parts"].values())):
        raise damaged(path, "the names of its losses or parts have the wrong type")
    catalog, numbers = _catalog(path, parts["catalog"]), _numbers(path, parts["numbers"])
    own = parts["custom_field"], tuple(parts["losses"]), parts["own_parts"]
    return Header(config, catalog, numbers, asked, *own, version, up)


def _upgraded(path: Path, metadata: dict[str, str], version: int) -> dict[str, Any]:
    """Every part of today's format, with the config under dotted keys."""
    parts = {name: json_part(path, metadata, name, kind) for name, kind in _PARTS.items() if name in metadata}
    try:
        parts = upgraded_parts(version, parts | {"config": dotted(parts["config"])})
        return {name: parts[name] for name in _PARTS}
    except KeyError as error:
        raise damaged(path, f"it has no {error.args[0]}") from error


def json_part(path: Path, metadata: dict[str, str], name: str, kind: Any) -> Any:
    if name not in metadata:
        raise damaged(path, f"its metadata has no {name}")
    limit = limits.YAML_BYTES if name in ("config", "asked") else limits.JSON_BYTES
    if len(metadata[name]) > limit:
        raise damaged(path, f"its {name} is over the limit of {limit >> 10:,} KiB")
    try:
        value = json.loads(metadata[name])
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"its {name} is not valid JSON") from error
    if not isinstance(value, kind):
        raise damaged(path, f"its {name} has the wrong type")
    return value


def _catalog(path: Path, values: dict[str, Any]) -> Catalog:
    names, splits, source, extras = (values.get(key) for key in ("names", "splits", "source", "extras"))
    if not (isinstance(names, list) and isinstance(splits, list) and 1 <= len(names) == len(splits) <= limits.FRAMES):
        raise damaged(path, "its lists of frames and splits do not match")
    if not (isinstance(source, str) and isinstance(extras, dict) and all(isinstance(name, str) for name in names)):
        raise damaged(path, "its description of the capture has the wrong types")
    if not all(split in ("train", "val", "test") for split in splits):
        raise damaged(path, "a frame's split is not train, val or test")
    return Catalog(names, splits, source, extras, str(values.get("fingerprint", "")))


def _numbers(path: Path, numbers: dict[str, Any]) -> dict[str, Any]:
    finite = all(isinstance(value, int | float) and abs(value) < math.inf for value in numbers.values())
    if not finite or (numbers and not all(0 <= numbers.get(key, -1) < 1e15 for key in ("step", "seconds", "finished"))):
        raise damaged(path, "its record of progress is not valid")
    return numbers
