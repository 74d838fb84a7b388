"""From a run and its splats to a page."""

import base64
import html
import io
import json
import math
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from PIL import Image

from nerfcli.evaluation.colors import to_bytes
from nerfcli.files import replacing
from nerfcli.geometry.similarity import GL_AXES
from nerfcli.page.bounds import is_walkable, orbit_bounds, packed_bounds, walk_bounds
from nerfcli.page.packing import packed_scene
from nerfcli.page.views import (
    TOUR_RATE,
    View,
    opening_pose,
    view_of_object,
    view_of_scene,
    views_of_path,
    views_of_room,
)
from nerfcli.pipeline import Pipeline
from nerfcli.splats.gaussians import Splats
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.paths.choosing import LONGEST_WALK, frame_poses, near_distance, training_poses, usual_picture
from nerfcli.videos.paths.files import square
from nerfcli.videos.paths.generated import usual_pose, walk
from nerfcli.videos.paths.path import CameraPath, pinholes

STILL_SIDE = 800  # the longer one
SCRIPTS = "space.js", "camera.js", "controls.js", "page.js"


@dataclass(frozen=True)
class Staging:
    """What the author chooses."""

    title: str
    front: int | None = None  # the frame from whose side the page opens
    path: CameraPath | None = None  # in the field's space


@dataclass(frozen=True)
class Visit:
    """How one moves about the scene, as web/camera.js takes it."""

    home: View
    bounds: dict[str, Any]
    viewpoints: list[View]
    tour: list[View]
    seconds: float  # of the tour


def plan_visit(drawn: SplatPipeline, upright: Splats, staging: Staging) -> Visit:
    """One walks in a room, or where the cameras went further than they looked. Anything else is orbited."""
    to_upright, kind = drawn.frame.upright_to_field.inverse(), drawn.config.scene.kind
    (width, height), fov = usual_picture(drawn)
    half_view = math.tan(math.radians(fov) / 2)
    poses, near = to_upright.pose(training_poses(drawn)), near_distance(drawn)
    first = opening_pose(poses, kind)
    if staging.front is not None:
        first = usual_pose(to_upright.pose(frame_poses(drawn)[[staging.front]]))
    alone = view_of_object(upright, first, half_view, drawn.frame.contracted)
    walks = not alone and (kind == "room" or (kind == "forward" and np.ptp(poses[:, :, 3], axis=0).max() > 2 * near))
    # A wide window would cut the top and the foot off what fills an upright photograph.
    taller = math.sqrt(max(height / width, 1)) if kind == "unbounded" else 1
    home = alone or (View.of(first, 0, half_view) if walks else view_of_scene(poses, first, taller * half_view))

    viewpoints, tour, seconds = views_of_path(staging.path, to_upright, home) if staging.path else ([], [], 0.0)
    if not walks:
        bounds = orbit_bounds(drawn, poses, home, is_whole_scene=not alone)
    else:
        route = walk(poses, near, TOUR_RATE)
        wanted = np.reshape([view.pivot for view in [home] * (staging.front is not None) + viewpoints + tour], (-1, 3))
        bounds = walk_bounds(drawn, poses, route[:, :, 3], wanted, half_view, near)
        if not staging.path:
            viewpoints, tour = _guide(drawn, poses, route, half_view, bounds)
            seconds = len(tour) / TOUR_RATE
    return Visit(viewpoints[0] if viewpoints and staging.front is None else home, bounds, viewpoints, tour, seconds)


def _guide(
    drawn: SplatPipeline, poses: np.ndarray, route: np.ndarray, half_view: float, bounds: dict[str, Any]
) -> tuple[list[View], list[View]]:
    """A room's own viewpoints, and its tour: the longest part of `route` that keeps to the bounds."""
    is_open = is_walkable(bounds, route[:, :, 3], slack=0.5)
    parts = [list(part) for is_kept, part in groupby(range(len(route)), is_open.__getitem__) if is_kept]
    longest = route[max(parts, key=len, default=[])[: TOUR_RATE * LONGEST_WALK]]
    viewpoints = views_of_room(drawn, poses, partial(is_walkable, bounds), half_view, bounds["near"])
    return viewpoints, [View.of(pose, 0, half_view) for pose in longest if len(longest) > TOUR_RATE]


def _source(name: str) -> str:
    return (files(__package__) / "web" / name).read_text(encoding="utf-8")


def renderer_script() -> str:
    """JavaScript that defines the class SplatRenderer."""
    sources = {name: _source(name) for name in ("worker.js", "splat.vert", "splat.frag")}
    return f"const SOURCES = {json.dumps(sources)};\n{_source('renderer.js')}"


def page_html(title: str, scene: dict[str, Any], visit: Visit, still: Image.Image) -> bytes:
    """`scene` comes from `packed_scene`. It and `visit` are in a space where z is up."""
    scene, jpeg = dict(scene), io.BytesIO()
    still.save(jpeg, "JPEG", quality=80, optimize=True)
    settings = {"scene": scene} | vars(visit) | {"bounds": packed_bounds(visit.bounds), "tour": np.round(visit.tour, 5)}
    page = Template(_source("page.html")).substitute(
        title=html.escape(title),
        style=_source("page.css"),
        background="#" + 3 * f"{round(255 * scene['background']):02x}",
        still=base64.b64encode(jpeg.getvalue()).decode(),
        splats=scene.pop("data"),
        settings=json.dumps(settings, separators=(",", ":"), default=np.ndarray.tolist),
        script="\n".join([renderer_script(), *map(_source, SCRIPTS)]),
    )
    return page.encode(errors="replace")  # a folder's name may hold bytes that are no text


@dataclass(frozen=True)
class Page:
    """What was written, in the capture's coordinates."""

    splats: Splats  # rounded as the page holds them
    facts: dict[str, Any]  # for --json


def export_page(pipeline: Pipeline, splats: Splats, out: Path, staging: Staging) -> Page:
    """`splats` are in the capture's coordinates."""
    to_field, usual_size = pipeline.frame.upright_to_field, usual_picture(pipeline)[0]
    to_capture = to_field.then(pipeline.frame.to_capture)
    drawn = SplatPipeline(pipeline, splats)
    scene, rounded = packed_scene(drawn)
    visit = plan_visit(drawn, rounded, staging)

    width, height = (max(1, STILL_SIDE * side // max(usual_size)) for side in usual_size)
    vertical_fov = math.degrees(2 * math.atan(visit.home.half_view * height / min(width, height)))
    camera = pinholes(to_field.pose(visit.home.pose)[None], vertical_fov, (width, height))
    still = Image.fromarray(to_bytes(drawn.render(camera).color).numpy())
    with replacing(out) as file:
        file.write_bytes(page_html(staging.title, scene, visit, still))

    def described(view: View) -> dict[str, Any]:
        matrix = square(to_capture.pose(view.pose) * GL_AXES)
        return {"transform_matrix": matrix, "fov": math.degrees(2 * math.atan(view.half_view))}

    facts = {"camera": described(visit.home), "viewpoints": list(map(described, visit.viewpoints))}
    return Page(rounded.moved(to_capture), facts | {"motion": "orbit" if visit.home.distance else "walk"})
