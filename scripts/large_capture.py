"""Measure training on a capture that is far larger than its memory, and how loading and rendering grow with size.

The frames are hard links to 100 JPEGs of a procedural scene, so decoding is measured but a slow disk is not.
Exits with 1 if a must is missed.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import nerfcli
from nerfcli.checkpoint.header import read_header
from nerfcli.data.dataset import GIB
from nerfcli.data.synthetic import write_scene

SIZE, PHOTOGRAPHS = (1600, 1200), 100


def write_photographs(folder: Path) -> dict[str, Any]:
    """Enlarged views with grain, which makes them as slow to decode as a camera's. Returns their pose file."""
    write_scene(folder, "unbounded", size=96, views=PHOTOGRAPHS, test_views=1)
    content = json.loads((folder / "transforms_train.json").read_text())
    grain = np.random.default_rng(0).integers(-6, 7, (*SIZE[::-1], 1), dtype=np.int16)
    for frame in content["frames"]:
        with Image.open(folder / f"{frame['file_path']}.png") as view:
            enlarged = np.asarray(view.resize(SIZE, Image.Resampling.BICUBIC, box=(0, 12, 96, 84)))
        frame["file_path"] = folder / f"{frame['file_path']}.jpg"
        Image.fromarray((enlarged + grain).clip(0, 255).astype(np.uint8)).save(frame["file_path"], quality=90)
    return content


def link_capture(folder: Path, content: dict[str, Any], count: int) -> Path:
    folder.mkdir()
    frames = []
    for number in range(count):
        frame, name = content["frames"][number * PHOTOGRAPHS // count], f"{number:05}.jpg"
        (folder / name).hardlink_to(frame["file_path"])
        frames.append(frame | {"file_path": name})
    (folder / "transforms.json").write_text(json.dumps(content | {"frames": frames}))
    return folder


def train(capture: Path, seconds: float, memory_gb: float) -> dict[str, Any]:
    options = ["--out", capture / "run", "--max-seconds", seconds, "--data.memory-gb", memory_gb]
    command = [sys.executable, "-m", "nerfcli", "train", capture, *options, "--data.test-every", 0, "--json"]
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def loading_seconds(folder: Path) -> float:
    """Every image is decoded whole, but kept small so that all of them fit."""
    return timed(lambda: nerfcli.Dataset(nerfcli.read_capture(folder), downscale=8))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--memory-gb", type=float, default=1.0)
    parser.add_argument("--seconds", type=float, default=180, help="of each of the two training runs")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        content = write_photographs(root / "photographs")
        counts = {"fits": PHOTOGRAPHS, "tenth": options.frames // 10, "large": options.frames}
        fits, tenth, large = (link_capture(root / name, content, count) for name, count in counts.items())

        usual, turning = train(fits, options.seconds, 1), train(large, options.seconds, options.memory_gb)
        swaps = read_header(large / "run" / "checkpoint.safetensors").numbers["image_swaps"]
        loads = loading_seconds(tenth), loading_seconds(large)
        pipeline = nerfcli.load(large / "run")
        pipeline.render(0, SIZE)  # loads the kernels
        # No smaller than the photographs, since a smaller picture casts several rays a pixel.
        widths = SIZE[0], round(SIZE[0] * math.sqrt(10))
        renders = [timed(lambda width=width: pipeline.render(0, width)) for width in widths]

    print(f"{options.frames} frames of {SIZE[0]}x{SIZE[1]} in {options.memory_gb:g} GiB, on {turning['device']}")
    print(f"First step after {turning['seconds_to_first_step']:.1f} s; {swaps} images were swapped in")
    print(
        f"Steps in {options.seconds:g} s: {turning['steps']}, and {usual['steps']} with {PHOTOGRAPHS} frames that fit"
    )
    print(f"Loading a tenth of the frames, then all: {loads[0]:.1f} s, {loads[1]:.1f} s")
    print(f"Rendering {widths[0]}, then {widths[1]} pixels wide: {renders[0]:.1f} s, {renders[1]:.1f} s")
    # With one budget both runs follow one schedule of batch sizes, so their steps compare as their samples do.
    figures = [
        ("Peak memory, GiB", turning["peak_memory_bytes"] / GIB, 0, 2.5),
        ("Share of the usual samples a second", turning["steps"] / usual["steps"], 0.7, math.inf),
        ("Loading time for ten times the frames", loads[1] / loads[0], 0, 12),
        ("Rendering time for ten times the pixels", renders[1] / renders[0], 0, 12),
    ]
    for name, value, least, most in figures:
        must = f"at least {least}" if least else f"at most {most}"
        print(f"{name:42}{value:6.2f}   must be {must}{'' if least <= value <= most else '   MISSED'}")
    return int(not all(least <= value <= most for _, value, least, most in figures))


if __name__ == "__main__":
    sys.exit(main())
