"""PLY files: of splats, or the point cloud that nerfstudio keeps beside its transforms.json."""

import os
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy import ndarray as Array

from nerfcli import limits
from nerfcli.data.formats.listing import require_point_count
from nerfcli.errors import UserError

HEADER_BYTES = 1 << 16
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
C_TYPES |= {"float": "f4", "double": "f8"}
TYPES = C_TYPES | {np.dtype(code).name: code for code in C_TYPES.values()}


@dataclass
class Header:
    format: str = ""
    count: int = 0
    elements: list[str] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)  # of the first element
    comments: list[str] = field(default_factory=list)
    later: list["Header"] = field(default_factory=list)  # the other elements; a list property's type is empty


def read_ply_points(path: Path) -> Array:
    """float64 [P, 3]."""
    try:
        with path.open("rb") as file:
            header = read_header(file)
            if header.elements[:1] != ["vertex"] or not header.properties.keys() >= set("xyz"):
                raise ValueError("its header must give first of all vertices with x, y and z")
            require_point_count(header.count, path)
            rows = read_rows(file, header, "points", limits.POINTS)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(
            f"{path} cannot be read as a PLY point cloud: {error!s:.200}. Export it again, or remove `ply_file_path`."
        ) from error
    with np.errstate(invalid="ignore"):
        return np.stack([rows[axis] for axis in "xyz"], axis=1).astype(np.float64)


def read_header(file: BinaryIO) -> Header:
    if file.readline(8).strip() != b"ply":
        raise ValueError("it does not start with `ply`")
    header = Header()
    while file.tell() < HEADER_BYTES and (line := file.readline(HEADER_BYTES)):
        match line.decode("latin-1").split():
            case ["format", name, _] if name in BYTE_ORDERS:
                header.format = name
            case ["comment", *words]:
                header.comments.append(" ".join(words))
            case ["element", name, count]:
                if not (count.isascii() and count.isdigit() and len(count) < 30):
                    raise ValueError("a count in its header is not a whole number")
                if header.elements:
                    header.later.append(Header(header.format, int(count)))
                else:
                    header.count = int(count)
                header.elements.append(name)
            case ["property", *kind, name] if header.later:
                header.later[-1].properties[name] = TYPES.get(" ".join(kind), "")
            case ["property", *kind, name] if header.elements:
                if " ".join(kind) not in TYPES or name in header.properties:
                    raise ValueError(f"the property {name!a} is repeated, or is not a plain number")
                header.properties[name] = TYPES[kind[0]]
            case ["end_header"] if header.format:
                return header
    raise ValueError("its header has no format or no end")


def read_rows(file: BinaryIO, header: Header, what: str, limit: int) -> Array:
    """Of the first element, as a structured array."""
    is_text, order = header.format == "ascii", BYTE_ORDERS[header.format]
    row = np.dtype([(name, "f8" if is_text else order + code) for name, code in header.properties.items()])
    remaining = os.fstat(file.fileno()).st_size - file.tell()
    cut_short = ValueError(f"it is too short for the {header.count:,} {what} that it declares")
    if header.count * (len(header.properties) if is_text else row.itemsize) > remaining:
        raise cut_short
    if header.count > limit:
        raise ValueError(f"it holds {header.count:,} {what}, and the limit is {limit:,}")
    if is_text and header.count:
        rows = np.loadtxt(islice(filter(bytes.strip, file), header.count), row, comments=None, ndmin=1)
    else:
        rows = np.fromfile(file, row, header.count)
    if len(rows) < header.count:
        raise cut_short
    return rows
