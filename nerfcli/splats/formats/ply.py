"""The PLY files of Kerbl et al. 2023, which every splat viewer reads. PlayCanvas's compressed PLY is read too."""

import math
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import torch

from nerfcli import limits
from nerfcli.data.formats.ply import Header, read_header, read_rows
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.formats.quantizing import LOGIT_MARGIN, with_largest
from nerfcli.splats.gaussians import CONSTANT_HARMONIC, MAX_DEGREE, Splats, near_origin, parts_of

CHUNK = 256  # splats of a compressed PLY that share their ranges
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
    for part in map(splats.__getitem__, parts_of(len(splats))):
        colors = [part.harmonics[:, 0], part.harmonics[:, 1:].mT.flatten(1)]  # all of red comes first
        shape = [part.log_scales, torch.nn.functional.normalize(part.rotations)]
        columns = [part.means, torch.zeros_like(part.means), *colors, part.opacity_logits[:, None], *shape]
        file.write(torch.cat(columns, 1).numpy().astype("<f4").data)


def read(file: BinaryIO) -> tuple[Splats, list[str]]:
    """The splats, and the header's comments."""
    header = read_header(file)
    if header.elements[:1] == ["chunk"]:
        return _read_compressed(file, header), header.comments
    wanted = ["x", "y", "z", *_numbered("f_dc", 3), "opacity", *_numbered("scale", 3), *_numbered("rot", 4)]
    if missing := [name for name in wanted if name not in header.properties or header.elements[0] != "vertex"]:
        raise ValueError(f"its vertices have no {', '.join(missing)}, as if it were a mesh or a point cloud")
    colors = _numbered("f_dc", 3) + _higher_harmonics(header)
    rows = read_rows(file, header, "splats", limits.SPLATS)
    surplus = file.read(rows.itemsize)
    if len(header.elements) == 1 and (surplus.strip() or (len(surplus) == rows.itemsize and header.format != "ascii")):
        raise ValueError(f"it holds more than the {header.count:,} splats that it declares")

    def part(chosen: slice) -> Splats:
        return Splats(
            _columns(rows[chosen], ["x", "y", "z"], np.float64),
            _columns(rows[chosen], _numbered("scale", 3)).clamp(-MAX_LOG, MAX_LOG),
            _columns(rows[chosen], _numbered("rot", 4)),
            _columns(rows[chosen], ["opacity"])[:, 0].clamp(-MAX_LOG, MAX_LOG),
            _columns(rows[chosen], colors).unflatten(1, (-1, 3)),
        )

    return Splats.in_parts(len(rows), part), header.comments


def _columns(rows: np.ndarray, names: list[str], kind: type = np.float32) -> torch.Tensor:
    with np.errstate(all="ignore"):
        return torch.from_numpy(np.stack([rows[name].astype(kind) for name in names], 1))


def _higher_harmonics(element: Header) -> list[str]:
    """Their properties, with the colour varying fastest."""
    rest = _numbered("f_rest", sum(name.startswith("f_rest_") for name in element.properties))
    allowed = [3 * (degree + 1) ** 2 - 3 for degree in range(MAX_DEGREE + 1)]
    if len(rest) not in allowed or not element.properties.keys() >= set(rest):
        raise ValueError(f"it must have {' or '.join(map(str, allowed))} f_rest properties, numbered from 0")
    return [name for band in range(len(rest) // 3) for name in rest[band :: len(rest) // 3]]


def _read_compressed(file: BinaryIO, header: Header) -> Splats:
    """A splat is four words, whose fields are shares of its chunk's ranges, and a byte for each higher harmonic."""
    vertex, *more = header.later or [Header()]
    words = {f"packed_{name}": "u4" for name in ("position", "rotation", "scale", "color")}
    sound = vertex.properties == words and header.count == -(-vertex.count // CHUNK)
    sheen = more[0] if header.elements[2:3] == ["sh"] else Header(header.format, vertex.count)
    if not (sound and sheen.count == vertex.count and set(sheen.properties.values()) <= {"u1"}):
        raise ValueError("it starts as a compressed PLY does, but its elements are not those of one")
    chunks, packed = (read_rows(file, element, "splats", limits.SPLATS) for element in (header, vertex))
    names = _higher_harmonics(sheen)
    higher = read_rows(file, sheen, "splats", limits.SPLATS) if names else packed

    def part(rows: slice) -> Splats:
        own = chunks[np.arange(*rows.indices(len(packed))) // CHUNK]

        def shares(word: str, *bits: int) -> torch.Tensor:
            most = (1 << np.array(bits)) - 1
            return torch.from_numpy(
                (packed[f"packed_{word}"][rows, None].astype(int) >> 32 - np.cumsum(bits) & most) / most
            )

        def in_range(values: torch.Tensor, names: Iterable[str]) -> torch.Tensor:
            low, high = (_columns(own, [f"{end}_{name}" for name in names], np.float64) for end in ("min", "max"))
            return low + values * (high - low)

        turn, rgba = shares("rotation", 2, 10, 10, 10).numpy(), shares("color", 8, 8, 8, 8)
        color = in_range(rgba[:, :3], "rgb") if "min_r" in header.properties else rgba[:, :3]  # early files have none
        harmonics = [(color.float() - 0.5) / CONSTANT_HARMONIC]
        harmonics += [(_columns(higher[rows], names) + 0.5) / 32 - 4] if names else []
        return Splats(
            in_range(shares("position", 11, 10, 11), "xyz"),
            in_range(shares("scale", 11, 10, 11), ["scale_x", "scale_y", "scale_z"]).float(),
            torch.from_numpy(with_largest((turn[:, 1:] - 0.5) * math.sqrt(2), (3 * turn[:, :1]).round())),
            rgba[:, 3].float().logit(LOGIT_MARGIN),
            torch.cat(harmonics, 1).unflatten(1, (-1, 3)),
        )

    return Splats.in_parts(len(packed), part)
