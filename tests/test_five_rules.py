"""The five rules of docs/architecture.md, each of which comes from a bug that another project shipped."""

import copy
import sys

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close

import nerfcli
from nerfcli import Crop, Dataset, GridEncoder, PixelSampler, RaySampler
from nerfcli.config import DataConfig
from nerfcli.data.dataset import GIB
from nerfcli.data.synthetic import write_scene
from nerfcli.ops import cpu
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.examples import uniform
from nerfcli.ops.grid_layout import packed_levels
from nerfcli.rendering.renderer import Occupancy
from tests.data.photographs import capture_of_arrays, noise
from tests.ops.cuda.host import on_the_host


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_config):
    folder = tmp_path_factory.mktemp("five-rules")
    write_scene(folder / "capture", "spheres", size=200, views=8, test_views=1)
    config = nerfcli.read_config(tiny_config, {"max_steps": 150})
    nerfcli.train(folder / "capture", config, out=folder / "run", device="cpu")
    return folder / "run"


@pytest.fixture
def pipeline(run):
    return nerfcli.load(run)


def shrunk(picture):
    return nn.functional.adaptive_avg_pool2d(picture.color.permute(2, 0, 1), 40)


@pytest.mark.parametrize("resolution", [(800, 800), (640, 360)])
def test_what_can_be_regenerated_is_not_state_so_weights_render_at_any_resolution(pipeline, resolution):
    trained, other = pipeline.render(0), pipeline.render(0, resolution)
    assert trained.color.shape == (200, 200, 3) and other.color.shape == (*resolution[::-1], 3)
    assert shrunk(trained).std() > 0.1 and (shrunk(other) - shrunk(trained)).abs().mean() < 0.003


def test_what_can_be_regenerated_is_not_state_so_no_grid_is_saved(run, pipeline):
    with safe_open(run / "checkpoint.safetensors", "pt") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    assert not any({200, 200 * 200} & set(shape) for shape in shapes.values())
    weights = {f"field.{name}" for name, _ in pipeline.field.named_parameters()}
    others = {name for name in shapes if not name.startswith(("training", "cameras."))} - weights
    assert others == {"renderer.occupancy.support", "renderer.threshold"}


@pytest.mark.parametrize("shape", [(200, 200, 2), (7,), ()])
def test_what_can_be_regenerated_is_not_state_so_a_stale_grid_of_any_shape_is_dropped(run, pipeline, shape):
    names = ("ray_sampler._xy_grid", "field.encoder.offsets", "renderer.occupancy.bits")
    other = nerfcli.load(run)
    other.field.density_network.weights.detach().zero_()
    other.renderer.set_support(torch.zeros(64, 64, 64, dtype=torch.bool))
    other.load_state_dict(pipeline.state_dict() | dict.fromkeys(names, torch.zeros(shape)), strict=True)
    assert torch.equal(other.render(0).color, pipeline.render(0).color)
    with pytest.raises(RuntimeError, match="Unexpected key"):
        other.load_state_dict(pipeline.state_dict() | {"ray_sampler.other": torch.zeros(shape)}, strict=True)


