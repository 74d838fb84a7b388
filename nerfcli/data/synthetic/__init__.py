"""Procedural captures with known geometry, for the demo and the tests. Nothing here shares code with the readers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import imageio.v2 as imageio
import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike
from PIL import Image
from tqdm import tqdm

from nerfcli.data.synthetic import shapes
from nerfcli.data.synthetic.scenes import INTRUDER_COLOR, SCENES, SURROUNDINGS, Kind, Scene, plain
from nerfcli.errors import UserError
from nerfcli.files import require_writable
from nerfcli.geometry.similarity import Similarity, rotation

Lens = Literal["pinhole", "fisheye", "equirectangular"]
FISHEYE_K1 = -0.03
FISHEYE_WIDENING = 1.5  # its field of view over the pinhole's
LARGEST_SIZE = 2048
MAX_VIEWS = 10_000
GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Truth:
    """What a written capture really shows, in the capture's coordinates. The dicts are keyed by frame name."""

    solids: Sequence[shapes.Solid]  # in the scene's own coordinates
    similarity: Similarity
    poses: dict[str, Array]  # [3, 4] camera-to-world in CV axes, before any disturbance
    depths: dict[str, Array]  # [H, W] distance along each pixel's centre ray, 0 for a miss
    exposures: dict[str, float]
    rays: Array  # [3, H, W] through the pixels' centres, in a camera's own axes

    def seen_points(self) -> Array:
        """A point [P, 3] of the surface for each pixel of the training views that shows it."""
        seen = [
            (self.rays * self.depths[name])[:, self.depths[name] > 0].T @ pose[:, :3].T + pose[:, 3]
            for name, pose in self.poses.items()
            if name.startswith("train")
        ]
        return np.concatenate(seen)

    def distance(self, points: ArrayLike) -> Array:
        """Signed distance from points [P, 3] to the surface, negative inside. Over hills it falls a little short."""
        return shapes.distance(self.solids, self.similarity.inverse().points(points).T) * self.similarity.scale

    @property
    def spheres(self) -> Array:
        """Centre and radius [S, 4] of each ball. The kind "spheres" holds nothing else, and they do not touch."""
        balls = [solid for solid in self.solids if isinstance(solid, shapes.Sphere) and not solid.hollow]
        return np.array([[*self.similarity.points(ball.at), ball.radius * self.similarity.scale] for ball in balls])


def _lens(lens: Lens, degrees: float, height: int, fine: int) -> tuple[dict[str, Any], Array]:
    """The lens in nerfstudio's keys, and its unit rays [3, H * fine, W * fine] in the camera's CV axes."""
    width, half = (2 * height if lens == "equirectangular" else height), np.radians(degrees) / 2
    focal = height / {"pinhole": 2 * np.tan(half), "fisheye": 2 * half * FISHEYE_WIDENING, "equirectangular": 1}[lens]
    keys = {"camera_model": "PINHOLE", "w": width, "h": height, "cx": width / 2, "cy": height / 2}
    keys |= {"fl_x": focal, "fl_y": focal}
    rows, columns = (np.mgrid[: height * fine, : width * fine] + 0.5) / fine
    x, y = (columns - width / 2) / focal, (rows - height / 2) / focal
    if lens == "pinhole":
        rays = np.stack([x, y, np.ones_like(x)])
    elif lens == "fisheye":
        keys |= {"camera_model": "OPENCV_FISHEYE", "k1": FISHEYE_K1}
        angle = radius = np.hypot(x, y) + 1e-12
        for _ in range(20):
            angle = radius / (1 + FISHEYE_K1 * angle**2)
        rays = np.stack([x / radius * np.sin(angle), y / radius * np.sin(angle), np.cos(angle)])
    else:
        keys |= {"camera_model": "EQUIRECTANGULAR"}
        east, south = np.pi * x, np.pi * y
        rays = np.stack([np.sin(east) * np.cos(south), np.sin(south), np.cos(east) * np.cos(south)])
    return keys, (rays / shapes.length(rays)).astype(np.float32)


