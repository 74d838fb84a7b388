"""Training and rendering through the CUDA back end."""

import itertools
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import imageio.v3 as imageio
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import nerfcli
from nerfcli.data.synthetic import write_scene
from nerfcli.ops import backends, cards, cuda
from nerfcli.ops.cuda import fused
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.training import optimizer, trainer
from nerfcli.training.step import Stepper

ROOT = Path(__file__).parents[3]
TINY = {
    "max_steps": 12,
    "field": {
        "num_levels": 4,
        "finest_resolution": 64,
        "log2_hashmap_size": 12,
        "density_width": 16,
        "color_width": 16,
    },
    "render": {"steps": 64, "occupancy_resolution": 64},
    "train": {"batch_samples": 2048},
}
EVERY_LOSS = TINY | {"train": TINY["train"] | {"appearance": True, "refine_poses": True}}
DEVICES = [pytest.param("cpu", id="host"), pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def room_capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures") / "room"
    write_scene(folder, "room", size=32, views=12, test_views=2, depth=True, points=200, intruder=True, lens="fisheye")
    return folder


@pytest.fixture
def train(request, tmp_path, demo_capture):
    """Returns the pipeline and each round's loss. On the CPU, the native back end is the CUDA kernels on the host."""
    numbers = itertools.count()

    def run(config=TINY, capture=demo_capture, device="cpu", backend="native", **options):
        if (device, backend) == ("cpu", "native"):  # and never otherwise: it would take the place of a real card
            request.getfixturevalue("host")
        losses = []
        options |= {
            "out": tmp_path / str(next(numbers)),
            "on_progress": lambda _, progress: losses.append(progress.loss),
        }
        return nerfcli.train(capture, config, device=device, backend=backend, **options), losses

    return run


def around_each(method, patch, wrapper):
    step = getattr(Stepper, method)
    patch.setattr(Stepper, method, lambda self, *args, **keys: wrapper(self, lambda: step(self, *args, **keys)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("half", "tolerance"), [(False, 2e-3), (True, 2e-2)], ids=["fp32", "fp16"])
def test_the_demo_scene_trains_to_the_same_loss_as_with_the_twins(train, monkeypatch, device, half, tolerance):
    monkeypatch.setattr(cuda.CudaBackend, "tuning", replace(cuda.CudaBackend.tuning, half=half, steps_in_a_round=16))
    monkeypatch.setattr(cards, "REFERENCE", replace(cards.REFERENCE, steps_in_a_round=16))
    monkeypatch.setattr(backends, "_native", backends._native.__wrapped__)  # a cached one would keep its tuning
    # A count of rays that followed the samples could be tipped by rounding, and all later draws with it.
    monkeypatch.setattr(trainer, "MIN_RAYS", 480)
    hasty = {"batch_samples": 256, "learning_rate": 0.1, "network_learning_rate": 0.01}
    config = TINY | {"max_steps": 79, "train": hasty | {"coarse_to_fine": False, "error_sampling": False}}
    if not half:  # so could the choice of the samples that are shaded
        config["render"] = TINY["render"] | {"shaded_samples": 0}
    (_, expected), (_, found) = (train(config, device=device, backend=it) for it in ("reference", "native"))
    assert expected[-1] < expected[0] / 2
    # Adam magnifies rounding as it goes, so only the rounds of the first 47 steps can agree closely.
    assert found[:-2] == pytest.approx(expected[:-2], rel=tolerance)
    assert found == pytest.approx(expected, rel=2e-2)


def test_a_contracted_scene_with_every_loss_trains_to_the_same_loss_as_with_the_twins(train, room_capture, monkeypatch):
    monkeypatch.setattr("nerfcli.training.step.STEPS_BEFORE_REFINING_POSES", 2)
    (_, expected), (_, found) = (train(EVERY_LOSS, room_capture, backend=it) for it in ("reference", "native"))
    assert found == pytest.approx(expected, rel=2e-2)


class Products(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.mm.default:
            self.dtypes.add(args[0].dtype)
        return op(*args, **(kwargs or {}))


class Subclass(nerfcli.GridField):
    pass


class OtherDesign(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.inner = nerfcli.GridField(config)

    def forward(self, points, directions):
        return self.inner(points, directions)


@pytest.mark.parametrize(("own", "dtype"), [(Subclass, torch.float16), (OtherDesign, torch.float32)])
def test_of_users_fields_only_a_grid_fields_mlps_run_in_half_precision(train, monkeypatch, own, dtype):
    products = Products()

    def watched(_, step):
        with products:
            return step()

    around_each("steps", monkeypatch, watched)
    train(TINY | {"max_steps": 2}, field=own(nerfcli.read_config(TINY).field))
    assert products.dtypes == {dtype}


def test_a_step_makes_few_launches_and_a_round_waits_for_the_card_once(tiny_config):
    options, steps = (
        ("--config", str(tiny_config), "--steps", "257", "--rounds", "1"),
        cuda.CudaBackend.tuning.steps_in_a_round,
    )
    results = json.loads(run_python("scripts/gpu_counts.py", "--json", *options))
    assert set(results) == {"object", "unbounded", "corrected"}
    for name, counts in results.items():
        assert 11 < counts["launches"] <= {"object": 20, "unbounded": 30, "corrected": 35}[name]
        counts["in_a_round"]["read_backs"].pop("nonzero", 0)  # the plain lines, in the rounds that stock up on them
        assert counts["in_a_round"]["read_backs"] == {"_to_copy": 1} and counts["table_passes"] == 1
        assert 0.8 < counts["density_ratio"] <= 1.2
        assert counts["in_a_round"]["launches"]["dense_corners"] == 1
    assert results["corrected"]["in_a_round"]["launches"]["ray_gradient"] == steps


@pytest.mark.gpu
def test_on_a_card_a_step_never_waits(train, room_capture, monkeypatch):
    def strict(_, step):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr("nerfcli.training.step.STEPS_BEFORE_REFINING_POSES", 2)
    train(EVERY_LOSS, room_capture, "cuda")  # so that the kernels and each layout are on the device
    around_each("steps", monkeypatch, strict)
    train(EVERY_LOSS, room_capture, "cuda")


@pytest.mark.parametrize("device", DEVICES)
def test_the_half_copy_follows_the_table_even_when_a_user_changes_it(train, monkeypatch, device):
    def checked(stepper, step):
        table = stepper.pipeline.field.encoder.embeddings
        if stepper.number == 5:
            table.detach().mul_(2)
        result = step()
        assert torch.equal(stepper.optimizer.slots["field.encoder.embeddings"].half, table.half())
        return result

    around_each("steps", monkeypatch, checked)
    train(device=device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("own", [None, Subclass])
def test_an_overflow_skips_the_whole_step_and_training_goes_on_with_a_smaller_scale(train, monkeypatch, device, own):
    monkeypatch.setattr(optimizer, "FIRST_SCALE", 2.0**30)
    monkeypatch.setattr(optimizer, "MAX_SCALE", 2.0**30)
    history = []

    def recorded(stepper, step):
        state = [*stepper.pipeline.field.parameters(), *stepper.optimizer.state().values()]
        before, scale = [tensor.clone() for tensor in state], float(stepper.loss_scale.scale)
        result = step()
        assert all(tensor.isfinite().all() for tensor in state)
        changed = {not torch.equal(*pair) for pair in zip(before, state, strict=True)}
        history.append((changed, float(stepper.loss_scale.scale) / scale))
        return result

    around_each("_optimize", monkeypatch, recorded)
    train(TINY | {"max_steps": 20}, device=device, field=own)
    assert history[0] == ({False}, 0.5) and ({True}, 1.0) in history
    assert all(entry in (({False}, 0.5), ({True}, 1.0)) for entry in history)


def test_changing_resolution_crop_or_batch_size_compiles_nothing(train, monkeypatch):
    monkeypatch.setattr("nerfcli.ops.cuda.cache.read", lambda path: None)
    pipeline, _ = train()
    compiles = LIBRARY.compiles
    for resolution, crop in [(16, None), ((37, 21), None), (200, nerfcli.Crop(90, 90, 11, 7))]:
        assert pipeline.render(0, resolution, crop).opacity.any()
    train(TINY | {"max_steps": 3, "downscale": 2, "train": {"batch_samples": 777}})
    assert LIBRARY.compiles == compiles > 0


def test_running_out_of_memory_while_rendering_shrinks_the_chunk(train, monkeypatch):
    pipeline, _ = train()
    whole, march, refusals = pipeline.render(0).color, fused.Call.march, []

    def march_in_little_memory(call, *rest):
        if call.count > 600:
            refusals.append(call.count)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return march(call, *rest)

    monkeypatch.setattr(fused.Call, "march", march_in_little_memory)
    torch.testing.assert_close(pipeline.render(0).color, whole, rtol=0, atol=2e-3)
    assert refusals


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"),
    ],
)
def test_running_out_of_memory_while_training_names_the_option(
    host, cli, demo_capture, tiny_config, tmp_path, monkeypatch, error
):
    def march(*_):
        raise error

    monkeypatch.setattr(fused.Call, "march", march)
    status, _, errors = cli("train", demo_capture, "--out", tmp_path, "--config", tiny_config, "--device", "cpu")
    assert status == 1 and "The GPU's memory ran out" in errors and "--train.batch-samples" in errors


def run_python(*arguments, folder=ROOT, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_every_command_works_on_a_card_and_runs_cross_devices(demo_capture, room_capture, tiny_config, tmp_path):
    for name, target in {"demo": demo_capture, "room": room_capture, "tiny.yaml": tiny_config}.items():
        (tmp_path / name).symlink_to(target)
    model = "--config tiny.yaml --render.occupancy-threshold 0.001"
    tiny, past_the_fog = f"{model} --max-steps 6", f"{model} --max-steps 40"  # fog has no surface to export
    on_the_card = [
        "doctor",
        "train demo --out object --resume --max-steps 9",
        f"train room --out inside {past_the_fog} --train.appearance --train.refine-poses --data.memory-gb 0.00002",
        f"train demo --out slow {tiny} --backend reference",
        "eval object --out on-card --views 1 --depth",
        "eval inside --resolution 16 --crop 1 1 12 12",
        "export points inside --out points.ply --count 500 --resolution 16",
        "export mesh object --out mesh.glb --resolution 16",
        "export video object --out video.gif --frames 2 --resolution 16",
        "export cameras inside --out cameras.json",
        "export model object --out model.safetensors",
    ]
    lines = [
        f"train demo --out object {tiny} --device cpu --backend reference",
        *(f"{line} --device cuda" for line in on_the_card),
        "eval object --out on-host --views 1 --device cpu --backend reference",
        "train room --out inside --resume --max-steps 42 --device cpu --backend reference",
    ]
    run_python("-m", "tests.ops.cuda.pretend_card", *lines, folder=tmp_path, TORCH_HOME=str(tmp_path))
    on_card, on_host = (imageio.imread(next(tmp_path.glob(f"{it}/*/*.png"))) for it in ("on-card", "on-host"))
    assert on_host.std() > 1 and abs(on_card.astype(int) - on_host).max() <= 2
