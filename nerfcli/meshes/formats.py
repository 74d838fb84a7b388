"""Writers of PLY, OBJ, GLB and STL. They keep far coordinates precise, and all but GLB go a part at a time."""

import math
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import imageio.v3 as iio
import numpy as np
from PIL import Image

from nerfcli.files import replacing
from nerfcli.meshes.texture import Texture
from nerfcli.meshes.triangles import CHUNK, area_vectors, chunks, unit
from nerfcli.signature import SIGNATURE
from nerfcli.subject.placement import float32_offset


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
    lines = ["ply", "format binary_little_endian 1.0", f"comment {SIGNATURE}", f"element vertex {len(model.vertices)}"]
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
    file.write(f"# {SIGNATURE}\n".encode())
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
    import trimesh

    faces, source, visual, attributes = model.faces, np.arange(len(model.vertices)), None, {}
    if isinstance(model.colors, Texture):
        faces, source = model.colors.faces, np.zeros(len(model.colors.uv), np.int64)
        source[faces] = model.faces
        picture = Image.fromarray(model.colors.picture)
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=picture, metallicFactor=0)
        visual = trimesh.visual.TextureVisuals(model.colors.uv * [1, -1] + [0, 1], material)
    else:
        # glTF's vertex colours are linear. trimesh's own have 8 bits, too few for the darks, so ours go as floats.
        levels = np.arange(256, dtype=np.float32) / 255
        linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4).clip(max=1)
        attributes["COLOR_0"] = linear[model.colors]

    def finish(document: dict[str, Any]) -> None:
        (primitive,) = document["meshes"][0]["primitives"]
        primitive["attributes"] = {name.lstrip("_"): index for name, index in primitive["attributes"].items()}
        if not visual:  # glTF's default material is a metal
            primitive["material"], document["materials"] = 0, [{"pbrMetallicRoughness": {"metallicFactor": 0}}]
        document["asset"]["generator"] = SIGNATURE
        document["nodes"] = [{"mesh": 0, "name": "mesh", "translation": model.offset.tolist()}]

    parts: dict[str, Any] = {"vertex_normals": model.normals[source], "vertex_attributes": attributes, "visual": visual}
    mesh = trimesh.Trimesh(model.vertices[source] - model.offset, faces, process=False, **parts)
    file.write(trimesh.exchange.gltf.export_glb(mesh, include_normals=True, tree_postprocessor=finish))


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
