import copy
import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch import nn

from nerfcli.errors import UserError
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import WHOLE_SPHERE, Lens

SIZE = (640, 480)
PIXELS = [520.0, 510.0, 331.0, 236.0]
WIDE = [230.0, 228.0, 318.0, 244.0]
RATIONAL = Distortion(k1=2.1, k2=0.9, p1=1e-3, p2=-2e-3, k3=0.03, d1=2.5, d2=1.6, d3=0.2)

# COLMAP's name and parameters, then the same lens in our terms.
MODELS = {
    "pinhole": ("PINHOLE", PIXELS, [], Lens.PERSPECTIVE, Distortion()),
    "barrel": ("OPENCV", PIXELS, [-0.3, 0.1, 0, 0], Lens.PERSPECTIVE, Distortion(k1=-0.3, k2=0.1)),
    "pincushion": ("OPENCV", WIDE, [0.6, 0.3, 0, 0], Lens.PERSPECTIVE, Distortion(k1=0.6, k2=0.3)),
    "tangential": ("OPENCV", PIXELS, [0, 0, 0.02, -0.03], Lens.PERSPECTIVE, Distortion(p1=0.02, p2=-0.03)),
    "rational": ("FULL_OPENCV", PIXELS, [2.1, 0.9, 1e-3, -2e-3, 0.03, 2.5, 1.6, 0.2], Lens.PERSPECTIVE, RATIONAL),
    "fisheye": (
        "OPENCV_FISHEYE",
        [290.0, 288.0, 318.0, 244.0],
        [0.05, -0.02, 0.004, -3e-4],
        Lens.FISHEYE,
        Distortion(0.05, -0.02, 0.004, -3e-4),
    ),
}


def poses(count, seed=0):
    random = np.random.default_rng(seed)
    turns = Rotation.from_rotvec(random.normal(size=(count, 3))).as_matrix()
    return torch.from_numpy(np.concatenate([turns, random.normal(size=(count, 3, 1))], 2))


def cameras_of(*lenses, upright=False):
    """Each lens is (fx fy cx cy in pixels, Lens, Distortion)."""
    pixels, kinds, rows = zip(*lenses, strict=True)
    return Cameras(
        torch.eye(4, dtype=torch.float64)[:3].repeat(len(lenses), 1, 1) if upright else poses(len(lenses)),
        torch.tensor(pixels, dtype=torch.float64) / torch.tensor(SIZE * 2),
        torch.tensor([SIZE] * len(lenses)),
        torch.tensor(rows, dtype=torch.float64),
        torch.tensor(kinds),
    )


PANORAMA = ((np.array(WHOLE_SPHERE) * (SIZE * 2)).tolist(), Lens.EQUIRECTANGULAR, Distortion())
EVERY_LENS = [(pixels, lens, row) for _, pixels, _, lens, row in MODELS.values()] + [PANORAMA]


def places(*shape):
    return torch.rand(*shape, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def with_corners(uv):
    return torch.cat([uv, uv.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 0.02)])
@pytest.mark.parametrize("name", MODELS)
def test_colmap_projects_each_ray_back_onto_its_pixel(name, dtype, tolerance):
    pycolmap = pytest.importorskip("pycolmap")
    model, pixels, parameters, lens, row = MODELS[name]
    cameras, uv = cameras_of((pixels, lens, row)), with_corners(places(500))
    rotation, position = cameras.poses[0, :, :3], cameras.poses[0, :, 3]
    origins, directions = cameras.to(dtype).rays(0, uv)

    oracle = pycolmap.Camera(model=model, width=SIZE[0], height=SIZE[1], params=pixels + parameters)
    landed = oracle.img_from_cam((directions.double() @ rotation).numpy())
    np.testing.assert_allclose(landed, uv.numpy() * SIZE, rtol=0, atol=tolerance)
    torch.testing.assert_close(origins, position.to(dtype))
    torch.testing.assert_close(directions.norm(dim=-1), torch.ones(len(uv), dtype=dtype))


def test_k4_of_a_perspective_lens_multiplies_the_eighth_power():
    cameras = cameras_of((PIXELS, Lens.PERSPECTIVE, Distortion(k4=0.5)), upright=True)
    uv, _ = cameras.project(0, torch.tensor([1.0, 0.0, 2.0]))
    assert float(uv[0]) * 640 == pytest.approx(520 * 0.5 * (1 + 0.5 * 0.5**8) + 331)


