"""Lenses, views, trust, seeds and growth, on scenes whose field is a formula."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import nerfcli
from nerfcli.config import DataConfig
from nerfcli.data.synthetic import write_scene
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.lenses import WHOLE_SPHERE, Lens
from nerfcli.geometry.rays import Crop
from nerfcli.pipeline import Catalog
from nerfcli.splats.export import fit_splats
from nerfcli.splats.fitting.growth import regrown
from nerfcli.splats.fitting.plan import plan_fit
from nerfcli.splats.fitting.seeding import seed
from nerfcli.splats.fitting.views import photograph_views, rendered_views, unexposed, whole_weight, with_trust
from nerfcli.splats.gaussians import CONSTANT_HARMONIC, Splats
from nerfcli.splats.kernels.structures import (
    COVERAGE,
    ERROR_SUM,
    PIXEL,
    STATE_ROWS,
    as_rows,
    axes_of,
    in_rows,
)
from nerfcli.splats.lenses import Face
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.splats.settings import SplatSettings
from tests.solids import RADIUS, ball, cameras_around, can, can_on_a_floor, pipeline_of
from tests.splats.clouds import cloud

LENSES = {
    "distorted": ((0.8, 0.8, 0.5, 0.5), Lens.PERSPECTIVE, -0.1),
    "fisheye": ((0.3, 0.3, 0.5, 0.5), Lens.FISHEYE, 0.0),
    "panorama": (WHOLE_SPHERE, Lens.EQUIRECTANGULAR, 0.0),
}


@pytest.fixture(scope="module")
def globe():
    pipeline = pipeline_of(ball)
    return pipeline, rendered_views(pipeline, 10**6)


def with_cameras_of(capture):
    pipeline = pipeline_of(ball, cameras=capture.cameras[:])
    pipeline.catalog = Catalog(capture.names, capture.splits, "")
    return pipeline


def dome(pipeline, count=6000):
    """Splats all round the field's origin, whose colour is a function of their direction."""
    height, turn = torch.linspace(-1, 1, count), 2.399963 * torch.arange(count)
    level = (1 - height**2).sqrt()
    means = torch.stack([level * turn.cos(), level * turn.sin(), height], 1)
    shape = torch.full((count, 3), math.log(0.03)), torch.ones(count, 4), torch.full((count,), 3.0)
    return Splats(means, *shape, 0.4 * means[:, None] / CONSTANT_HARMONIC).moved(pipeline.frame.to_capture)


@pytest.mark.parametrize("name", LENSES)
def test_every_lens_shows_splats_where_its_rays_meet_them(globe, name, monkeypatch):
    intrinsics, lens, k1 = LENSES[name]
    distortion = torch.tensor([[k1] + [0.0] * 8])
    camera = Cameras(
        torch.eye(4)[None, :3], torch.tensor([intrinsics]), torch.tensor([[96, 64]]), distortion, torch.tensor([lens])
    )
    drawn = SplatPipeline(globe[0], dome(globe[0]))
    picture, directions = drawn.render(camera), drawn.ray_sampler.grid(camera, 0, (96, 64)).directions.view(64, 96, 3)
    assert (picture.color - (0.5 + 0.4 * directions)).abs().max() < 0.07
    assert (picture.depth / drawn.frame.scale - 1).abs().max() < 0.2
    part = drawn.render(camera, crop=Crop(50, 9, 30, 20))
    assert torch.allclose(part.color, picture.color[9:29, 50:80], atol=1e-4)
    monkeypatch.setattr("nerfcli.splats.pipeline.MAX_RESAMPLED", 0)
    monkeypatch.setattr("nerfcli.rendering.image.RAYS_IN_A_TILE", 2000)
    assert torch.allclose(drawn.render(camera).color, picture.color, atol=1e-4)


