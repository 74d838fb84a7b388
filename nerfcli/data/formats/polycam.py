"""Polycam's raw export: a JSON file for each frame, with ARKit's pose. See PolyCam/polyform's README."""

from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.capture import MILLIMETRE
from nerfcli.data.formats.conventions import FROM_OPENGL, HALF_PIXEL, Y_UP
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.json_text import Keys, read_json
from nerfcli.data.formats.listing import Listing
from nerfcli.data.formats.optics import Optics
from nerfcli.data.formats.pairing import Shot, in_place, path_at

LIDAR_RANGE = 5.0  # metres; past it the phone guesses


def read_polycam(path: Path, config: DataConfig) -> Listing:
    """path: any file in cameras/ or corrected_cameras/. Each of the two has its own pictures."""
    cameras = path.resolve().parent
    keyframes = "keyframes/" * (cameras.parent.name == "keyframes")
    finder, corrected = Finder(cameras.parents[bool(keyframes)]), cameras.name.startswith("corrected")
    files, shots = finder.matching(cameras, "*.json"), []
    for file in files:
        camera = Keys(read_json(file), str(file))
        pose = np.array([[camera.any_number(f"t_{row}{column}") for column in range(4)] for row in range(3)])
        optics = Optics(
            width=camera.number("width"),
            height=camera.number("height"),
            fx=camera.number("fx", 0),
            fy=camera.number("fy", 0),
            cx=camera.number("cx") + HALF_PIXEL,
            cy=camera.number("cy") + HALF_PIXEL,
        )
        sides = {kind: path_at(finder, f"{keyframes}{kind}/{file.stem}.png") for kind in ("depth", "confidence")}
        picture = f"{keyframes}{'corrected_' * corrected}images/{file.stem}.jpg"
        shots.append(Shot(picture, pose * FROM_OPENGL, optics, sides=sides))
    return Listing(
        source=path,
        format="Polycam",
        folder=finder.root,
        entries=in_place(finder, shots, config),
        other_files=files,
        depth_scale=MILLIMETRE,
        max_depth=LIDAR_RANGE,
        up=Y_UP,
    )
