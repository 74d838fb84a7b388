"""Show that Spark, an independent renderer, draws our PLY and SPZ files as we do.

    python scripts/check_spark.py RUN FILE.ply [--width W] [--out DIR]

FILE is from `nerfcli export splat RUN`. It is written again as PLY and SPZ, plain and turned, and each is drawn from
one of the run's cameras by us and by Spark in Chromium. Needs npm, which fetches Spark and three.js.
"""

import argparse
import base64
import io
import math
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

import nerfcli
from nerfcli.evaluation.colors import to_bytes
from nerfcli.evaluation.scoring import psnr
from nerfcli.geometry.similarity import GL_AXES, Similarity
from nerfcli.splats.formats import read_splats, write_splats
from nerfcli.splats.formats.spz import OTHER_AXES
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.paths.choosing import usual_picture
from nerfcli.videos.paths.path import pinholes

PACKAGES = "@sparkjsdev/spark@2.4.0", "three@0.188.0"
MIN_PSNR = 30
# By default Spark sorts by distance and makes up for a splat's blur in its opacity. These are the rules of Kerbl et al.
CLASSIC = {"preBlurAmount": 0.3, "blurAmount": 0, "sortRadial": False, "maxStdDev": math.sqrt(2 * math.log(255))}
PLACEMENTS = {"plain": Similarity(), "turned": Similarity((60, -25, 40), 2.0, (0.3, 0, 0.1))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--width", type=int, help="by default, that of the training pictures")
    parser.add_argument("--out", type=Path, help="save the pictures here, ours on the left")
    given = parser.parse_args()

    pipeline, splats = nerfcli.load(given.run), read_splats(given.file)
    (usual_width, usual_height), fov = usual_picture(pipeline)
    width = given.width or usual_width
    height, pose = width * usual_height // usual_width, pipeline.cameras.poses[0].double().numpy()
    view = {"fov": fov, "width": width, "height": height, "camera": [*(pose * GL_AXES).flat, 0, 0, 0, 1]}

    worst = math.inf
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, *PACKAGES], check=True)
        shutil.copy(Path(__file__).with_suffix(".html"), folder / "index.html")
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        page = browser.new_page()
        page.route(
            "http://spark.invalid/**", lambda route: route.fulfill(path=folder / route.request.url.split("/", 3)[3])
        )
        page.goto("http://spark.invalid/index.html")
        for suffix, (label, placement) in product((".ply", ".spz"), PLACEMENTS.items()):
            file = folder / f"{label}{suffix}"
            to_file = write_splats(file, splats, placement, upright := label == "turned")
            # Spark leaves an SPZ in the axes that it is stored in, which are a PLY's only in an upright one.
            to_file = to_file.then(OTHER_AXES) if suffix == ".spz" and not upright else to_file
            to_field = pipeline.frame.to_capture.then(to_file).inverse().matrix
            drawn = SplatPipeline(pipeline, read_splats(file))
            ours = to_bytes(drawn.render(pinholes(pose[None], fov, (width, height))).color)
            scene = {"url": file.name, "placement": to_field.ravel().tolist(), "background": drawn.background}
            data = page.evaluate("request => draw(request)", view | scene | {"options": CLASSIC}).partition(",")[2]
            theirs = torch.tensor(np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")))
            worst = min(worst, score := psnr(ours, theirs))
            print(f"{file.name:<12}{score:.1f} dB", flush=True)
            if given.out:
                given.out.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.hstack([ours, theirs])).save(given.out / f"{file.name}.png")
    if worst < MIN_PSNR:
        raise SystemExit(f"Spark's picture is not within {MIN_PSNR} dB of ours.")


if __name__ == "__main__":
    main()
