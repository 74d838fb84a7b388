"""From a run and its splats to a page."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nerfcli.evaluation.colors import to_bytes
from nerfcli.files import replacing
from nerfcli.page.document import page_html
from nerfcli.page.packing import packed_scene
from nerfcli.page.start import starting_view
from nerfcli.pipeline import Pipeline
from nerfcli.splats.gaussians import Splats
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.paths.choosing import training_poses, usual_picture
from nerfcli.videos.paths.path import GL_AXES, pinholes

STILL_SIDE = 800  # the longer one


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
