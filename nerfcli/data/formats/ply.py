"""The positions in a PLY point cloud, as nerfstudio keeps beside its transforms.json."""

import io
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy import ndarray as Array

from nerfcli.data.formats.listing import require_point_count
from nerfcli.errors import UserError

HEADER_BYTES = 1 << 16
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
C_TYPES |= {"float": "f4", "double": "f8"}
TYPES = C_TYPES | {np.dtype(code).name: code for code in C_TYPES.values()}


@dataclass
class _Vertices:
    format: str = ""
    count: int = 0
    properties: list[tuple[str, str]] = field(default_factory=list)


def read_ply_points(path: Path) -> Array:
    """float64 [P, 3]."""
    try:
        with path.open("rb") as file:
            vertices = _read_header(file)
            require_point_count(vertices.count, path)
            return _read_positions(file, vertices, path.stat().st_size - file.tell())
    except UserError:
        raise
    except ValueError as error:
        raise UserError(
            f"{path} cannot be read as a PLY point cloud: {error!s:.200}. Export it again, or remove `ply_file_path`."
        ) from error


def _read_header(file: BinaryIO) -> _Vertices:
    if file.readline(8).strip() != b"ply":
        raise ValueError("it does not start with `ply`")
    vertices, elements = _Vertices(), []
    while file.tell() < HEADER_BYTES and (line := file.readline(HEADER_BYTES)):
        match line.decode("latin-1").split():
            case ["format", name, _] if name in BYTE_ORDERS:
                vertices.format = name
            case ["element", name, count]:
                elements.append(name)
                vertices.count = int(count) if elements == ["vertex"] else vertices.count
            case ["property", *kind, name] if elements == ["vertex"]:
                if " ".join(kind) not in TYPES:
                    raise ValueError(f"the property {name} is not a plain number")
                vertices.properties.append((name, TYPES[kind[0]]))
            case ["end_header"]:
                if not vertices.format or vertices.count < 0 or not dict(vertices.properties).keys() >= set("xyz"):
                    raise ValueError("its header must give a format, and first of all vertices with x, y and z")
                return vertices
    raise ValueError("its header has no end")


def _read_positions(file: BinaryIO, vertices: _Vertices, remaining: int) -> Array:
    record = np.dtype([(name, BYTE_ORDERS[vertices.format] + code) for name, code in vertices.properties])
    cut_short = ValueError(f"it is too short for the {vertices.count:,} points that it declares")
    if vertices.count * (len(vertices.properties) if vertices.format == "ascii" else record.itemsize) > remaining:
        raise cut_short
    if vertices.count == 0:
        return np.empty((0, 3))
    if vertices.format != "ascii":
        rows = np.fromfile(file, record, vertices.count)
        with np.errstate(invalid="ignore"):
            return np.stack([rows[axis] for axis in "xyz"], axis=1).astype(np.float64)
    names = [name for name, _ in vertices.properties]
    with io.TextIOWrapper(file, "latin-1") as text:
        lines = list(islice(filter(str.strip, text), vertices.count))
    if len(lines) < vertices.count:
        raise cut_short
    return np.loadtxt(lines, usecols=[names.index(axis) for axis in "xyz"], comments=None, ndmin=2)
