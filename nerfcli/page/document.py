"""The HTML file, put together from the sources in web/."""

import base64
import html
import io
import json
from importlib.resources import files
from string import Template
from typing import Any

from PIL import Image

from nerfcli.page.start import Start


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
