"""Writers of PLY, OBJ, GLB, USDZ and STL. They keep far coordinates precise."""

import io
import math
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Self
from zipfile import ZipFile, ZipInfo

import imageio.v3 as iio
import numpy as np
from PIL import Image

from nerfcli.files import replacing
from nerfcli.meshes.texture import Texture
from nerfcli.meshes.triangles import CHUNK, Mesh, area_vectors, chunks, unit
from nerfcli.signature import SIGNATURE
from nerfcli.subject.placement import float32_offset, transformed

JPEG_BYTES = 6_000_000  # of a texture of 4096x4096, so that with its faces a file stays under 10 MB


@dataclass(frozen=True)
class Model:
    """What a file holds. A point cloud has no faces."""

    vertices: np.ndarray  # [V, 3] float64
    normals: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    colors: np.ndarray | Texture | None  # [V, 3] uint8 sRGB

    @classmethod
    def placed(cls, mesh: Mesh, normals: np.ndarray, colors: np.ndarray | Texture | None, to_file: np.ndarray) -> Self:
        turn = to_file[:3, :3] / np.linalg.norm(to_file[:3, 0])
        return cls(
            transformed(mesh.vertices, to_file), unit(normals @ turn.T.astype(normals.dtype)), mesh.faces, colors
        )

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


def _jpeg(texture: Texture) -> bytes:
    most = JPEG_BYTES * max(len(texture.picture) / 4096, 1) ** 2
    for quality in (97, 93, 88, 80, 65, 40, 20):
        Image.fromarray(texture.picture).save(packed := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
        if packed.tell() <= most:
            break
    return packed.getvalue()


def _linear(colors: np.ndarray | None) -> np.ndarray:
    levels = np.arange(256, dtype=np.float32) / 255
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4).clip(max=1)[colors]


def _write_glb(file: BinaryIO, model: Model) -> None:
    import trimesh

    faces, source, visual, attributes = model.faces, np.arange(len(model.vertices)), None, {}
    if isinstance(model.colors, Texture):
        faces, source = model.colors.faces, np.zeros(len(model.colors.uv), np.int64)
        source[faces] = model.faces
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.new("RGB", (1, 1)), metallicFactor=0)
        visual = trimesh.visual.TextureVisuals(model.colors.uv * [1, -1] + [0, 1], material)
    else:
        # glTF's vertex colours are linear. trimesh's own have 8 bits, too few for the darks, so ours go as floats.
        attributes["COLOR_0"] = _linear(model.colors)

    def with_picture(buffers: dict[Any, bytes], document: dict[str, Any]) -> None:
        if isinstance(model.colors, Texture):  # trimesh takes no quality for a JPEG
            (image,), packed = document["images"], _jpeg(model.colors)
            image["mimeType"], buffers[list(buffers)[image["bufferView"]]] = (
                "image/jpeg",
                packed + bytes(-len(packed) % 4),
            )

    def finish(document: dict[str, Any]) -> None:
        (primitive,) = document["meshes"][0]["primitives"]
        primitive["attributes"] = {name.lstrip("_"): index for name, index in primitive["attributes"].items()}
        if not visual:  # glTF's default material is a metal
            primitive["material"], document["materials"] = 0, [{"pbrMetallicRoughness": {"metallicFactor": 0}}]
        document["asset"]["generator"] = SIGNATURE
        document["nodes"] = [{"mesh": 0, "name": "mesh", "translation": model.offset.tolist()}]

    parts: dict[str, Any] = {"vertex_normals": model.normals[source], "vertex_attributes": attributes, "visual": visual}
    mesh = trimesh.Trimesh(model.vertices[source] - model.offset, faces, process=False, **parts)
    hooks: dict[str, Any] = {"buffer_postprocessor": with_picture, "tree_postprocessor": finish}
    file.write(trimesh.exchange.gltf.export_glb(mesh, include_normals=True, **hooks))