def test_a_panorama_looks_all_round():
    uv = torch.tensor([[0.5, 0.5], [0.75, 0.5], [0.0, 0.5], [0.5, 0.0], [0.25, 0.75]], dtype=torch.float64)
    half = math.sqrt(0.5)
    expected = uv.new_tensor([[0, 0, 1], [1, 0, 0], [0, 0, -1], [0, -1, 0], [-half, half, 0]])
    torch.testing.assert_close(cameras_of(PANORAMA, upright=True).rays(0, uv)[1], expected)


def test_a_fisheye_sees_past_a_right_angle_but_not_straight_behind():
    cameras = cameras_of(([150.0, 150.0, 320.0, 240.0], Lens.FISHEYE, Distortion()), upright=True)
    points = torch.tensor([[math.sin(2), 0, math.cos(2)], [0, 0, 1], [0, 0, -1]], dtype=torch.float64)
    uv, seen = cameras.project(0, points)
    assert seen.tolist() == [True, True, False]
    torch.testing.assert_close(uv[:2], uv.new_tensor([[620 / 640, 0.5], [0.5, 0.5]]))
    torch.testing.assert_close(cameras.rays(0, uv[:2])[1], points[:2])


def test_mixed_lenses_in_one_batch_give_what_each_gives_alone():
    cameras, uv = cameras_of(*EVERY_LENS), places(len(EVERY_LENS), 50)
    index = torch.arange(len(cameras))
    grouped = cameras.rays(index[:, None], uv)[1]
    for camera, lens in enumerate(EVERY_LENS):
        alone = cameras_of(lens).with_poses(cameras.poses[camera, None])
        torch.testing.assert_close(grouped[camera], alone.rays(0, uv[camera])[1], rtol=0, atol=1e-9)
    one_each = cameras.rays(index.repeat_interleave(50), uv.flatten(0, 1))[1]
    torch.testing.assert_close(one_each, grouped.flatten(0, 1))
    torch.testing.assert_close(cameras.rays(index[:, None], uv[0])[1][0], grouped[0])


def test_projecting_undoes_casting_a_ray_for_every_lens():
    cameras, uv = cameras_of(*EVERY_LENS), places(len(EVERY_LENS), 200)
    index = torch.arange(len(cameras))[:, None]
    origins, directions = cameras.rays(index, uv)
    back, seen = cameras.project(index, origins + 3 * directions)
    assert seen.all()
    torch.testing.assert_close(back, uv, rtol=0, atol=1e-9)


def test_points_behind_beside_or_at_the_camera_are_not_seen():
    cameras = cameras_of((PIXELS, Lens.PERSPECTIVE, Distortion()), upright=True)
    uv, seen = cameras.project(0, torch.tensor([[0.1, 0.1, 1], [0.1, 0.1, -1], [1, 0, 1], [0, 0, 0], [0.1, 0, 0]]))
    assert seen.tolist() == [True, False, False, False, False]
    assert uv.isfinite().all()


@pytest.mark.parametrize(
    ("row", "x"),
    [(Distortion(k1=-0.1), math.sqrt(10)), (Distortion(k1=0.06, k2=-0.08), 1.95), (Distortion(d1=0.2), 30.0)],
)
def test_a_point_that_the_distortion_folds_into_the_picture_is_not_seen(row, x):
    folded = x * (1 + row.k1 * x**2 + row.k2 * x**4) / (1 + row.d1 * x**2)
    assert 0 < 520 * folded + 331 < 640
    cameras = cameras_of((PIXELS, Lens.PERSPECTIVE, row), upright=True)
    assert cameras.project(0, torch.tensor([[x, 0, 1], [0.3, 0, 1]]))[1].tolist() == [False, True]


@pytest.mark.parametrize("row", [Distortion(k1=-0.4), Distortion(k1=-0.4, p1=1e-3), Distortion(k1=1.5, k2=-3.0)])
def test_corners_past_the_fold_get_the_widest_ray_and_the_rest_stay_exact(row):
    cameras, uv = cameras_of((PIXELS, Lens.PERSPECTIVE, row), upright=True), with_corners(places(3000))
    radii = torch.linspace(0, 1.5, 100_000, dtype=torch.float64)
    widest, fold = (radii * (1 + row.k1 * radii**2 + row.k2 * radii**4)).max(0)
    observed = ((uv * uv.new_tensor(SIZE) - uv.new_tensor(PIXELS[2:])) / uv.new_tensor(PIXELS[:2])).norm(dim=1)
    inside, outside = observed < 0.98 * widest, observed > 1.02 * widest
    assert inside.any() and outside.any()

    directions = cameras.rays(0, uv)[1]
    torch.testing.assert_close(cameras.project(0, directions)[0][inside], uv[inside], rtol=0, atol=1e-6)
    tangent = directions[outside, :2].norm(dim=1) / directions[outside, 2]
    torch.testing.assert_close(tangent, radii[fold].expand_as(tangent), rtol=0, atol=0.01)


