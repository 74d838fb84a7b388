import numpy as np
import pytest
import trimesh
from PIL import Image

from nerfcli.config import DataConfig
from nerfcli.data.reading import read_capture
from nerfcli.data.synthetic import write_scene
from nerfcli.inspection.frames import describe_frames
from nerfcli.inspection.mistakes import find_mistakes
from tests.data.formats.captures import SIZE, default_frames, ring, save_json

POSES = ring(24, target=(4, -3, 2))


def mistakes_of(folder):
    capture = read_capture(folder)
    return find_mistakes(capture, describe_frames(capture, DataConfig()))


def save(folder, poses=POSES, pictures=24, color=(90, 90, 90, 255), cloud=None, **keys):
    (folder / "images").mkdir()
    for index in range(pictures):
        Image.new("RGBA", SIZE, color if index == 3 else "grey").save(folder / f"images/{index:02}.png")
    if cloud is not None:
        trimesh.PointCloud(np.random.default_rng(0).normal(cloud, 0.1, (50, 3))).export(folder / "points.ply")
        keys["ply_file_path"] = "points.ply"
    return save_json(folder, default_frames(poses), **keys)


def world_to_camera(poses):
    flip = [1, -1, -1, 1]
    return np.array([np.linalg.inv(np.vstack([pose * flip, [0, 0, 0, 1]]))[:3] * flip for pose in poses])


def with_pose(index, pose):
    return np.array([pose if place == index else old for place, old in enumerate(POSES)])


@pytest.mark.parametrize("kind", ["demo", "aerial", "forward", "unbounded"])
def test_a_good_capture_gets_no_warning(tmp_path, kind):
    write_scene(tmp_path, kind, size=8, views=16, test_views=1)
    assert mistakes_of(tmp_path) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"poses": POSES * [1, -1, -1, 1]}, "look away from each other"),
        ({"poses": world_to_camera(POSES)}, "inverted"),
        ({"poses": POSES * [-1, 1, 1, 1]}, "mirrored"),
        ({"poses": with_pose(5, POSES[5] * [1, 1, 1, 100])}, "posed wrongly: images/05.png"),
        ({"poses": with_pose(5, POSES[6])}, "same pose: images/05.png, images/06.png"),
        ({"poses": POSES[::3], "pictures": 8}, "only 7"),
        ({"pictures": 60}, "Only 24 of 60 images"),
        ({"cloud": (0, 0, 90)}, "see none of the sparse points"),
        ({"poses": POSES[0] + POSES * [0, 0, 0, 1e-3], "cloud": (4, -3, 2)}, "hardly move"),
        ({"fl_x": 4, "fl_y": 4, "cx": 20, "cy": 15}, "157.4 degrees"),
        ({"cx": 0.5}, "principal point"),
        ({"color": (9, 9, 9, 0)}, "empty: images/03.png"),
        ({"color": (0, 0, 0, 255)}, "black: images/03.png"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mistake_gets_its_own_warning_and_no_other(tmp_path, options, words):
    (warning,) = mistakes_of(save(tmp_path, **options))
    assert words in warning
