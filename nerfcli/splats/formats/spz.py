"""Niantic's SPZ: each property of the splats in a few bytes, compressed. Version 3 is written; 2 to 4 are read."""

import gzip
import io
import os
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

import numpy as np
import zstandard

from nerfcli import limits
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.formats import quantizing
from nerfcli.splats.gaussians import MAX_DEGREE, Splats, near_origin

HEADER = struct.Struct("<4sIIBBBx")  # magic, version, count, degree, fractional bits, flags
MAGIC = b"NGSP"
HAS_EXTENSIONS = 2
MAX_RATIO = 1032  # deflate can do no better, and Niantic's reader holds Zstandard to about the same
MAX_NOTES = 1024  # bytes
NAME_AND_COMMENT = 8 | 16  # gzip's flags
# A PLY's axes are taken to be right, down and forward, and an SPZ's are right, up and back.
OTHER_AXES = Similarity(np.diag([1.0, -1.0, -1.0]))
# The extension SPZ_ADOBE_coordinate_system: its type, its length, and the code of "right, down, forward".
IN_PLY_AXES = struct.pack("<III", 0xADBE0003, 4, 6)


def holding(splats: Splats) -> Similarity:
    """The least change of coordinates after which the format's fixed point and its range of sizes hold the scene."""
    offset = near_origin(splats, 2**17)
    return offset.then(quantizing.change_of_unit(splats.moved(offset)))


def write(file: BinaryIO, splats: Splats, notes: list[str], upright: bool) -> None:
    """Harmonics get the finest step that leaves the file a sixth of a PLY's size, or the finest if none does.

    PlayCanvas's programs take every SPZ to have a PLY's axes. So an upright one has those, and tells the others so.
    """
    splats, extensions = (splats, IN_PLY_AXES) if upright else (splats.moved(OTHER_AXES), b"")
    ply_bytes = 4 * len(splats) * (14 + 3 * splats.harmonics.shape[1])
    files = (_compressed(splats, step, extensions) for step in quantizing.HARMONICS_STEPS)
    finest = next(files)
    file.write(
        _with_notes(next((data for data in chain([finest], files) if 6 * len(data) <= ply_bytes), finest), notes)
    )


def _compressed(splats: Splats, harmonics_step: int, extensions: bytes) -> bytes:
    packed, buffer = quantizing.pack(splats, harmonics_step), io.BytesIO()
    with gzip.GzipFile("", "wb", 6, buffer, mtime=0) as stream:
        flags = HAS_EXTENSIONS if extensions else 0
        stream.write(HEADER.pack(MAGIC, 3, len(splats), splats.degree, packed.fractional_bits, flags))
        for part in packed.parts:
            stream.write(part.tobytes())
            stream.flush()  # each property gets a Huffman code of its own
        stream.write(extensions)
    return buffer.getvalue()


def _with_notes(data: bytes, notes: list[str]) -> bytes:
    """The first goes into gzip's field for a name, and the others into its comment (RFC 1952). SPZ uses neither."""
    fields = "{}\0{}\0".format(notes[0], "\n".join(notes[1:]))
    return data[:3] + bytes([NAME_AND_COMMENT]) + data[4:10] + fields.encode() + data[10:]


def read(file: BinaryIO) -> tuple[Splats, list[str]]:
    """The splats, and the notes in gzip's header."""
    start, max_bytes = file.read(MAX_NOTES), MAX_RATIO * os.fstat(file.fileno()).st_size
    file.seek(0)
    try:
        if start.startswith(MAGIC):
            packed, extensions = _read_streams(file, max_bytes)
        elif start.startswith(b"\x1f\x8b"):
            with gzip.GzipFile(fileobj=file) as stream:
                packed, extensions = _read_gzip(stream, max_bytes)
        else:
            raise ValueError("it starts with neither gzip's header nor SPZ's")
    except (EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError, struct.error) as error:
        raise ValueError("it is cut short or damaged") from error
    turn = Similarity() if IN_PLY_AXES in extensions else OTHER_AXES
    splats = Splats.in_parts(len(packed.positions), lambda rows: quantizing.unpack(packed[rows]).moved(turn))
    return splats, "\n".join(start[10:].decode("latin-1").split("\0")[:2]).split("\n")


@dataclass(frozen=True)
class _Header:
    count: int
    widths: list[int]  # a splat's bytes in each part
    fractional_bits: int
    has_extensions: bool

    def require(self, found: int, wanted: int, spare: int = 0) -> None:
        if found < wanted:
            raise ValueError(f"it is too short for the {self.count:,} splats that it declares")
        if found > wanted + spare:
            raise ValueError(f"it holds more than the {self.count:,} splats that it declares")

    def packed(self, parts: Iterable[bytes]) -> quantizing.Packed:
        shaped = zip(parts, self.widths, strict=True)
        rows = (np.frombuffer(part, np.uint8).reshape(self.count, width) for part, width in shaped)
        return quantizing.Packed(self.fractional_bits, *rows)


def _parse_header(data: bytes, versions: tuple[int, ...], max_bytes: int) -> _Header:
    if not data.startswith(MAGIC):
        raise ValueError("it has no SPZ header")
    _, version, count, degree, fractional_bits, flags = HEADER.unpack_from(data)
    if version not in versions:
        raise ValueError(f"it says that it is SPZ version {version}, and only true versions 2 to 4 are read")
    if degree > MAX_DEGREE + 1 or fractional_bits > 30:
        raise ValueError("its header is damaged")
    widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * (degree + 1) ** 2 - 3]
    header = _Header(count, widths, fractional_bits, bool(flags & HAS_EXTENSIONS))
    header.require(max_bytes, count * sum(widths), spare=max_bytes)
    if count > limits.SPLATS:
        raise ValueError(f"it declares {count:,} splats, and the limit is {limits.SPLATS:,}")
    return header


def _read_gzip(stream: gzip.GzipFile, max_bytes: int) -> tuple[quantizing.Packed, bytes]:
    """Up to version 3, the header, the parts and the extensions follow each other in one stream.

    Its bytes are counted before any is kept, so that a false count costs no memory.
    """
    header = _parse_header(stream.read(HEADER.size), (2, 3), max_bytes)
    size, spare = HEADER.size + header.count * sum(header.widths), header.has_extensions * limits.SPZ_EXTENSION_BYTES
    header.require(stream.seek(size + spare + 1), size, spare)
    stream.seek(HEADER.size)
    return header.packed(stream.read(header.count * width) for width in header.widths), stream.read()


def _read_streams(file: BinaryIO, max_bytes: int) -> tuple[quantizing.Packed, bytes]:
    """In version 4, the extensions come first. A table then gives the sizes of a Zstandard stream for each part."""
    header = _parse_header(file.read(HEADER.size), (4,), max_bytes)
    sizes = [header.count * width for width in header.widths]
    (table_start,) = struct.unpack("<I", file.read(4))
    extensions = file.read(min(max(table_start - file.tell(), 0), limits.SPZ_EXTENSION_BYTES))
    file.seek(table_start)
    table = [struct.unpack("<QQ", file.read(16)) for size in sizes if size]
    if file.tell() + sum(stored for stored, _ in table) != os.fstat(file.fileno()).st_size:
        raise EOFError
    parts = [b""] * len(sizes)
    for index, (stored, stated) in enumerate(table):
        header.require(stated, sizes[index])
        parts[index] = zstandard.ZstdDecompressor().stream_reader(file.read(stored)).read(stated + 1)
        header.require(len(parts[index]), stated)
    return header.packed(parts), extensions
