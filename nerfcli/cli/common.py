"""What the commands share: options, the shape of a result, and safe text for a terminal."""

import importlib
import inspect
import io
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field, fields
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import tyro

from nerfcli.config import Vector, unit_direction
from nerfcli.errors import UserError, failure, log
from nerfcli.subject.settings import Corners

if TYPE_CHECKING:
    from nerfcli.fields.own import FieldMaker
    from nerfcli.ops.backends import Choice
    from nerfcli.pipeline import Pipeline

Parsed = TypeVar("Parsed")

# Controls but newline and tab, the marks that reorder or break a line, and the stand-ins for undecodable bytes.
_HARMFUL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Result:
    """What a command puts on standard output: `text`, or `data` with --json."""

    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    status: int = 0


class NotARun(UserError):
    """Footage or a capture was given in place of a run. Some exports then make the run."""


@dataclass(kw_only=True)
class JsonOption:
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


@dataclass(kw_only=True)
class DeviceOptions:
    device: Annotated[str, tyro.conf.arg(metavar="auto|cpu|cuda[:N]")] = "auto"
    """Where to compute."""
    backend: Literal["auto", "native", "reference"] = "auto"
    """The fast kernels (native), or plain torch (reference)."""


@dataclass(kw_only=True)
class FieldOptions(DeviceOptions):
    field: Annotated[str | None, tyro.conf.arg(metavar="MODULE:CLASS")] = None
    """Your own field, from a module in the current folder or an installed one."""

    def own_field(self) -> "FieldMaker | None":
        return None if self.field is None else import_field(self.field)


@dataclass(kw_only=True)
class RunOptions(FieldOptions):
    run: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")]
    """A run's folder, or a file from `nerfcli export model`. `export mesh`, `splat`, `page` and `video` also take a
    video, photographs or a capture, and make the run first."""
    up: Annotated[Vector | None, tyro.conf.arg(metavar="X Y Z")] = None
    """The direction that points up, in the capture's coordinates, in place of the one that training found."""


@dataclass(kw_only=True)
class BoxOptions:
    box: Annotated[Corners | None, tyro.conf.arg(metavar="X0 Y0 Z0 X1 Y1 Z1")] = None
    """Keep only what lies between these corners, in the capture's coordinates."""
    upright_box: Annotated[Corners | None, tyro.conf.arg(metavar="X0 Y0 Z0 X1 Y1 Z1")] = None
    """The same, but level with the scene, whose own box is from -1 to 1 with z up. The viewer's crop box gives it."""


@dataclass(kw_only=True)
class SplatOption:
    splat: Annotated[Path | None, tyro.conf.arg(metavar="FILE.ply|.spz|.sog|.glb")] = None
    """Draw this file from `nerfcli export splat` in place of the field."""

    def drawn(self, pipeline: "Pipeline") -> "Pipeline":
        if self.splat is None:
            return pipeline
        from nerfcli.splats.pipeline import SplatPipeline, open_splats

        return SplatPipeline(pipeline, open_splats(pipeline, self.splat)[0])


