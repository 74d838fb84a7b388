import pytest
import torch

from nerfcli.geometry.similarity import Similarity
from nerfcli.scene.matching import match_corners
from nerfcli.training.plan import MAX_EXPOSURE_ERROR, MAX_POSE_ERROR

SCENE = {"size": 128, "views": 16}


def matched(shot, views=64):
    return match_corners(shot.capture, shot.dataset, views)


@pytest.mark.parametrize(
    "options",
    [{}, {"lens": "fisheye"}, {"similarity": Similarity((70, -110, 35), 250, (4e5, -2e6, 900))}],
    ids=["plain", "fisheye", "elsewhere"],
)
def test_a_match_brackets_the_surface_that_its_pixel_shows(shoot, options):
    shot = shoot("forward", **SCENE, **options)
    matches, cameras = matched(shot), shot.capture.cameras
    uv, _ = cameras.project(matches.frames, cameras.poses[matches.frames, :, 3] + matches.directions)
    pixels = zip(matches.frames.tolist(), (uv * SCENE["size"]).long().tolist(), strict=True)
    true = torch.tensor([shot.truth.depths[shot.capture.names[frame]][y, x] for frame, (x, y) in pixels])
    assert len(true) > 100 and set(matches.frames.tolist()) <= set(shot.capture.indices("train"))
    assert ((true > matches.nearest / 1.03) & (true < matches.farthest * 1.03)).float().mean() > 0.8
    assert (matches.farthest / matches.nearest).median() < 1.5


def test_matches_tell_unsteady_exposure_and_wrong_poses_from_a_sound_capture(shoot):
    faults = [{}, {"exposure": 0.3}, {"pose_error": 1.0}]
    found = [matched(shoot("forward", **SCENE, **fault)) for fault in faults]
    assert [it.exposure_error > MAX_EXPOSURE_ERROR for it in found] == [False, True, False]
    assert [it.pose_error > MAX_POSE_ERROR for it in found] == [False, False, True]


def test_masked_pixels_give_no_match(shoot):
    shot = shoot("forward", **SCENE, intruder=True)
    matches, cameras = matched(shot), shot.capture.cameras
    uv, _ = cameras.project(matches.frames, cameras.poses[matches.frames, :, 3] + matches.directions)
    slots = torch.tensor([shot.dataset.indices.tolist().index(frame) for frame in matches.frames.tolist()])
    assert len(slots) > 100 and shot.dataset.read(slots, *(uv * SCENE["size"]).long().T).used.all()


@pytest.mark.parametrize(("size", "views"), [(8, 64), (48, 0), (48, 1)])
def test_nothing_to_match_gives_no_match_and_no_verdict(shoot, size, views):
    matches = matched(shoot("forward", size=size), views)
    assert (len(matches.frames), matches.pose_error, matches.exposure_error) == (0, None, None)
