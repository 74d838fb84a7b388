"""Binary glTF with the extension KHR_gaussian_splatting: a primitive of points, with an attribute for each property."""

import json
import struct
from typing import Any, BinaryIO

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfcli import limits
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.formats import ply
from nerfcli.splats.gaussians import CONSTANT_HARMONIC, MAX_DEGREE, Splats

EXTENSION = "KHR_gaussian_splatting"
RULES = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
HEADER, CHUNK = struct.Struct("<4sII"), struct.Struct("<I4s")  # magic, version and length; length and type
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5126: "<f4"}
FLOAT, POINTS, VERTEX_BUFFER = 5126, 0, 34962
TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}
HARMONICS = [f"{EXTENSION}:SH_DEGREE_{d}_COEF_{n}" for d in range(MAX_DEGREE + 1) for n in range(2 * d + 1)]
ROTATION, SCALE, OPACITY = (f"{EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
# glTF has y up, where a PLY has it down. PlayCanvas's programs convert one to the other by this half turn.
OTHER_AXES = Similarity(np.diag([-1.0, -1.0, 1.0]))

holding = ply.holding


def write(file: BinaryIO, splats: Splats, notes: list[str], upright: bool) -> None:
    opacities = splats.opacity_logits.sigmoid()[:, None]
    srgb = (0.5 + CONSTANT_HARMONIC * splats.harmonics[:, 0]).clamp(0, 1)
    linear = torch.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    attributes = {
        "POSITION": splats.means.float(),
        "COLOR_0": torch.cat([linear, opacities], 1),  # for readers that know only points
        ROTATION: torch.nn.functional.normalize(splats.rotations).roll(-1, 1),  # w is last
        SCALE: splats.log_scales.exp(),
        OPACITY: opacities,
    } | dict(zip(HARMONICS, splats.harmonics.unbind(1), strict=False))
    views: list[dict[str, int]] = []
    accessors: list[dict[str, Any]] = []
    size = 0
    for number, values in enumerate(attributes.values()):
        views.append({"buffer": 0, "byteOffset": size, "byteLength": 4 * values.numel(), "target": VERTEX_BUFFER})
        shape = {"count": len(values), "type": TYPES[values.shape[1]]}
        accessors.append({"bufferView": number, "componentType": FLOAT, **shape})
        size += 4 * values.numel()
    if len(splats):
        accessors[0] |= {"min": attributes["POSITION"].amin(0).tolist(), "max": attributes["POSITION"].amax(0).tolist()}
    numbers = {name: number for number, name in enumerate(attributes)}
    tree = {
        "asset": {"version": "2.0", "generator": "nerfcli", "extras": {"comments": [*filter(None, notes)]}},
        "extensionsUsed": [EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"mode": POINTS, "attributes": numbers, "extensions": {EXTENSION: RULES}}]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": size}],
    }
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    file.write(HEADER.pack(b"glTF", 2, HEADER.size + 2 * CHUNK.size + len(text) + size))
    file.write(CHUNK.pack(len(text), b"JSON") + text + CHUNK.pack(size, b"BIN\0"))
    for values in attributes.values():
        file.write(values.numpy().astype("<f4").tobytes())


