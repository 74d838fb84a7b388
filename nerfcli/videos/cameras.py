"""A run's cameras as a transforms.json, in the keys that nerfstudio and instant-ngp agree on."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from nerfcli.errors import log
from nerfcli.files import replacing, require_writable
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import Lens
from nerfcli.geometry.similarity import GL_AXES, Similarity
from nerfcli.pipeline import Catalog, Pipeline
from nerfcli.signature import SIGNATURE
from nerfcli.videos.paths.files import square

_NERFSTUDIO_KEYS = ("applied_transform", "applied_scale", "orientation_override")


def export_cameras(pipeline: Pipeline, out: Path) -> None:
    catalog = pipeline.catalog
    require_writable(out)
    paths, optics = _image_paths(catalog, out.parent), _optics(pipeline.cameras)
    # A key at the top wins in nerfstudio and loses in instant-ngp, so none stands in both places.
    if all(camera == optics[0] for camera in optics):
        top = optics[0]
    elif all(camera["camera_model"] == optics[0]["camera_model"] for camera in optics):
        top = {key: value for key, value in optics[0].items() if key == "camera_model"}
    else:
        top = {}
        log.warning("The cameras have different kinds of lens, and nerfstudio reads only one kind from a file.")
    if any(camera["camera_model"] == "FULL_OPENCV" for camera in optics):
        log.warning("The lens has OpenCV's rational distortion, which nerfstudio refuses and instant-ngp ignores.")
    to_capture = pipeline.frame.to_capture
    poses = to_capture.pose(pipeline.cameras.poses.cpu().double().numpy()) * GL_AXES
    frames = [
        {"file_path": path, "transform_matrix": square(pose)} | {key: camera[key] for key in camera if key not in top}
        for path, pose, camera in zip(paths, poses, optics, strict=True)
    ]
    content = {"comment": SIGNATURE} | top | _cube(to_capture, pipeline.frame.contracted) | {"up": pipeline.frame.up}
    content |= {key: catalog.extras[key] for key in _NERFSTUDIO_KEYS if key in catalog.extras}
    content |= {"frames": frames} | _splits(paths, catalog.splits)
    with replacing(out) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _image_paths(catalog: Catalog, folder: Path) -> list[str]:
    """From `folder` to each image. If the capture is gone, the frames' names, which hold in the capture's folder."""
    source = Path(catalog.source)
    root = next((parent for parent in source.parents[:5] if (parent / catalog.names[0]).is_file()), None)
    if root is None:
        log.info(f"The images of {source} are not here, so the file finds them only from the capture's folder.")
        return catalog.names
    root, folder = root.resolve(), folder.resolve()
    way = Path(os.path.relpath(root, folder)) if root.drive == folder.drive else root
    return [(way / name).as_posix() for name in catalog.names]


def _optics(cameras: Cameras) -> list[dict[str, Any]]:
    rows = zip(
        *(values.tolist() for values in (cameras.intrinsics, cameras.sizes, cameras.distortion, cameras.lens)),
        strict=True,
    )
    return [
        {"w": w, "h": h, "fl_x": fx * w, "fl_y": fy * h, "cx": cx * w, "cy": cy * h} | _lens(lens, Distortion(*terms))
        for (fx, fy, cx, cy), (w, h), terms, lens in rows
    ]


def _lens(lens: int, terms: Distortion) -> dict[str, Any]:
    if lens == Lens.EQUIRECTANGULAR:
        return {"camera_model": "EQUIRECTANGULAR", "latlong": True}
    if lens == Lens.EQUAL_AREA:
        return {"camera_model": "EQUAL_AREA", "equirectangular": True}
    tangential = {"p1": terms.p1, "p2": terms.p2}
    radial = {"k1": terms.k1, "k2": terms.k2, "k3": terms.k3}
    if lens == Lens.FISHEYE:
        # instant-ngp takes a fisheye whose terms are all 0 for a pinhole, and lets p1 and p2 overwrite k3 and k4.
        fisheye = {"camera_model": "OPENCV_FISHEYE", "is_fisheye": True, **radial, "k4": terms.k4 or 1e-20}
        return fisheye | (tangential if terms.p1 or terms.p2 else {})
    if terms.d1 or terms.d2 or terms.d3:
        return {"camera_model": "FULL_OPENCV", **radial, **tangential, "k4": terms.d1, "k5": terms.d2, "k6": terms.d3}
    return {"camera_model": "OPENCV", **radial, **({"k4": terms.k4} if terms.k4 else {}), **tangential}


def _cube(to_capture: Similarity, contracted: bool) -> dict[str, Any]:
    """The keys that put the box of full detail into instant-ngp's unit cube."""
    scale = 0.5 / (to_capture.scale * np.abs(to_capture.rotation).sum(1).max())
    offset = 0.5 - scale * to_capture.shift
    return {"scale": scale, "offset": offset.tolist(), "aabb_scale": 32 if contracted else 1}


def _splits(paths: list[str], splits: list[str]) -> dict[str, list[str]]:
    train, val, test = (
        [path for path, own in zip(paths, splits, strict=True) if own == split] for split in ("train", "val", "test")
    )
    if not val and not test:
        return {}
    # nerfstudio stops if a list that it asks for is absent.
    return {"train_filenames": train, "val_filenames": val or test, "test_filenames": test or val}
