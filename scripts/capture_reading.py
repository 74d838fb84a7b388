"""Time reading a capture's poses and image headers, in each format, at two numbers of frames."""

import argparse
import io
import json
import struct
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from nerfcli.data.reading import read_capture

WIDTH, HEIGHT, FOCAL = 160, 120, 150
POINTS_PER_FRAME, TRACK = 100, 4


def write_capture(folder: Path, frames: int) -> list[Path]:
    """Cameras in a row, described in three formats. Returns the pose files."""
    names, model = [f"{index:06}.jpg" for index in range(frames)], folder / "sparse"
    model.mkdir()
    (folder / "images").mkdir()
    Image.new("RGB", (WIDTH, HEIGHT)).save(picture := io.BytesIO(), "JPEG")
    for name in names:
        (folder / "images" / name).write_bytes(picture.getvalue())

    poses = np.eye(4) + np.eye(4, k=3) * np.arange(frames)[:, None, None]
    listed = [{"file_path": f"images/{n}", "transform_matrix": p.tolist()} for n, p in zip(names, poses, strict=True)]
    (folder / "transforms.json").write_text(json.dumps({"fl_x": FOCAL, "frames": listed}, indent=2))
    matrices = np.dstack([poses[:, :3], np.tile([HEIGHT, WIDTH, FOCAL], (frames, 1))])
    np.save(folder / "poses_bounds.npy", np.hstack([matrices.reshape(-1, 15), np.ones((frames, 2))]))

    views = [struct.pack("<I7dI11sQ", i, 1, 0, 0, 0, i, 0, 0, 1, name.encode(), 0) for i, name in enumerate(names)]
    points = [struct.pack(f"<Q3d11xQ{2 * TRACK}I", i, i, 0, 5, TRACK, *[i, 0] * TRACK) for i in range(frames)]
    camera = struct.pack("<IiQQ3d", 1, 0, WIDTH, HEIGHT, FOCAL, WIDTH / 2, HEIGHT / 2)
    for stem, records in ("cameras", [camera]), ("images", views), ("points3D", points * POINTS_PER_FRAME):
        (model / f"{stem}.bin").write_bytes(struct.pack("<Q", len(records)) + b"".join(records))
    return [folder / "transforms.json", model / "images.bin", folder / "poses_bounds.npy"]


def seconds_to_read(path: Path) -> float:
    """Processor time, the least of three tries."""
    tries = []
    for _ in range(3):
        started = time.process_time()
        read_capture(path)
        tries.append(time.process_time() - started)
    return min(tries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=2000, help="the smaller number; the other is ten times it")
    frames = parser.parse_args().frames
    times = []
    for count in frames, 10 * frames:
        with tempfile.TemporaryDirectory() as folder:
            times.append({path.name: seconds_to_read(path) for path in write_capture(Path(folder), count)})
    for name, few in times[0].items():
        many = times[1][name]
        print(f"{name:<18}{frames:,} frames: {few:.2f} s; {10 * frames:,}: {many:.2f} s; {many / few:.1f} times")


if __name__ == "__main__":
    main()