def _photograph(solids: Sequence[shapes.Solid], pose: Array, rays: Array) -> tuple[Array, Array, Array]:
    """For each ray: its colour [3, ...], its distance, and the index of the solid that it hits or -1."""
    origin, directions = shapes.column(pose[:, 3]), pose[:, :3].astype(np.float32) @ rays.reshape(3, -1)
    distances, which = shapes.first_hit(solids, origin, directions)
    color = np.zeros_like(directions)
    for index, solid in enumerate(solids):
        mine = np.flatnonzero(which == index)
        along = directions.take(mine, 1)
        color[:, mine] = shapes.shade(solid, origin + distances[mine] * along, along)
    distances[which < 0] = 0
    return color.clip(0, 1).reshape(rays.shape), distances.reshape(rays.shape[1:]), which.reshape(rays.shape[1:])


def _per_pixel(values: Array, fine: int) -> Array:
    return np.array([values[..., row::fine, col::fine] for row in range(fine) for col in range(fine)], "f4").mean(0)


def _poses(scene: Scene, views: int, test_views: int) -> dict[str, Array]:
    """Cameras on a golden-ratio spiral, which is even at any count. Test views keep away from its edges."""
    train = {f"train/r_{i:03}.png": scene.camera((i + 0.5) / views, (0.1 + i * GOLDEN) % 1) for i in range(views)}
    inner = [0.15 + 0.7 * np.array([(i + 0.5) / test_views, (0.97 + i * GOLDEN) % 1]) for i in range(test_views)]
    return train | {f"test/r_{i:03}.png": scene.camera(*place) for i, place in enumerate(inner)}


def _disturbed(pose: Array, degrees: float, random: np.random.Generator) -> Array:
    axis = random.normal(size=3)
    return np.column_stack([rotation(degrees * axis / np.linalg.norm(axis)) @ pose[:, :3], pose[:, 3]])


def _save(path: Path, pixels: Array) -> None:
    require_writable(path)
    Image.fromarray(pixels).save(path, compress_level=1)


def _save_points(path: Path, points: Array) -> None:
    header = ["ply", "format ascii 1.0", f"element vertex {len(points)}", *(f"property double {a}" for a in "xyz")]
    np.savetxt(path, points, header="\n".join([*header, "end_header"]), comments="")


def write_walk(path: Path, kind: Kind = "demo", *, size: int = 200, views: int = 48) -> None:
    """Write a video of a walk once round the scene, with no poses. An object gets a floor and a sky to be posed by."""
    scene = SCENES[kind]
    _require_within_limits(size, views, 1)
    if path.exists():
        raise UserError(f"{path} exists already. Choose a new name, or delete it.")
    require_writable(path)
    solids, rays = scene.solids + SURROUNDINGS * scene.transparent, _lens("pinhole", scene.field_of_view, size, 2)[1]
    with imageio.get_writer(path, fps=3, quality=9, macro_block_size=2) as video:
        for turn in tqdm(np.arange(views) / views, kind, disable=None):
            color = _photograph(solids, scene.camera(0.65 + 0.1 * np.sin(4 * np.pi * turn), turn), rays)[0]
            video.append_data(np.round(255 * np.dstack(tuple(_per_pixel(color, 2)))).astype(np.uint8))


def _require_within_limits(size: int, views: int, test_views: int) -> None:
    if not (1 <= size <= LARGEST_SIZE and 1 <= views <= MAX_VIEWS and 1 <= test_views <= MAX_VIEWS):
        raise UserError(f"The size must be from 1 to {LARGEST_SIZE}, and each number of views from 1 to {MAX_VIEWS}.")


