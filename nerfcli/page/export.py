"""From a run and its splats to a page."""

import base64
import html
import io
import json
import math
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from PIL import Image

from nerfcli.evaluation.colors import to_bytes
from nerfcli.files import replacing
from nerfcli.geometry.similarity import GL_AXES
from nerfcli.page.packing import packed_scene
from nerfcli.pipeline import Pipeline
from nerfcli.splats.gaussians import Splats
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.paths.choosing import training_poses, usual_picture
from nerfcli.videos.paths.generated import focus, unit, usual_pose
from nerfcli.videos.paths.path import pinholes

STRAYS = 0.005  # the share of splats that may lie outside the picture of an object
STILL_SIDE = 800  # the longer one


@dataclass(frozen=True)
class Start:
    """A level camera that looks at `pivot`, from the direction that the two angles give in radians."""

    pivot: list[float]
    distance: float
    azimuth: float
    elevation: float
    half_view: float  # the tangent of half the field of view, along the picture's shorter side

    @property
    def pose(self) -> np.ndarray:
        x, y = math.cos(self.azimuth), math.sin(self.azimuth)
        level, rise = math.cos(self.elevation), math.sin(self.elevation)
        right, forward = np.array([-y, x, 0]), -np.array([level * x, level * y, rise])
        return np.column_stack([right, np.cross(forward, right), forward, self.pivot - self.distance * forward])


def starting_view(splats: Splats, poses: np.ndarray, half_view: float, has_surroundings: bool) -> Start:
    """In the upright space, from a typical one of `poses`. An object or a part is centred and fills the picture."""
    right, _, forward, position = usual_pose(poses).T
    distance = max((focus(poses) - position) @ forward, 0.25)
    pivot = position + distance * forward

    solid = splats.means[splats.opacity_logits > splats.opacity_logits.median() - 1].numpy()
    centre = np.quantile(solid, [STRAYS, 1 - STRAYS], axis=0).mean(0)
    radius = np.quantile(np.linalg.norm(solid - centre, axis=1), 1 - STRAYS) + splats.log_scales.median().exp().item()
    is_whole_scene = has_surroundings and radius > np.linalg.norm(centre - position) * min(2 * half_view, 1)
    if not is_whole_scene:
        pivot, forward = centre, unit(centre - position)
        distance = radius / math.sin(math.atan(half_view))

    steep = abs(forward[2]) > 0.95  # then the heading is that of the photograph's top edge
    azimuth = math.atan2(-right[0], right[1]) if steep else math.atan2(-forward[1], -forward[0])
    return Start(pivot.tolist(), float(distance), azimuth, -math.asin(np.clip(forward[2], -1, 1)), half_view)


def _source(name: str) -> str:
    return (files(__package__) / "web" / name).read_text(encoding="utf-8")


def renderer_script() -> str:
    """JavaScript that defines the class SplatRenderer."""
    sources = {name: _source(name) for name in ("worker.js", "splat.vert", "splat.frag")}
    return f"const SOURCES = {json.dumps(sources)};\n{_source('renderer.js')}"


def page_html(title: str, scene: dict[str, Any], start: Start, still: Image.Image) -> bytes:
    """`scene` comes from `packed_scene`. It and `start` are in a space where z is up."""
    scene, jpeg = dict(scene), io.BytesIO()
    still.save(jpeg, "JPEG", quality=80, optimize=True)
    view = {"pivot": start.pivot, "distance": start.distance, "azimuth": start.azimuth, "elevation": start.elevation}
    page = Template(_source("page.html")).substitute(
        title=html.escape(title),
        style=_source("page.css"),
        background="#" + 3 * f"{round(255 * scene['background']):02x}",
        still=base64.b64encode(jpeg.getvalue()).decode(),
        splats=scene.pop("data"),
        settings=json.dumps({"scene": scene, "start": view | {"halfView": start.half_view}}),
        script="\n".join([renderer_script(), *map(_source, ("orbit.js", "controls.js", "page.js"))]),
    )
    return page.encode(errors="replace")  # a folder's name may hold bytes that are no text


@dataclass(frozen=True)
class Page:
    """What was written, in the capture's coordinates."""

    splats: Splats  # rounded as the page holds them
    camera: dict[str, Any]  # that it opens on


def export_page(pipeline: Pipeline, splats: Splats, out: Path, title: str) -> Page:
    """`splats` are in the capture's coordinates."""
    to_field, (usual_size, fov) = pipeline.frame.upright_to_field, usual_picture(pipeline)
    to_capture = to_field.then(pipeline.frame.to_capture)
    upright, drawn = splats.moved(to_capture.inverse()), SplatPipeline(pipeline, splats)
    poses = to_field.inverse().pose(training_poses(pipeline))
    start = starting_view(upright, poses, math.tan(math.radians(fov) / 2), pipeline.frame.contracted)

    width, height = (max(1, STILL_SIDE * side // max(usual_size)) for side in usual_size)
    vertical_fov = math.degrees(2 * math.atan(start.half_view * height / min(width, height)))
    camera = pinholes(to_field.pose(start.pose)[None], vertical_fov, (width, height))
    still = Image.fromarray(to_bytes(drawn.render(camera).color).numpy())
    scene, rounded = packed_scene(upright, drawn.background)
    with replacing(out) as partial:
        partial.write_bytes(page_html(title, scene, start, still))
    matrix = np.vstack([to_capture.pose(start.pose) * GL_AXES, [0, 0, 0, 1]])
    return Page(rounded.moved(to_capture), {"transform_matrix": matrix.tolist(), "fov": fov})
