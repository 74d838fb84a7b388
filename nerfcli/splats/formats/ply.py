"""The PLY files of Kerbl et al. 2023, which every splat viewer reads."""

from typing import BinaryIO

import numpy as np
import torch

from nerfcli import limits
from nerfcli.data.formats.ply import read_header, read_rows
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.gaussians import MAX_DEGREE, Splats, near_origin

ROWS_AT_ONCE = 1 << 16
MAX_LOG = 40.0  # other tools write an infinite logit for an opaque splat, and an infinite log scale for a flat one


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def holding(splats: Splats) -> Similarity:
    """The least change of coordinates after which float32 is exact to a thirtieth of a fine splat."""
    return near_origin(splats, 2**19)


def write(file: BinaryIO, splats: Splats, notes: list[str], upright: bool) -> None:
    names = ["x", "y", "z", "nx", "ny", "nz", *_numbered("f_dc", 3)]
    names += [*_numbered("f_rest", 3 * splats.harmonics.shape[1] - 3), "opacity"]
    names += [*_numbered("scale", 3), *_numbered("rot", 4)]
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {note}" for note in notes if note)]
    lines += [f"element vertex {len(splats)}", *(f"property float {name}" for name in names), "end_header\n"]
    file.write("\n".join(lines).encode())
    for start in range(0, len(splats), ROWS_AT_ONCE):
        part = splats[start : start + ROWS_AT_ONCE]
        colors = [part.harmonics[:, 0], part.harmonics[:, 1:].mT.flatten(1)]  # all of red comes first
        shape = [part.log_scales, torch.nn.functional.normalize(part.rotations)]
        columns = [part.means, torch.zeros_like(part.means), *colors, part.opacity_logits[:, None], *shape]
        file.write(torch.cat(columns, 1).numpy().astype("<f4").data)


def read(file: BinaryIO) -> tuple[Splats, list[str]]:
    """The splats, and the header's comments."""
    header = read_header(file)
    if header.elements[:1] == ["chunk"]:
        raise ValueError("it is a compressed PLY, which must first be saved as a plain PLY or an SPZ")
    wanted = ["x", "y", "z", *_numbered("f_dc", 3), "opacity", *_numbered("scale", 3), *_numbered("rot", 4)]
    if missing := [name for name in wanted if name not in header.properties or header.elements[0] != "vertex"]:
        raise ValueError(f"its vertices have no {', '.join(missing)}, as if it were a mesh or a point cloud")
    rest = _numbered("f_rest", sum(name.startswith("f_rest_") for name in header.properties))
    allowed = [3 * (degree + 1) ** 2 - 3 for degree in range(MAX_DEGREE + 1)]
    if len(rest) not in allowed or not header.properties.keys() >= set(rest):
        raise ValueError(f"it must have {' or '.join(map(str, allowed))} f_rest properties, numbered from 0")

    rows = read_rows(file, header, "splats", limits.SPLATS)
    surplus = file.read(rows.itemsize)
    if len(header.elements) == 1 and (surplus.strip() or (len(surplus) == rows.itemsize and header.format != "ascii")):
        raise ValueError(f"it holds more than the {header.count:,} splats that it declares")

    def columns(names: list[str], kind: type = np.float32) -> torch.Tensor:
        with np.errstate(all="ignore"):
            return torch.from_numpy(np.stack([rows[name].astype(kind) for name in names], 1))

    per_color = len(rest) // 3
    bands = [name for band in range(per_color) for name in rest[band::per_color]]
    splats = Splats(
        columns(["x", "y", "z"], np.float64),
        columns(_numbered("scale", 3)).clamp(-MAX_LOG, MAX_LOG),
        columns(_numbered("rot", 4)),
        columns(["opacity"])[:, 0].clamp(-MAX_LOG, MAX_LOG),
        columns(_numbered("f_dc", 3) + bands).unflatten(1, (-1, 3)),
    )
    return splats, header.comments
