"""Small captures for the readers' tests. Picture i is plain grey 10 * i, so a wrong pairing shows."""

import json
import struct

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

COUNT, SIZE = 10, (40, 30)
NAMES = [f"{index:02}.png" for index in range(COUNT)]
PATHS = [f"images/{name}" for name in NAMES]
LENS = {"fl_x": 50.0, "fl_y": 54.0, "cx": 18.0, "cy": 16.5, "w": 40, "h": 30}
FRACTIONS = [50 / 40, 54 / 30, 18 / 40, 16.5 / 30]


def ring(count=COUNT, target=(0.5, -1.0, 0.2)):
    """[N, 3, 4] camera-to-world in OpenCV's axes, upright along z and looking at the target."""
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    backs = np.column_stack([np.cos(turns), np.sin(turns), 0.4 + 0.2 * np.sin(3 * turns)])
    forwards = -backs / np.linalg.norm(backs, axis=1, keepdims=True)
    rights = np.column_stack([-np.sin(turns), np.cos(turns), 0 * turns])
    return np.stack([rights, np.cross(forwards, rights), forwards, 3 * backs + target], axis=2)


POSES = ring()


def save_pictures(folder, names=NAMES, size=SIZE, **options):
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (10 * index,) * 3).save(folder / name, **options)


def frames_of(paths, poses=POSES):
    matrices = [[*(pose * [1, -1, -1, 1]).tolist(), [0, 0, 0, 1]] for pose in poses]
    return [{"file_path": path, "transform_matrix": matrix} for path, matrix in zip(paths, matrices, strict=False)]


def default_frames(poses=POSES):
    return frames_of([f"images/{index:02}.png" for index in range(len(poses))], poses)


def save_json(folder, frames=None, name="transforms.json", lens=LENS, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    content = lens | keys | {"frames": default_frames() if frames is None else frames}
    (folder / name).write_text(json.dumps(content, indent=2))
    return folder / name


def json_capture(folder, frames=None, **keys):
    save_pictures(folder / "images")
    save_json(folder, frames, **keys)
    return folder


def save_colmap(folder, names=NAMES, suffix=".bin", points=(), model=(1, "PINHOLE", [50, 54, 18, 16.5]), poses=POSES):
    """One camera for all. Image i has the id 100 - 3 i. points: each a position and the indices of its images."""
    folder.mkdir(parents=True, exist_ok=True)
    number, label, parameters = model
    cameras = [(struct.pack(f"<IiQQ{len(parameters)}d", 7, number, *SIZE, *parameters), [7, label, *SIZE, *parameters])]
    images, tracks = [], []
    for index, (name, pose) in enumerate(zip(names, poses, strict=False)):
        inverse = Rotation.from_matrix(pose[:, :3]).inv()
        head = [100 - 3 * index, *np.roll(inverse.as_quat(), 1), *inverse.apply(-pose[:, 3]), 7]
        keypoints = [1.5, 2.5, -1] * (index % 2)
        packed = (
            struct.pack("<I7dI", *head)
            + name.encode()
            + struct.pack("<xQ" + "ddq" * (index % 2), index % 2, *keypoints)
        )
        images.append((packed, [*head, f"{name}\n{' '.join(map(str, keypoints))}"]))
    for key, (position, seen_by) in enumerate(points):
        head, track = [key + 5, *position, 9, 9, 9, 0.5], [n for index in seen_by for n in (100 - 3 * index, 0)]
        tracks.append((struct.pack(f"<Q3d3BdQ{len(track)}I", *head, len(seen_by), *track), head + track))
    for stem, records in ("cameras", cameras), ("images", images), ("points3D", tracks):
        packed = struct.pack("<Q", len(records)) + b"".join(data for data, _ in records)
        text = "# a comment\n" + "".join(" ".join(map(str, words)) + "\n" for _, words in records)
        (folder / f"{stem}{suffix}").write_bytes(packed if suffix == ".bin" else text.encode())


def save_llff(folder, poses=POSES, size=SIZE):
    columns = [poses[..., 1], poses[..., 0], -poses[..., 2], poses[..., 3]]
    matrices = np.stack([*columns, np.tile([size[1], size[0], 1.25 * size[0]], (len(poses), 1))], axis=2)
    bounds = np.arange(len(poses))[:, None] / 10 + [1, 5]
    np.save(folder / "poses_bounds.npy", np.hstack([matrices.reshape(-1, 15), bounds]))


def assert_paired(capture, expected=range(COUNT)):
    """The frames are those pictures, and each has its own pose."""
    numbers = [round(np.asarray(Image.open(path)).mean() / 10) for path in capture.image_paths]
    assert sorted(numbers) == list(expected)
    np.testing.assert_allclose(capture.cameras.poses, POSES[numbers], atol=1e-9)


def ray_in_camera(capture, x, y, index=0):
    """The unit direction through a place given in pixels, in the camera's own axes."""
    uv = torch.tensor([[x, y]], dtype=torch.float64) / capture.cameras.sizes[index]
    return (capture.cameras.rays(index, uv)[1][0] @ capture.cameras.poses[index, :, :3]).numpy()