def read(file: BinaryIO) -> tuple[Splats, list[str]]:
    """The splats, where the file's nodes put them, and the comments among its asset's extras."""
    start = file.read(HEADER.size + CHUNK.size)
    if not start.startswith(b"glTF"):
        raise ValueError("it does not start with `glTF`")
    data = np.memmap(file, np.uint8, "r")
    if len(data) < HEADER.size + CHUNK.size or HEADER.unpack_from(start)[1:] != (2, len(data)):
        raise ValueError("it is cut short or damaged")
    text_start, (length, _) = len(start), CHUNK.unpack_from(start, HEADER.size)
    if length > limits.PACKED_BYTES:
        raise ValueError(f"its JSON is past the limit of {limits.PACKED_BYTES >> 20} MiB")
    tree, buffer = (
        json.loads(data[text_start : text_start + length].tobytes()),
        data[text_start + length + CHUNK.size :],
    )
    mesh, attributes = _primitive(tree)
    count = tree["accessors"][attributes["POSITION"]]["count"]
    if not 0 <= count <= limits.SPLATS:
        raise ValueError(f"it declares {count:,} splats, and the limit is {limits.SPLATS:,}")
    degree = sum(HARMONICS[whole**2] in attributes for whole in range(1, MAX_DEGREE + 1))
    placement = _placement(tree.get("nodes", []), mesh)

    def values(name: str, width: int, rows: slice) -> torch.Tensor:
        if name not in attributes:
            raise ValueError(f"its points have no {name}")
        accessor = tree["accessors"][attributes[name]]
        if "bufferView" not in accessor or "sparse" in accessor:
            raise ValueError("its points are compressed or sparse, and must first be saved without that")
        view, kind = tree["bufferViews"][accessor["bufferView"]], np.dtype(COMPONENTS[accessor["componentType"]])
        if (accessor["count"], accessor["type"], view["buffer"]) != (count, TYPES[width], 0):
            raise ValueError(f"its {name} does not match its positions")
        stride = max(view.get("byteStride", 0), width * kind.itemsize)
        own = buffer[view.get("byteOffset", 0) :][: view["byteLength"]][accessor.get("byteOffset", 0) :]
        if count and len(own) < (count - 1) * stride + width * kind.itemsize:
            raise ValueError(f"it is too short for the {count:,} splats that it declares")
        stored = np.ndarray((count, width), kind, own, strides=(stride, kind.itemsize))[rows].astype(np.float32)
        return torch.from_numpy(stored / np.iinfo(kind).max if accessor.get("normalized") else stored)

    def part(rows: slice) -> Splats:
        return Splats(
            values("POSITION", 3, rows),
            values(SCALE, 3, rows).log().clamp(min=-ply.MAX_LOG),
            values(ROTATION, 4, rows).roll(1, 1),
            values(OPACITY, 1, rows)[:, 0].clamp(0, 1).logit().clamp(-ply.MAX_LOG, ply.MAX_LOG),
            torch.stack([values(name, 3, rows) for name in HARMONICS[: (degree + 1) ** 2]], 1),
        ).moved(placement)

    extras = tree["asset"].get("extras")
    comments = extras.get("comments", ()) if isinstance(extras, dict) else ()
    return Splats.in_parts(count, part), [str(comment) for comment in comments]


def _primitive(tree: dict[str, Any]) -> tuple[int, dict[str, int]]:
    """The number of the mesh that holds the splats, and their attributes."""
    found = [
        (number, primitive)
        for number, mesh in enumerate(tree.get("meshes", ()))
        for primitive in mesh["primitives"]
        if EXTENSION in primitive.get("extensions", ())
    ]
    if len(found) != 1:
        raise ValueError(f"it has {len(found) or 'no'} primitives with {EXTENSION}, and must have one")
    ((mesh, primitive),) = found
    if needed := set(tree.get("extensionsRequired", ())) - {EXTENSION, "KHR_mesh_quantization"}:
        raise ValueError(f"it needs the extension {min(needed)!a}, and must first be saved without that")
    for rule, wanted in RULES.items():
        if (given := primitive["extensions"][EXTENSION].get(rule, wanted)) != wanted:
            raise ValueError(f"its {rule} is {given!a}, and only {wanted} is read")
    return mesh, primitive["attributes"]


def _placement(nodes: list[dict[str, Any]], mesh: int) -> Similarity:
    """From the mesh's coordinates to the scene's, through the nodes above it."""
    parents = {child: number for number, node in enumerate(nodes) for child in node.get("children", ())}
    users, matrix = [number for number, node in enumerate(nodes) if node.get("mesh") == mesh], np.eye(4)
    if len(users) > 1:
        raise ValueError("it shows its splats in several places")
    number = users[0] if users else None
    while number is not None:
        node, own = nodes[number], np.eye(4)
        own[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
        own[:3, 3] = node.get("translation", 0)
        matrix = np.reshape(node.get("matrix", own.T), (4, 4)).T @ matrix
        number = parents.pop(number, None)
    if not (placement := Similarity.of(matrix)):
        raise ValueError("its nodes stretch or mirror the splats")
    return placement