def test_fine_splats_cover_as_much_of_the_scene_at_any_size_and_distance(globe):
    pipeline = globe[0]
    drawn = SplatPipeline(pipeline, cloud(60, size=1e-3).moved(pipeline.frame.to_capture))
    width, pose = pipeline.cameras.size(0)[0], pipeline.cameras.poses[:1]
    further = pipeline.cameras[0].with_poses(pose * torch.tensor([1, 1, 1, 3]))
    whole = drawn.render(0)
    for size in (width // 4, 3 * width):
        assert drawn.render(0, size, antialias=False).opacity.mean() == pytest.approx(whole.opacity.mean(), rel=0.25)
    assert 9 * drawn.render(further).opacity.mean() == pytest.approx(whole.opacity.mean(), rel=0.25)
    averaged = torch.nn.functional.avg_pool2d(whole.color.permute(2, 0, 1), 4).permute(1, 2, 0)
    assert averaged.std() > 0.002 and torch.allclose(drawn.render(0, width // 4).color, averaged, atol=1e-4)


def test_a_picture_may_be_thousands_of_pixels_wide(globe):
    drawn = SplatPipeline(globe[0], dome(globe[0]))
    wide, narrow = (drawn.render(0, (width, 40)).color for width in (5000, 200))
    assert narrow.std() > 0.05 and (wide[:, 12::25] - narrow).abs().mean() < 0.01


@pytest.mark.parametrize("lens", ["fisheye", "equirectangular"])
def test_resampled_photographs_keep_their_directions_and_their_masks(tmp_path, lens):
    write_scene(tmp_path / "scene", "spheres", size=96, views=2, test_views=1, lens=lens, intruder=True)
    capture = nerfcli.read_capture(tmp_path / "scene")
    pipeline = with_cameras_of(capture)
    views = photograph_views(pipeline, capture)
    assert len(views) >= 2 and not any(
        (view.camera.pose[:, 3] == capture.cameras.poses[0, :, 3]).all() for view in views
    )
    used = np.concatenate([view.rgba[view.weight > 0] for view in views]).astype(int)
    assert not ((used[:, 0] - used[:, 1] > 150) & (used[:, 2] - used[:, 1] > 150)).any()  # the intruder is magenta

    frame = capture.indices("train")[0]
    photograph = nerfcli.data.images.read_photograph(capture, frame, capture.cameras.size(frame), DataConfig())
    pinhole = max(views[: len(views) // 2], key=lambda view: view.rgba[..., 3].sum())
    solid = torch.from_numpy((pinhole.rgba[..., 3] == 255) & (pinhole.weight > 0))
    directions = Face(pinhole.camera, pinhole.weight.shape[::-1]).directions()[solid]
    uv = pipeline.cameras.project(frame, pipeline.cameras.poses[frame, :, 3] + directions)[0]
    x, y = (uv * capture.cameras.sizes[frame]).long().T
    assert (
        len(x) > 3 and (photograph.color[y, x] - torch.from_numpy(pinhole.rgba)[solid][:, :3] / 255).abs().mean() < 0.05
    )


def test_a_capture_past_the_memory_budget_is_thinned_out(demo_capture):
    pipeline = with_cameras_of(nerfcli.read_capture(demo_capture))
    pipeline.config = replace(pipeline.config, data=DataConfig(memory_gb=10.5 * 5 * 64 * 64 / 2**30))
    assert len(photograph_views(pipeline, nerfcli.read_capture(demo_capture))) == 10


def test_photographs_are_fitted_at_the_scenes_exposure(demo_capture):
    capture = nerfcli.read_capture(demo_capture)
    pipeline = with_cameras_of(capture)
    plain = photograph_views(pipeline, capture)[0]
    pipeline.config = replace(pipeline.config, train=replace(pipeline.config.train, appearance=True))
    pipeline.log_gain[:] = torch.tensor([2, 1, 0.5]).log()
    view, unburnt = photograph_views(pipeline, capture)[0], plain.rgba[..., 0] < 250
    expected = (plain.rgba * np.array([0.5, 1, 2, 1])).clip(max=255)
    assert plain.rgba[unburnt].max() > 100 and np.abs(view.rgba - expected)[unburnt].max() <= 1


def test_highlights_that_only_a_dark_frame_shows_keep_their_detail():
    pipeline = pipeline_of(ball, "unbounded")
    pipeline.log_gain[:8] = math.log(0.6)
    ramp = np.arange(0, 250, 10, np.uint8)[None, :, None].repeat(4, 2)
    found = unexposed(pipeline, 0, ramp.copy(), whole_weight(ramp.shape))[0][0, :, 0].astype(int)
    assert np.abs(found - ramp[0, :, 0] / 0.6)[:13].max() <= 1 and (np.diff(found) > 0).all() and found[-1] > 250


def test_a_shaded_backdrop_is_made_plain_and_the_object_keeps_its_colours(demo_capture, tmp_path):
    folder, shading = shutil.copytree(demo_capture, tmp_path / "shaded"), np.linspace(200, 250, 64)[:, None, None]
    for path in folder.glob("train/*.png"):
        rgba = np.asarray(Image.open(path)) / 255
        Image.fromarray(
            (255 * rgba[..., :3] * rgba[..., 3:] + (1 - rgba[..., 3:]) * shading).round().astype("u1")
        ).save(path)
    capture = nerfcli.read_capture(folder)
    pipeline = with_cameras_of(capture)
    clear = photograph_views(pipeline, nerfcli.read_capture(demo_capture))[0].rgba.astype(int)
    pipeline.config = replace(pipeline.config, data=DataConfig(backdrop=True))
    plain = photograph_views(pipeline, capture)[0].rgba
    assert plain[clear[..., 3] == 0].min() >= 252
    assert np.median(np.abs(plain - clear)[clear[..., 3] == 255][:, :3]) == 0


def test_a_passer_by_gets_little_weight_and_nothing_else_does(globe):
    pipeline, (first, *others) = globe
    rgba = first.rgba.copy()
    rgba[5:25, 10:22] = (255, 0, 255, 255)
    first, *others = with_trust(pipeline, [replace(first, rgba=rgba), *others], 10**6)
    assert first.weight[5:25, 10:22].max() < 8 and first.weight[29:].min() == 255
    assert all(view.weight.min() == 255 for view in others)


def test_seeds_lie_flat_on_the_surface_and_draw_its_normals(globe):
    pipeline, views = globe
    seeds = seed(pipeline, views, 2000, np.random.default_rng(0))
    radii = seeds.means.norm(dim=-1)
    assert 1700 < len(seeds) <= 2000 and (radii - RADIUS).abs().max() < 0.05
    assert (axes_of(seeds.rotations)[..., 2] * seeds.means).sum(-1).div(radii).abs().median() > 0.9
    field, splats = (
        one.render(0, normals=True)
        for one in (pipeline, SplatPipeline(pipeline, seeds.moved(pipeline.frame.to_capture)))
    )
    both = (field.depth > 0) & (splats.depth > 0)
    assert both.sum() > 200 and (field.normals * splats.normals).sum(-1)[both].median() > 0.95


def test_growth_drops_the_faint_and_the_unseen_and_halves_the_worst(monkeypatch):
    means, log_scales = (
        torch.arange(5.0)[:, None] * torch.tensor([0.1, 0, 0]),
        torch.tensor([[-6.0, -4, -6]]).repeat(5, 1),
    )
    splats = Splats(means, log_scales, torch.eye(4)[[0] * 5], torch.tensor([-9.0, 0, 0, 0, 0]), torch.zeros(5, 1, 3))
    state = torch.zeros(5, STATE_ROWS)
    state[:, PIXEL], state[:, COVERAGE], state[:, ERROR_SUM] = (
        1e-3,
        torch.tensor([1, 0, 1, 1, 1]),
        torch.tensor([9, 0, 1, 5, 2]),
    )
    grown = in_rows(regrown(as_rows(splats), state, 4, None)[0])
    assert sorted(grown.means[:, 0].tolist()) == pytest.approx([0.2, 0.3, 0.3, 0.4])
    halves = grown[grown.means[:, 1] != 0]
    assert len(halves) == 2 and halves.means[:, 1].sum() == 0
    assert (halves.means[0, 1] ** 2 + halves.log_scales[0, 1].exp() ** 2).sqrt().log() == pytest.approx(-4, abs=0.1)
    monkeypatch.setattr("nerfcli.splats.fitting.growth.RELOCATED", 0.25)
    relocated = in_rows(regrown(as_rows(splats), state, 4, None)[0])
    assert sorted(relocated.means[:, 0].tolist()) == pytest.approx([0.3, 0.3, 0.4])


def test_a_subject_gets_all_the_splats_and_keeps_its_outline():
    above = cameras_around(16, 3, (0.1, 0.7))
    pipeline = pipeline_of(can_on_a_floor, "unbounded", above)
    pipeline.catalog = replace(pipeline.catalog, source="gone")
    splats = fit_splats(pipeline, SplatSettings(max_steps=200, count=600, subject=True)).splats
    drawn, alone = SplatPipeline(pipeline, splats), pipeline_of(can, "unbounded", above)
    found, truth = (torch.stack([one.render(frame).opacity for frame in range(4)]) > 0.5 for one in (drawn, alone))
    assert len(splats) > 500 and (found & truth).sum() > 0.85 * (found | truth).sum()


def test_a_photographed_scene_gets_a_sky_of_splats():
    pipeline = pipeline_of(can_on_a_floor, "unbounded")
    pipeline.cameras = pipeline.cameras[[*range(8, 16)] * 2]  # those above the floor
    pipeline.catalog = replace(pipeline.catalog, source="gone")
    drawn = SplatPipeline(pipeline, fit_splats(pipeline, SplatSettings(max_steps=150, count=2500)).splats).render(0)
    field = pipeline.render(0)
    assert not field.depth[:10].any() and drawn.opacity.mean() > 0.97
    assert (drawn.color - field.color)[:10].abs().mean() < 0.05


def test_the_reference_back_end_fits_and_draws_alike():
    pipeline, pictures = pipeline_of(ball), []
    pipeline.catalog = replace(pipeline.catalog, source="gone")
    for pipeline.renderer.backend in ("auto", "reference"):
        splats = fit_splats(pipeline, SplatSettings(max_steps=5, count=300)).splats
        pictures.append(SplatPipeline(pipeline, splats).render(0).color)
    assert pictures[0].std() > 0.05 and (pictures[0] - pictures[1]).abs().mean() < 0.003


def test_a_plan_of_steps_does_not_depend_on_the_threads_and_the_first_budget_reached_counts(monkeypatch):
    pipeline = pipeline_of(ball)
    pipeline.cameras.sizes.fill_(1000)
    plans = []
    for threads in (1, 8):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        plans.append([plan_fit(pipeline, SplatSettings(**budget)) for budget in ({"max_steps": 2000}, {})])
    assert plans[0][0] == plans[1][0] and plans[0][1].count < plans[1][1].count
    both = plan_fit(pipeline, SplatSettings(max_steps=100, max_seconds=10))
    assert (both.fraction(50, 1), both.fraction(1, 8)) == (0.5, 0.8)
