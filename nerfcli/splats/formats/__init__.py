"""Splat files. They carry notes where other readers do not look, such as the way back to the capture's coordinates."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from nerfcli.errors import UserError, log
from nerfcli.files import replacing
from nerfcli.geometry.similarity import Similarity
from nerfcli.signature import SIGNATURE
from nerfcli.splats.formats import ply, spz
from nerfcli.splats.gaussians import Splats

RECORD = "nerfcli to_capture"  # then the top three rows of a 4x4 matrix
FORMATS = {".ply": ply, ".spz": spz}


def require_splat_suffix(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise UserError(f"{path} is not the name of a splat file. Give one that ends in {' or '.join(FORMATS)}.")


def read_splats(path: Path | str) -> Splats:
    """The splats of a PLY or SPZ file, taken back to the capture's coordinates if the file says how."""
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
    except ValueError as error:
        raise UserError(
            f"{path} cannot be read as Gaussian splats: {error!s:.200}. Give a whole file from `nerfcli export splat`."
        ) from error
    return (splats.moved(to_capture) if to_capture else splats), notes


def _finite(splats: Splats, path: Path) -> Splats:
    """Other trainers write the splats that diverged, too. A quaternion of zeros is no rotation either."""
    parts = [part.isfinite().unsqueeze(-1).flatten(1).all(1) for part in vars(splats).values()]
    sound = torch.stack([*parts, splats.rotations.any(1)]).all(0)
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

    `upright` says that -y is up after that.

    Returns the similarity from the capture's coordinates to the file's. It is `placement`, and then an offset or a
    change of unit if the format's numbers cannot hold the scene as it stands.
    """
    path = Path(path)
    require_splat_suffix(path)
    writer = FORMATS[path.suffix.lower()]
    to_file = placement or Similarity()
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
    damaged = ValueError(f"its `{RECORD}` line is damaged")
    try:
        matrix = np.array(numbers, float).reshape(3, 4)
    except ValueError:
        raise damaged from None
    with np.errstate(all="ignore"):
        scale = np.cbrt(np.linalg.det(matrix[:, :3]))
        turn = matrix[:, :3] / scale
        if not (np.isfinite(matrix).all() and scale > 0 and np.allclose(turn @ turn.T, np.eye(3), atol=1e-4)):
            raise damaged
    return Similarity(turn, float(scale), matrix[:, 3])
