"""The PLY files of Kerbl et al. 2023, which every splat viewer reads."""

import os
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

import numpy as np
import torch

from nerfcli import limits
from nerfcli.data.formats.ply import BYTE_ORDERS, HEADER_BYTES, TYPES
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.formats.placing import near_origin
from nerfcli.splats.gaussians import MAX_DEGREE, Splats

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


@dataclass
class _Header:
    format: str = ""
    count: int = 0
    elements: list[str] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)  # of the first element
    comments: list[str] = field(default_factory=list)


def read(file: BinaryIO) -> tuple[Splats, list[str]]:
    """The splats, and the header's comments."""
    header = _read_header(file)
    if header.elements[:1] == ["chunk"]:
        raise ValueError("it is a compressed PLY, which must first be saved as a plain PLY or an SPZ")
    wanted = ["x", "y", "z", *_numbered("f_dc", 3), "opacity", *_numbered("scale", 3), *_numbered("rot", 4)]
    if missing := [name for name in wanted if name not in header.properties or header.elements[0] != "vertex"]:
        raise ValueError(f"its vertices have no {', '.join(missing)}, as if it were a mesh or a point cloud")
    rest = _numbered("f_rest", sum(name.startswith("f_rest_") for name in header.properties))
    allowed = [3 * (degree + 1) ** 2 - 3 for degree in range(MAX_DEGREE + 1)]
    if len(rest) not in allowed or not header.properties.keys() >= set(rest):
        raise ValueError(f"it must have {' or '.join(map(str, allowed))} f_rest properties, numbered from 0")

    rows = _read_rows(file, header)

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


def _read_header(file: BinaryIO) -> _Header:
    if file.readline(8).strip() != b"ply":
        raise ValueError("it does not start with `ply`")
    header = _Header()
    while file.tell() < HEADER_BYTES and (line := file.readline(HEADER_BYTES)):
        match line.decode("latin-1").split():
            case ["format", name, _] if name in BYTE_ORDERS:
                header.format = name
            case ["comment", *words]:
                header.comments.append(" ".join(words))
            case ["element", name, count]:
                if not (count.isascii() and count.isdigit() and len(count) < 30):
                    raise ValueError("a count in its header is not a whole number")
                header.count = header.count if header.elements else int(count)
                header.elements.append(name)
            case ["property", *kind, name] if len(header.elements) == 1:
                if " ".join(kind) not in TYPES or name in header.properties:
                    raise ValueError(f"the property {name!a} is repeated, or is not a plain number")
                header.properties[name] = TYPES[kind[0]]
            case ["end_header"] if header.format:
                return header
    raise ValueError("its header has no format or no end")


def _read_rows(file: BinaryIO, header: _Header) -> np.ndarray:
    row = np.dtype([(name, BYTE_ORDERS[header.format] + code) for name, code in header.properties.items()])
    is_text = header.format == "ascii"
    remaining = os.fstat(file.fileno()).st_size - file.tell()
    cut_short = ValueError(f"it is too short for the {header.count:,} splats that it declares")
    if header.count * (len(header.properties) if is_text else row.itemsize) > remaining:
        raise cut_short
    if header.count > limits.SPLATS:
        raise ValueError(f"it holds {header.count:,} splats, and the limit is {limits.SPLATS:,}")
    if is_text and header.count:
        rows = np.loadtxt(islice(filter(bytes.strip, file), header.count), row, comments=None, ndmin=1)
    else:
        rows = np.fromfile(file, row, header.count)
    if len(rows) < header.count:
        raise cut_short
    rest = file.read(row.itemsize)
    if len(header.elements) == 1 and (rest.strip() or (len(rest) == row.itemsize and not is_text)):
        raise ValueError(f"it holds more than the {header.count:,} splats that it declares")
    return rows