def _write_usdz(file: BinaryIO, model: Model) -> None:
    """One mesh with a UsdPreviewSurface, which is what Apple's AR Quick Look draws."""
    from pxr import Sdf, Usd, UsdGeom, UsdShade, Vt

    stage, kinds = Usd.Stage.CreateInMemory(), Sdf.ValueTypeNames
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.y)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    root, mesh = UsdGeom.Xform.Define(stage, "/Scan"), UsdGeom.Mesh.Define(stage, "/Scan/Mesh")
    stage.SetDefaultPrim(root.GetPrim())
    Usd.ModelAPI(root).SetKind("component")
    mesh.AddTranslateOp().Set(tuple(model.offset))
    mesh.CreatePointsAttr(Vt.Vec3fArray.FromNumpy(model.vertices - model.offset))
    mesh.CreateExtentAttr(Vt.Vec3fArray.FromNumpy(model.bounds - model.offset))
    mesh.CreateNormalsAttr(Vt.Vec3fArray.FromNumpy(model.normals))
    mesh.CreateFaceVertexCountsAttr(Vt.IntArray.FromNumpy(np.full(len(model.faces), 3)))
    mesh.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(model.faces))
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)

    def shader(name: str, output: tuple[str, Any], **inputs: tuple[Any, Any]) -> Any:
        node = UsdShade.Shader.Define(stage, f"/Scan/Material/{name}")
        node.CreateIdAttr(name)
        for key, (kind, value) in inputs.items():
            given = node.CreateInput(key, kind)
            (given.ConnectToSource if isinstance(value, UsdShade.Output) else given.Set)(value)
        return node.CreateOutput(*output)

    material, contents = UsdShade.Material.Define(stage, "/Scan/Material"), {}
    if isinstance(model.colors, Texture):
        uv = UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("st", kinds.TexCoord2fArray, UsdGeom.Tokens.faceVarying)
        uv.Set(Vt.Vec2fArray.FromNumpy(model.colors.uv * [1, -1] + [0, 1]))
        uv.SetIndices(Vt.IntArray.FromNumpy(model.colors.faces))
        place = shader("UsdPrimvarReader_float2", ("result", kinds.Float2), varname=(kinds.String, "st"))
        color = shader(
            "UsdUVTexture",
            ("rgb", kinds.Float3),
            file=(kinds.Asset, "texture.jpg"),
            st=(kinds.Float2, place),
            sourceColorSpace=(kinds.Token, "sRGB"),
        )
        contents["texture.jpg"] = _jpeg(model.colors)
    else:
        mesh.CreateDisplayColorPrimvar(UsdGeom.Tokens.vertex).Set(Vt.Vec3fArray.FromNumpy(_linear(model.colors)))
        color = shader("UsdPrimvarReader_float3", ("result", kinds.Float3), varname=(kinds.String, "displayColor"))
    surface = shader(
        "UsdPreviewSurface", ("surface", kinds.Token), diffuseColor=(kinds.Color3f, color), roughness=(kinds.Float, 1.0)
    )
    material.CreateSurfaceOutput().ConnectToSource(surface)
    UsdShade.MaterialBindingAPI.Apply(mesh.GetPrim()).Bind(material)

    with TemporaryDirectory() as folder:
        stage.GetRootLayer().Export(str(layer := Path(folder, "scan.usdc")))
        contents = {layer.name: layer.read_bytes()} | contents
    with ZipFile(file, "w") as package:
        package.comment = SIGNATURE.encode()
        for name, content in contents.items():
            # The format stores each file uncompressed, from a multiple of 64 bytes, so the extra field is padded.
            entry, padding = ZipInfo(name), -(file.tell() + 34 + len(name)) % 64
            entry.extra = struct.pack("<HH", 0x1986, padding) + bytes(padding)
            package.writestr(entry, content)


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
                {".ply": _write_ply, ".stl": _write_stl, ".glb": _write_glb, ".usdz": _write_usdz}[suffix](file, model)
        if sidecars and isinstance(model.colors, Texture):
            sidecars[0].write_text(f"newmtl surface\nKd 1 1 1\nKs 0 0 0\nmap_Kd {paths[2].name}\n", encoding="utf-8")
            iio.imwrite(sidecars[1], model.colors.picture)