def every_tensor(value):
    """Found by attribute, so that one which torch does not know about is found too."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in every_tensor(part)]
    return every_tensor(vars(value)) if isinstance(value, nn.Module) else []


@pytest.mark.parametrize("target", ["meta", torch.float64])
def test_cameras_are_a_module_so_to_reaches_them_in_a_pipeline_and_in_a_users_module(pipeline, target):
    own = nn.Module()
    own.cameras = copy.deepcopy(pipeline.cameras)
    wanted = torch.zeros(1).to(target)
    for holder in (pipeline.to(target), own.to(target)):
        tensors = every_tensor(holder)
        assert len(tensors) >= 5 and {tensor.device for tensor in tensors} == {wanted.device}
        assert {tensor.dtype for tensor in tensors if tensor.is_floating_point()} == {wanted.dtype}
    assert pipeline.device == wanted.device


def test_cameras_are_a_module_so_a_pipeline_cast_to_float64_renders_the_same_picture(pipeline):
    crop = Crop(70, 70, 60, 60)
    single, double = pipeline.render(0, crop=crop).color, pipeline.double().render(0, crop=crop).color
    assert double.dtype == torch.float64 and single.std() > 0.1 and (double - single).abs().mean() < 2e-3


def test_a_sampled_pixel_names_its_true_camera(tmp_path):
    images = [noise(12, 16, 3, seed=index) for index in range(20)]
    capture = capture_of_arrays(tmp_path, images)
    capture.cameras.poses[:, 0, 3] = torch.arange(20)
    shuffled, seen = np.random.default_rng(0).permutation(20)[:15].tolist(), set()
    dataset = Dataset(capture, shuffled, DataConfig(memory_gb=5.5 * images[0].size / GIB))
    sampler = PixelSampler(dataset, torch.Generator().manual_seed(0))
    for _ in range(15):
        batch = sampler.draw(40)
        assert len(batch.camera) < 5
        origins = RaySampler()(capture.cameras, batch.camera, batch.uv).origins.view(*batch.weight.shape, 3)
        assert (origins[..., 0] == batch.camera).all()
        x, y = (batch.uv * torch.tensor([16, 12])).long().numpy().transpose(2, 0, 1)
        photographed = np.stack(images)[batch.camera.numpy(), y, x]
        np.testing.assert_allclose(batch.pixels.color * 255, photographed, atol=1e-4)
        seen.update(batch.camera.flatten().tolist())
        dataset.rotate()
    assert seen == set(shuffled)


@pytest.fixture(
    params=["cpu", pytest.param("cuda", marks=pytest.mark.skipif(sys.platform != "linux", reason="needs NVRTC"))]
)
def loaded_kernels(request, tmp_path):
    """A function that says which kernels there are so far. The CUDA kernels run on the host."""
    if request.param == "cpu":
        yield lambda: cpu.modules.kernels()
        return
    with on_the_host(tmp_path):
        yield lambda: LIBRARY.compiles


def test_resolution_and_crop_are_values_never_code(pipeline, loaded_kernels, monkeypatch):
    def built():
        return loaded_kernels(), packed_levels.cache_info().misses, [it.data_ptr() for it in every_tensor(pipeline)]

    pipeline.render(0, 8, antialias=False)
    before = built()
    monkeypatch.delattr(Occupancy, "update")
    wholes = {size: pipeline.render(0, size, antialias=False).color for size in ((48, 48), (64, 36))}
    assert pipeline.render(0, (21, 13)).color.shape == (13, 21, 3) and built() == before
    for step, (size, whole) in enumerate([*wholes.items()] * 8):
        x, y, width, height = crop = Crop(2 * step, 16 - step, 17 - step, 1 + step)
        part = pipeline.render(0, size, crop, antialias=False).color
        assert_close(part, whole[y : y + height, x : x + width], rtol=0, atol=1e-3)
    assert built() == before and whole.std() > 0.1


def test_the_grid_encoder_is_torch_ngps_in_its_rows():
    assert len(GridEncoder().embeddings) == 7_131_240
    encoder = GridEncoder(desired_resolution=2048)
    assert encoder.embeddings.shape == (6_119_864, 2)
    assert encoder.offsets.diff().tolist() == [4920, 13824, 32768, 85184, 216000] + [2**19] * 11


@pytest.mark.parametrize("options", [{}, {"gridtype": "tiled", "align_corners": True, "interpolation": "smoothstep"}])
def test_the_grid_encoder_is_torch_ngps_with_true_gradients_for_table_and_inputs(options):
    encoder = GridEncoder(num_levels=2, base_resolution=2, desired_resolution=9, log2_hashmap_size=5, **options)
    inputs, table = uniform(5, 3, low=-1), uniform(*encoder.embeddings.shape, low=-1, seed=1)
    assert torch.autograd.gradcheck(
        lambda inputs, table: functional_call(encoder, {"embeddings": table}, inputs),
        (inputs.double().requires_grad_(), table.double().requires_grad_()),
    )
