"""Splat files. They carry notes where other readers do not look, such as the way back to the capture's coordinates."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from nerfcli.errors import UserError, log
from nerfcli.files import replacing
from nerfcli.geometry.similarity import Similarity
from nerfcli.signature import SIGNATURE
from nerfcli.splats.formats import gltf, ply, sog, spz
from nerfcli.splats.gaussians import Splats, parts_of

RECORD = "nerfcli to_capture"  # then the top three rows of a 4x4 matrix
FORMATS = {".ply": ply, ".spz": spz, ".sog": sog, ".glb": gltf}
_MISSHAPEN = LookupError, TypeError, AttributeError, OverflowError, RecursionError  # what JSON of another shape raises


def require_splat_suffix(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise UserError(f"{path} is not the name of a splat file. Give one that ends in .ply, .spz, .sog or .glb.")


def read_splats(path: Path | str) -> Splats:
    """The splats of a file in any of the formats, taken back to the capture's coordinates if the file says how."""
    return read_with_notes(Path(path))[0]


def read_with_notes(path: Path) -> tuple[Splats, list[str]]:
    try:
        with path.open("rb") as file:
            require_splat_suffix(path)
            splats, notes = FORMATS[path.suffix.lower()].read(file)
        splats, to_capture = _finite(splats, path), find_record(notes)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a file from `nerfcli export splat`.") from error
    except (ValueError, *_MISSHAPEN) as error:
        cause = f"{error!s:.200}" if isinstance(error, ValueError) else "its description of them is damaged"
        raise UserError(
            f"{path} cannot be read as Gaussian splats: {cause}. Give a whole file from `nerfcli export splat`."
        ) from error
    if to_capture:
        for rows in parts_of(len(splats)):
            splats[rows] = splats[rows].moved(to_capture)
    return splats, notes


def _finite(splats: Splats, path: Path) -> Splats:
    """Other trainers write the splats that diverged, too. A quaternion of zeros is no rotation either."""
    sound = splats.rotations.any(1)
    for rows in parts_of(len(splats)):
        for values in vars(splats[rows]).values():
            sound[rows] &= values.isfinite().unsqueeze(-1).flatten(1).all(1)
    if sound.all():
        return splats
    if not sound.any():
        raise ValueError("the numbers of every splat are not finite")
    log.warning(
        f"Left out {int((~sound).sum()):,} of the {len(splats):,} splats of {path}, whose numbers are not finite."
    )
    return splats[sound]


def write_splats(
    path: Path | str,
    splats: Splats,
    placement: Similarity | None = None,
    upright: bool = False,
    notes: Sequence[str] = (),
) -> Similarity:
    """Write splats that are in the capture's coordinates. `placement` moves them in the file, as --upright does.

    `upright` says that -y is up after that. A GLB is then turned to have y up.

    Returns the similarity from the capture's coordinates to the file's. It is `placement`, and then an offset or a
    change of unit if the format's numbers cannot hold the scene as it stands.
    """
    path = Path(path)
    require_splat_suffix(path)
    writer = FORMATS[path.suffix.lower()]
    to_file = placement or Similarity()
    if upright and writer is gltf:
        to_file = to_file.then(gltf.OTHER_AXES)
    if len(splats):
        to_file = to_file.then(writer.holding(splats.moved(to_file)))
    with replacing(path) as partial, partial.open("wb") as file:
        writer.write(file, splats.moved(to_file), [record(to_file.inverse()), SIGNATURE, *notes], upright)
    return to_file


def record(to_capture: Similarity) -> str:
    """Empty for a file that is in the capture's coordinates."""
    if np.array_equal(to_capture.matrix, np.eye(4)):
        return ""
    return " ".join([RECORD, *map(repr, (to_capture.matrix[:3] + 0.0).ravel().tolist())])


def find_record(notes: list[str]) -> Similarity | None:
    numbers = next((note.removeprefix(RECORD).split() for note in notes if note.startswith(RECORD)), None)
    if numbers is None:
        return None
    with suppress(ValueError):
        if to_capture := Similarity.of(np.array(numbers, float).reshape(3, 4)):
            return to_capture
    raise ValueError(f"its `{RECORD}` line is damaged")