def write_scene(
    folder: Path | str,
    kind: Kind = "demo",
    *,
    size: int = 64,
    views: int = 24,
    test_views: int = 4,
    lens: Lens = "pinhole",
    intruder: bool = False,
    depth: bool = False,
    points: int = 0,
    pose_error: float = 0.0,
    exposure: float = 0.0,
    similarity: Similarity | None = None,
    seed: int = 0,
) -> Truth:
    """Write a capture into a new or empty folder, as transforms_train.json and transforms_test.json.

    Faults and aids apply to the training views alone, so the test views always show the truth.

    Args:
        kind: "demo" (toys inside a thin wire ring) and "spheres" (three plain balls) are objects on a transparent
            background. "room" is seen from inside, "aerial" from straight above by a drone, "forward" by parallel
            cameras on a plane, and "unbounded" from around, with a ground and a distant sky.
        size: The pictures' height. They are square, or twice as wide with an equirectangular lens.
        views: Training views. They are spread evenly at any count, so 4 gives a four-view capture.
        test_views: Held-out views, between the training views.
        lens: A fisheye sees half as much again as the pinhole. An equirectangular lens sees everything.
        intruder: A magenta ball stands in every second view, and each frame's `mask_path` leaves it out.
        depth: Give each frame a `depth_file_path`: 16-bit z-depth in thousandths of the capture's unit.
        points: Write this many sparse points on the visible surfaces, as `ply_file_path`. They have no tracks.
        pose_error: Turn each written pose by this many degrees, about a random axis through its camera.
        exposure: Multiply the pictures' values by factors spread evenly from 1 - exposure to 1 + exposure.
        similarity: Move the capture's coordinates. The pictures stay the same.
        seed: Of the pose errors, exposures and points.
    """
    folder, scene, random = Path(folder), SCENES[kind], np.random.default_rng(seed)
    _require_within_limits(size, views, test_views)
    if folder.is_dir() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty. Choose a new folder, or delete this one.")
    fine = 3 if size < 128 else 2  # rays along a pixel's side
    keys, rays = _lens(lens, scene.field_of_view, size, fine)
    centre_rays = _lens(lens, scene.field_of_view, size, 1)[1]
    ball = shapes.Sphere(radius=0.3, at=scene.intruder_at, paint=plain(INTRUDER_COLOR))
    truth = Truth(scene.solids, similarity or Similarity(), {}, {}, {}, centre_rays)
    frames: dict[str, list[dict[str, Any]]] = {"train": [], "test": []}
    # They average to 1, because nothing in the training views could tell what else the test views' exposure is.
    gains = 1 + exposure * random.permutation(np.linspace(-1, 1, views)) if exposure and views > 1 else np.ones(views)

    for number, (name, pose) in enumerate(tqdm(_poses(scene, views, test_views).items(), kind, disable=None)):
        training = number < views
        solids = (*scene.solids, ball) if intruder and training and number % 2 == 0 else scene.solids
        color, _, which = _photograph(solids, pose, rays)
        gain = float(gains[number]) if training else 1.0
        alpha = _per_pixel(which >= 0, fine)
        channels = [*(gain * _per_pixel(color, fine) / np.maximum(alpha, 1e-6)), *[alpha] * scene.transparent]
        _save(folder / name, np.round(np.dstack(channels).clip(0, 1) * 255).astype(np.uint8))

        truth.poses[name], truth.exposures[name] = truth.similarity.pose(pose), gain
        truth.depths[name] = _photograph(scene.solids, pose, centre_rays)[1] * truth.similarity.scale
        written = _disturbed(truth.poses[name], pose_error * training, random) * [1, -1, -1, 1]  # CV axes to GL
        frame = {"file_path": f"./{name.removesuffix('.png')}", "transform_matrix": [*written.tolist(), [0, 0, 0, 1]]}
        if intruder:
            frame["mask_path"] = f"masks/{name}"
            _save(folder / "masks" / name, (_per_pixel(which == len(scene.solids), fine) == 0) * np.uint8(255))
        if depth:
            frame["depth_file_path"] = f"depths/{name}"
            steps = np.round(1000 * truth.depths[name] * centre_rays[2])
            _save(folder / "depths" / name, np.where((steps > 0) & (steps < 1 << 16), steps, 0).astype(np.uint16))
        frames["train" if training else "test"].append(frame)

    if lens == "pinhole":
        keys = {"camera_angle_x": np.radians(scene.field_of_view)}
    if points:
        keys["ply_file_path"] = "points.ply"
        _save_points(folder / "points.ply", random.choice(truth.seen_points(), points))
    for split, listed in frames.items():
        (folder / f"transforms_{split}.json").write_text(json.dumps(keys | {"frames": listed}, indent=1))
    return truth
