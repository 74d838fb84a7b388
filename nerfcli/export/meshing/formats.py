"""Writers of PLY, OBJ, GLB and STL. They keep far coordinates precise, and write large meshes a part at a time."""

import json
import math
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import imageio.v3 as iio
import numpy as np

from nerfcli.export.meshing.placement import float32_offset
from nerfcli.export.meshing.texture import Texture
from nerfcli.export.meshing.triangles import CHUNK, area_vectors, chunks, unit
from nerfcli.files import replacing


@dataclass(frozen=True)
class Model:
    """What a file holds. A point cloud has no faces."""

    vertices: np.ndarray  # [V, 3] float64
    normals: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    colors: np.ndarray | Texture | None  # [V, 3] uint8 sRGB

    @cached_property
    def bounds(self) -> np.ndarray:
        return np.stack([self.vertices.min(0), self.vertices.max(0)])

    @property
    def offset(self) -> np.ndarray:
        """What the float32 formats take from every vertex."""
        return float32_offset(*self.bounds)

    @property
    def decimals(self) -> int:
        """Places after the point that give eight digits of the model's size."""
        return max(7 - math.floor(math.log10(np.ptp(self.bounds, axis=0).max() or 1)), 0)


def _write_records(file: BinaryIO, *columns: tuple[str, np.ndarray]) -> None:
    layout = np.dtype([("", kind, values.shape[1:]) for kind, values in columns])
    for start in range(0, len(columns[0][1]), CHUNK):
        file.write(np.rec.fromarrays([values[start : start + CHUNK] for _, values in columns], dtype=layout).data)


def _write_ply(file: BinaryIO, model: Model) -> None:
    assert isinstance(model.colors, np.ndarray)
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(model.vertices)}"]
    for kind, names in (("double", "x y z"), ("float", "nx ny nz"), ("uchar", "red green blue")):
        lines += [f"property {kind} {name}" for name in names.split()]
    if len(model.faces):
        lines += [f"element face {len(model.faces)}", "property list uchar int vertex_indices"]
    file.write("\n".join([*lines, "end_header\n"]).encode())
    _write_records(file, ("<f8", model.vertices), ("<f4", model.normals), ("u1", model.colors))
    _write_records(file, ("u1", np.broadcast_to(3, len(model.faces))), ("<i4", model.faces))


def _write_stl(file: BinaryIO, model: Model) -> None:
    offset = model.offset
    file.write(struct.pack("<80sI", "offset {:.15g} {:.15g} {:.15g}".format(*offset).encode(), len(model.faces)))
    for faces in chunks(model.faces):
        corners = model.vertices[faces] - offset
        _write_records(file, ("<f4", unit(area_vectors(corners))), ("<f4", corners), ("<u2", np.zeros(len(faces))))


def _write_lines(file: BinaryIO, line: str, *columns: np.ndarray) -> None:
    for parts in zip(*(chunks(values, 1 << 16) for values in columns), strict=True):
        rows = np.hstack(parts)
        file.write((f"{line}\n" * len(rows) % tuple(rows.ravel().tolist())).encode())


def _write_obj(file: BinaryIO, model: Model, library: str | None) -> None:
    position, numbers = "v" + f" %.{model.decimals}f" * 3, model.faces + 1
    if isinstance(model.colors, Texture):
        file.write(f"mtllib {library}\nusemtl surface\n".encode())
        _write_lines(file, position, model.vertices)
        _write_lines(file, "vt %.6f %.6f", model.colors.uv * [1, -1] + [0, 1])
        face, references = "f" + " %d/%d/%d" * 3, [numbers, model.colors.faces + 1, numbers]
    else:
        assert model.colors is not None
        _write_lines(file, position + " %.4f" * 3, model.vertices, model.colors / np.float32(255))
        face, references = "f" + " %d//%d" * 3, [numbers, numbers]
    _write_lines(file, "vn %.4f %.4f %.4f", model.normals)
    _write_lines(file, face, *(each[:, [corner]] for corner in range(3) for each in references))


def _write_glb(file: BinaryIO, model: Model) -> None:
    arrays = {"POSITION": model.vertices - model.offset, "NORMAL": model.normals}
    primitive: dict[str, Any] = {"indices": 3}
    document: dict[str, Any] = {
        "asset": {"version": "2.0", "generator": "nerfcli"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "name": "mesh", "translation": model.offset.tolist()}],
        "meshes": [{"primitives": [primitive]}],
    }
    if isinstance(model.colors, Texture):
        faces, source = model.colors.faces, np.zeros(len(model.colors.uv), np.int64)
        source[faces] = model.faces
        arrays = {name: values[source] for name, values in arrays.items()} | {"TEXCOORD_0": model.colors.uv}
        pictures = [np.frombuffer(iio.imwrite("<bytes>", model.colors.picture, extension=".png"), np.uint8)]
        primitive["material"] = 0
        document["materials"] = [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, "metallicFactor": 0}}]
        document["textures"], document["images"] = [{"source": 0}], [{"bufferView": 4, "mimeType": "image/png"}]
    else:
        # No material is named, since some readers drop the vertex colours of a mesh that has one.
        levels = np.arange(256, dtype=np.float32) / 255  # glTF's vertex colours are linear
        linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4).clip(max=1)
        arrays["COLOR_0"], faces, pictures = linear[model.colors], model.faces, []
    primitive["attributes"] = {name: index for index, name in enumerate(arrays)}
    floats = [np.ascontiguousarray(values, "<f4") for values in arrays.values()]
    accessors = [{"componentType": 5126, "type": f"VEC{part.shape[1]}", "count": len(part)} for part in floats]
    accessors[0] |= {"min": floats[0].min(0).tolist(), "max": floats[0].max(0).tolist()}
    accessors.append({"componentType": 5125, "type": "SCALAR", "count": faces.size})
    document["accessors"] = [accessor | {"bufferView": index} for index, accessor in enumerate(accessors)]
    parts, length = [*floats, faces.astype("<u4"), *pictures], 0
    document["bufferViews"] = []
    for part, target in zip(parts, [34962, 34962, 34962, 34963, None], strict=False):
        view = {"buffer": 0, "byteOffset": length, "byteLength": part.nbytes}
        document["bufferViews"].append(view | {"target": target} if target else view)
        length += part.nbytes
    document["buffers"] = [{"byteLength": length}]
    text, padding = json.dumps(document).encode(), bytes(-length % 4)
    text, length = text + b" " * (-len(text) % 4), length + len(padding)
    file.write(struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + length, len(text), b"JSON") + text)
    file.write(struct.pack("<I4s", length, b"BIN"))
    file.writelines([*(part.data for part in parts), padding])


def write(model: Model, paths: list[Path]) -> None:
    """Write `paths[0]` in the format of its suffix. A textured OBJ's material and picture follow it in `paths`.

    No file is replaced until all are written.
    """
    with ExitStack() as stack:
        main, *sidecars = (stack.enter_context(replacing(path)) for path in paths)
        with main.open("wb") as file:
            if (suffix := main.suffix.lower()) == ".obj":
                _write_obj(file, model, paths[1].name if sidecars else None)
            else:
                {".ply": _write_ply, ".stl": _write_stl, ".glb": _write_glb}[suffix](file, model)
        if sidecars and isinstance(model.colors, Texture):
            sidecars[0].write_text(f"newmtl surface\nKd 1 1 1\nKs 0 0 0\nmap_Kd {paths[2].name}\n", encoding="utf-8")
            iio.imwrite(sidecars[1], model.colors.picture)