def harmless(text: str) -> str:
    """`text` with whatever a terminal would obey spelled out, since names of files come from anywhere."""
    return _HARMFUL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shell_line(*words: object) -> str:
    """A command that can be pasted into this system's shell."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([f"./{word}" if isinstance(word, Path) and str(word)[0] == "-" else str(word) for word in words])


def parse_options(options: type[Parsed], args: list[str], prog: str) -> Parsed:
    markers = (tyro.conf.FlagCreatePairsOff,) if _all_flags_start_off(options) else ()
    if {"-h", "--help"} & set(args):
        return tyro.cli(options, args=["--help"], prog=prog, config=markers)
    # tyro repeats what was typed, so its complaint goes the way of every other message.
    complaint = io.StringIO()
    try:
        with redirect_stdout(complaint), redirect_stderr(complaint):
            return tyro.cli(options, args=args, prog=prog, config=markers)
    except SystemExit:
        lines = (line.strip("╭╮╰╯│─ ") for line in complaint.getvalue().splitlines() if line.strip("- "))
        raise UserError("\n  ".join(line for line in lines if line)) from None


def settings_from(kind: Any, options: object, **given: Any) -> Any:
    """The dataclass `kind`, with the options of the same names wherever no value is given."""
    return kind(**{key.name: getattr(options, key.name) for key in fields(kind) if key.name not in given}, **given)


def _all_flags_start_off(options: type) -> bool:
    return not any(getattr(options, name, None) is True for name in getattr(options, "__dataclass_fields__", ()))


def parse_resolution(text: str) -> tuple[int, int | None]:
    """The width and the height in `W` or `WxH`. The height is None when only a width is given."""
    from nerfcli.rendering.image import picture_size

    match = re.fullmatch(r"\s*([0-9]{1,12})\s*(?:[xX\u00d7]\s*([0-9]{1,12})\s*)?", text)
    if not match:
        raise UserError(f"--resolution is {text!r:.40}, but must be a width such as 800, or a size such as 640x360.")
    width, height = int(match[1]), int(match[2]) if match[2] else None
    picture_size((width or 1, 1), (width, height))  # refuses a size past the limits before the run is loaded
    return width, height


def choose_backend(options: DeviceOptions, on_trial: bool = True) -> "Choice":
    """The device and the back end that the options ask for, announced."""
    from nerfcli.ops.backends import choose

    choice = choose(options.device, options.backend, on_trial=on_trial)
    log.info("Computing on %s", choice.description)
    return choice


def open_run(options: RunOptions) -> "Pipeline":
    from nerfcli.checkpoint import load
    from nerfcli.checkpoint.header import find

    up = options.up and unit_direction(options.up, "--up")
    if _is_still_to_train(options.run):
        train = shell_line("nerfcli", "train", options.run)
        raise NotARun(f"{options.run} is footage or a capture, but this command needs a run. Make one with `{train}`.")
    path = find(options.run)
    pipeline = load(path, options.own_field(), choose_backend(options).device, options.backend)
    if up:
        pipeline.frame.up = up
    return pipeline


def _is_still_to_train(path: Path) -> bool:
    from nerfcli.checkpoint.header import FILE_NAME
    from nerfcli.data.archive import is_archive
    from nerfcli.data.reading import locate
    from nerfcli.poses.sources import needs_poses

    if (path / FILE_NAME).exists() or path.suffix.lower() == ".safetensors":
        return False
    with suppress(UserError):
        return is_archive(path) or needs_poses(path) or bool(locate(path))
    return False


def import_field(name: str) -> "FieldMaker":
    """The class or function that `--field MODULE:CLASS` names. The command line is the only place that names code."""
    module_name, _, inside = name.rpartition(":")
    folder = Path.cwd()
    if module_name.endswith(".py"):
        if not (file := folder / Path(module_name).expanduser()).is_file():
            raise UserError(f"--field is {name}, but there is no file {module_name}. Check its path.")
        folder, module_name = file.parent, file.stem
    if not (all(module_name.split(".")) and all(part.isidentifier() for part in inside.split("."))):
        raise UserError(f"--field is {name!r:.80}, but must be MODULE:CLASS, such as my_field:MyField.")
    module = _imported(module_name, folder, name)
    try:
        maker = reduce(getattr, inside.split("."), module)
    except AttributeError:
        own = [
            key for key, value in vars(module).items() if isinstance(value, type) and value.__module__ == module_name
        ]
        where = getattr(module, "__file__", None) or module_name
        raise UserError(
            f"--field is {name}, but {where} has no {inside}. Its classes: {', '.join(own[:12]) or 'none'}."
        ) from None
    if not (inspect.isclass(maker) or inspect.isfunction(maker)):
        raise UserError(f"--field is {name}, which is a {type(maker).__name__}. Name a class, not an instance.")
    return maker


def _imported(module_name: str, folder: Path, name: str) -> ModuleType:
    # The folder comes first for this import, and last afterwards, so that its files replace none of our packages.
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise UserError(
                f"--field is {name}, but there is no module {module_name} in {folder} or among the installed packages. "
                "Run the command in its folder, or give its file: --field path/to/my_field.py:MyField."
            ) from error
        raise UserError(f"--field is {name}, but importing {module_name} failed. {failure(error)}") from error
    finally:
        sys.path.remove(str(folder))
        sys.path.append(str(folder))
