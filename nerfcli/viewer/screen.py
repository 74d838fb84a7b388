"""One page's picture. The server's is small while the view changes, and then sharpens. The browser draws splats."""

import json
import math
import time
from collections.abc import Iterator
from importlib import resources

import numpy as np
import torch
import viser
from torch import Tensor
from viser._messages import RunJavascriptMessage

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Crop, Size
from nerfcli.page.export import renderer_script
from nerfcli.page.packing import packed_scene
from nerfcli.pipeline import Pipeline
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.pictures import Look
from nerfcli.viewer.link import Link
from nerfcli.viewer.stage import Corners, Stage
from nerfcli.viewer.viewpoint import Sight, shrunk

SLICE_SECONDS = 0.07  # a moving picture takes this long, and so does each band of a sharp one
REST_SECONDS = 0.15  # a view that has not changed for this long is at rest
MIN_PIXELS = 64 * 48
SHARPENING = 3  # each picture is this many times wider than the last
DEPTH_SIDE = 320  # depth only hides the overlays, and compresses slowly
NOTHING_HIT = 160.0  # viser's depths end just past this


class Screen:
    def __init__(self, client: viser.ClientHandle, stage: Stage) -> None:
        self._client, self._stage, self._pipeline = client, stage, stage.pipeline
        self._sight: Sight | None = None
        self._asked_look, self._hides_lines = Look(), True
        self._work: Iterator[bool] = iter(())
        self._pixels_per_second = MIN_PIXELS / SLICE_SECONDS
        self.look = Look()  # of the picture that the page shows

    def advance(self, sight: Sight, look: Look, hides_lines: bool) -> bool:
        """Do a short piece of work, and say whether there was any. `hides_lines`: those behind a surface."""
        if sight != self._sight or look is not self._asked_look or hides_lines != self._hides_lines:
            self._sight, self._asked_look, self._hides_lines = sight, look, hides_lines
            self._work = self._pictures(sight, look)
        return next(self._work, False)

    def clear(self) -> None:
        """Take the picture away, until `advance` is called again."""
        if self._sight is not None:
            self._sight = None
            self._client.scene.set_background_image(None)

    def _pictures(self, sight: Sight, look: Look) -> Iterator[bool]:
        at_rest, camera = time.monotonic() + REST_SECONDS, self._stage.in_field(sight)
        look = look.scaled_to(self._pipeline, camera)
        size = shrunk(sight.size, math.sqrt(self._slice() / math.prod(sight.size)))
        self._send(sight, look, *self._paint(camera, look, size))
        yield True
        while time.monotonic() < at_rest:
            yield False
        while size != sight.size or self._stage.weights_change:
            factor = SHARPENING * max(size) / max(sight.size)
            if self._stage.weights_change:  # a picture that took longer would be out of date when it came
                factor = min(factor, SHARPENING * math.sqrt(self._slice() / math.prod(sight.size)))
                look = look.scaled_to(self._pipeline, camera)
            size = shrunk(sight.size, 1 if factor > 0.7 else factor)
            yield from self._in_bands(sight, camera, look, size)

    def _in_bands(self, sight: Sight, camera: Cameras, look: Look, size: Size) -> Iterator[bool]:
        (width, height), bands = size, []
        # The whole picture's pace, since an empty band says nothing of the next.
        rows = max(1, self._slice() // width)
        for top in range(0, height, rows):
            bands.append(look.paint(self._pipeline, camera, size, Crop(0, top, width, min(rows, height - top))))
            if top + rows >= height:
                self._send(sight, look, *map(torch.cat, zip(*bands, strict=True)))
            yield True

    def _slice(self) -> int:
        return max(MIN_PIXELS, int(self._pixels_per_second * SLICE_SECONDS))

    def _paint(self, camera: Cameras, look: Look, size: Size) -> tuple[Tensor, ...]:
        start = time.perf_counter()
        picture = look.paint(self._pipeline, camera, size)
        measured = math.prod(size) / max(time.perf_counter() - start, 1e-4)
        self._pixels_per_second = math.sqrt(self._pixels_per_second * measured)
        return picture

    def _send(self, sight: Sight, look: Look, pixels: Tensor, depth: Tensor) -> None:
        self.look = look
        every = -(-max(depth.shape) // DEPTH_SIDE)
        distance = depth[every // 2 :: every, every // 2 :: every].numpy() / self._pipeline.frame.scale
        half_height = math.tan(math.radians(sight.viewpoint.fov) / 2)
        y = np.linspace(-half_height, half_height, distance.shape[0])[:, None]
        x = np.linspace(-half_height, half_height, distance.shape[1]) * sight.size[0] / sight.size[1]
        along_the_axis = np.where(distance > 0, distance / np.sqrt(1 + x * x + y * y), NOTHING_HIT)
        self._client.scene.set_background_image(
            pixels.numpy(),
            "jpeg",
            jpeg_quality=92,
            depth=along_the_axis if distance.size and self._hides_lines else None,
        )
        self._client.flush()


def layer_script(pipeline: Pipeline) -> str | None:
    """What every page is sent once, if the pictures are of splats."""
    if not isinstance(pipeline, SplatPipeline):
        return None
    scene = packed_scene(pipeline)[0]
    layer = resources.files(__package__).joinpath("splats.js").read_text(encoding="utf-8")
    return f"const scene = {json.dumps(scene)};\n{renderer_script()}\n{layer}"


class SplatLayer:
    """The renderer of `export page`. Depth, normals and a photograph's lens are left to the server."""

    def __init__(self, link: Link, script: str | None) -> None:
        self._link, self._works = link, script is not None
        if script:
            link.send(RunJavascriptMessage(script))
        link.on_report("no splats", self._give_up)

    def takes(self, sight: Sight, show: str, crop: Corners | None) -> bool:
        """Say whether the browser draws this picture, and have it do so."""
        if not self._works:
            return False
        wanted = show == "color" and sight.photograph is None
        self._link.call("showSplats", wanted, crop)
        return wanted

    def _give_up(self, _: object) -> None:
        self._works = False