class Rig(nn.Module):
    def __init__(self):
        super().__init__()
        self.cameras = cameras_of(*EVERY_LENS).float()


def test_to_meta_reaches_every_tensor_of_cameras_in_a_users_module():
    cameras = Rig().to("meta").cameras
    assert {tensor.device.type for tensor in cameras.buffers()} == {"meta"}
    assert not any(isinstance(value, torch.Tensor) for value in vars(cameras).values())
    assert list(cameras.state_dict()) == ["poses", "intrinsics", "sizes", "distortion", "lens"]


def test_to_float64_reaches_every_tensor_of_cameras_in_a_users_module():
    cameras = Rig().to(torch.float64).cameras
    assert {tensor.dtype for tensor in cameras.buffers()} == {torch.float64, torch.int64}
    origins, directions = cameras.rays(4, places(20).float())
    assert origins.dtype == directions.dtype == torch.float64
    torch.testing.assert_close(directions, cameras_of(*EVERY_LENS).rays(4, places(20))[1], rtol=0, atol=1e-6)


def test_rays_and_projections_never_read_a_value_back():
    cameras, index = Rig().to("meta").cameras[2:], torch.zeros(4, 1, dtype=torch.int64, device="meta")
    directions = cameras.rays(index, torch.empty(4, 9, 2, device="meta"))[1]
    assert directions.shape == (4, 9, 3)
    assert cameras.project(index, directions)[1].shape == (4, 9)


def test_loading_a_state_dict_brings_its_lenses_even_into_a_copy():
    saved = cameras_of(*EVERY_LENS)
    blank = copy.deepcopy(Cameras.pinhole(poses(len(saved), seed=5), 60, (1, 1)))
    blank.load_state_dict(saved.state_dict())
    index, uv = torch.arange(len(saved))[:, None], places(len(saved), 9)
    assert torch.equal(blank.rays(index, uv)[1], saved.rays(index, uv)[1])


@pytest.mark.parametrize(("index", "first"), [(4, 4), (-2, 5), (slice(1, 3), 1), (torch.tensor([5, 0]), 5)])
def test_any_index_gives_cameras_that_cast_the_same_rays(index, first):
    cameras = cameras_of(*EVERY_LENS)
    assert torch.equal(cameras[index].rays(0, places(9))[1], cameras.rays(first, places(9))[1])


def test_a_lone_camera_is_repeated_along_new_poses():
    path = cameras_of(*EVERY_LENS)[1].with_poses(poses(3, seed=2))
    assert path.distortion[:, 0].tolist() == [-0.3] * 3
    assert torch.equal(path.poses, poses(3, seed=2))


def test_a_pinhole_has_its_field_of_view_and_square_pixels():
    cameras = Cameras.pinhole(torch.eye(4)[None, :3], 90, (200, 100))
    corner = cameras.rays(0, torch.ones(2))[1]
    torch.testing.assert_close(corner / corner[2], torch.tensor([1, 0.5, 1]))
    assert cameras.size(0) == (200, 100)


def test_rays_have_true_gradients_for_poses_and_places():
    cameras, index = cameras_of(*EVERY_LENS), torch.arange(len(EVERY_LENS))[:, None]
    inputs = cameras.poses.clone().requires_grad_(), places(len(cameras), 2).requires_grad_()
    assert torch.autograd.gradcheck(lambda pose, uv: cameras.with_poses(pose).rays(index, uv), inputs, fast_mode=True)


def test_projections_have_true_gradients():
    cameras, index = cameras_of(*EVERY_LENS), torch.arange(len(EVERY_LENS))[:, None]
    points = sum(cameras.rays(index, places(len(cameras), 2))).requires_grad_()
    assert torch.autograd.gradcheck(lambda points: cameras.project(index, points)[0], points, fast_mode=True)


def test_a_wrong_shape_or_an_unknown_lens_is_refused_by_name():
    good = cameras_of(PANORAMA).state_dict()
    with pytest.raises(UserError, match=r"poses has shape \[1, 4, 4\]"):
        Cameras(**good | {"poses": torch.eye(4)[None]})
    with pytest.raises(UserError, match="lens 7"):
        Cameras(**good | {"lens": torch.tensor([7])})
