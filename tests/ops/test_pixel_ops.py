"""What the ops of a round's pixels must do on any back end. test_conformance.py holds each to its twin."""

import pytest
import torch
from torch.testing import assert_close

from nerfcli import Cameras, Dataset
from nerfcli.geometry.distortion import Distortion
from nerfcli.ops import pixel_examples as examples
from nerfcli.ops import reference
from nerfcli.ops.examples import moved, uniform
from nerfcli.ops.pixel_structures import Behind, Draw, Needs, ProbeCounts, RayRows
from nerfcli.training.probes import PLAINNESS
from tests.data.photographs import capture_of_arrays, noise
from tests.ops.test_conformance import CPU, backend  # noqa: F401


@pytest.fixture
def ops(backend):  # noqa: F811
    return backend.ops


def rows(ops, batches, pixels, probes):
    return RayRows.empty(torch.empty(0, device=ops.device), batches, pixels, probes, seed=5)


def probed(ops, images, cameras, counts, sources=None):
    rays, sources = rows(ops, 3, 0, counts.rays), sources or examples.probe_sources()._replace(plainness=PLAINNESS)
    ops.cast_probes(moved(images, ops.device), cameras.to(ops.device), rays, moved(sources, ops.device), counts)
    return moved(rays, CPU)


@pytest.mark.parametrize(("side", "batches", "groups", "each"), [(1, 1, 1, 1), (8, 5, 2, 1), (64, 16, 6, 129)])
def test_the_very_pixels_of_the_twin_are_drawn_whatever_the_errors(ops, side, batches, groups, each):
    errors = uniform(examples.SLOTS, side * side) ** 20
    errors[0], errors[1, ::3], errors[2, 0], errors[4, -1] = 0, 1e30, torch.nan, torch.inf
    needs = examples.needs(True)._replace(errors=errors)
    arguments = examples.images(False), needs, Draw(batches, groups, each, 3, 0.18, 2**31 - 1)
    found, expected = moved(ops.draw_pixels(*moved(arguments, ops.device)), CPU), reference.draw_pixels(*arguments)
    assert_close(found[:4], expected[:4], rtol=0, atol=0)
    assert_close(found.weight, expected.weight, rtol=1e-5, atol=0)


def test_a_doubted_frame_is_drawn_less_and_counts_as_much_as_it_is_trusted(ops):
    frames = torch.tensor([1, 1, 0.05, 1, 0.5, 1])
    arguments = moved((examples.images(False), Needs(torch.ones(6, 4), None, frames, 0.25)), ops.device)
    draws = [ops.draw_pixels(*arguments, Draw(1, 6, 1, 1, 0.18, seed)) for seed in range(400)]
    slot, weight = (torch.cat([draw[part].flatten() for draw in draws]).cpu() for part in (0, 4))
    assert_close(slot.bincount() / slot.bincount()[0], frames.clamp(min=0.25), rtol=0.2, atol=0)
    assert_close(slot.bincount(weight) / slot.bincount(weight)[0], frames, rtol=0.2, atol=0)


@pytest.mark.parametrize("distortion", [Distortion(-0.5), Distortion(-0.3, 0.02, p1=0.01), Distortion(2, d1=3)])
def test_rays_are_the_cameras_even_where_a_strong_distortion_folds_back(ops, distortion):
    plain, drawn = examples.cameras(False), examples.drawn()
    cameras = Cameras(plain.poses, plain.intrinsics, plain.sizes, torch.tensor([distortion] * len(plain)))
    expected, rays = cameras.rays(drawn.camera[:, None], drawn.uv)[1], rows(ops, 4, examples.PIXELS, 0)
    images, drawn = moved((examples.images(False), drawn), ops.device)
    ops.cast_pixels(images, cameras.to(ops.device), rays, Behind(), drawn, 1.0)
    assert_close(rays.directions.cpu().view_as(expected), expected, rtol=0, atol=1e-4)


def test_a_plain_line_never_crosses_an_edge_or_a_texture_and_any_other_is_blank(ops, tmp_path):
    image = noise(120, 120, 3, seed=0)
    image[:, :40], image[:, 40:80] = 90, 160
    cameras = Cameras.pinhole(torch.eye(4)[None, :3], 60, (120, 120))
    images = Dataset(capture_of_arrays(tmp_path, [image]), [0]).stored()
    rays = probed(ops, images, cameras[0], ProbeCounts(0, 0, 0, 1000))
    directions, usable = rays.directions.view(-1, 3, 3), rays.far.view(-1, 3)[:, 0] > 0
    thirds = (cameras.project(0, directions[usable])[0][..., 0] * 3).long()
    assert len(thirds) > 1000 and (thirds == thirds[:, :1]).all() and thirds.max() == 1
    assert (directions[~usable] == torch.tensor([0, 0, 1])).all() and not rays.far.view(-1, 3)[~usable].any()


def test_probes_come_evenly_from_their_sources_and_go_evenly_in_all_directions(ops):
    sources = examples.probe_sources()
    rays = probed(ops, examples.images(False), examples.cameras(False), ProbeCounts(1000, 0, 2000, 0), sources)
    line = torch.cdist(rays.origins[:, :1000].flatten(0, 1), sources.sight_lines[:, :3]).argmin(1)
    assert line.bincount().tolist() == pytest.approx([3000 / 11] * 11, rel=0.2)
    assert torch.equal(rays.far[:, :1000].flatten(), sources.sight_lines[line, 6]) and not rays.near.any()
    around = rays.directions[:, 1000:].flatten(0, 1)
    assert around.mean(0).abs().max() < 0.03
    assert_close(around.T @ around / len(around), torch.eye(3) / 3, rtol=0, atol=0.02)


def test_shapes_that_do_not_fit_are_refused_before_a_kernel_runs(ops):
    images, needs, drawn = moved((examples.images(False), examples.needs(True), examples.drawn()), ops.device)
    cameras, sources = examples.cameras(False).to(ops.device), moved(examples.probe_sources(), ops.device)
    empty = sources._replace(clearings=sources.clearings[:0])
    for call in (
        lambda: ops.draw_pixels(images, needs._replace(errors=needs.errors[1:]), examples.DRAW),
        lambda: ops.cast_pixels(images, cameras, rows(ops, 4, 9, 0), Behind(), drawn, 1.0),
        lambda: ops.cast_probes(images, cameras, rows(ops, 4, 0, 5), sources, ProbeCounts(0, 0, 0, 2)),
        lambda: ops.cast_probes(images, cameras, rows(ops, 4, 0, 5), empty, ProbeCounts(0, 0, 5, 0)),
        lambda: ops.update_errors(needs.errors, drawn, drawn.weight[1:], drawn.weight, 4.0),
    ):
        with pytest.raises(ValueError, match=r"shape|do not fit"):
            call()
