"""Files that a release wrote keep opening. Never write those in format_1/ again: a later format gets its own folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import nerfcli
from nerfcli.checkpoint import load_training
from nerfcli.ops.staged import Backend
from nerfcli.training.optimizer import SparseAdam

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(
    ("name", "camera"),
    [
        ("format_1/object-run", -1),
        ("format_1/unbounded-model-8-bits", -1),
        ("format_2/sky-run", 5),
        ("format_3/lattice-run", 5),
        ("format_4/shadow-run", 5),
    ],
)
def test_a_file_of_each_format_renders_its_picture(name, camera, backend):
    pipeline = nerfcli.load(FORMAT_1.parent / f"{name}.safetensors", backend=backend)
    expected = np.asarray(Image.open(FORMAT_1.parent / f"{name}.png")) / 255
    error = np.abs(pipeline.render(camera).color.numpy() - expected)
    assert expected.std() > 0.1
    assert error.mean() < 0.003 and np.quantile(error, 0.99) < 0.02


def test_a_run_of_format_4_keeps_its_shadow_and_the_names_of_its_parts():
    pipeline = nerfcli.load(FORMAT_1.parent / "format_4/shadow-run.safetensors")
    assert pipeline.shadow.shades.min() < 0.6 * 255
    assert pipeline.part_names == {"pixel_sampler": "Sampler"}


def test_a_run_of_format_1_resumes(cli, demo_capture, tmp_path):
    shutil.copy(FORMAT_1 / "object-run.safetensors", tmp_path / "checkpoint.safetensors")
    steps, before = load_training(tmp_path).numbers["step"], nerfcli.load(tmp_path).render(-1).color
    status, _, errors = cli("train", demo_capture, "--out", tmp_path, "--resume", "--max-steps", steps + 4)
    assert status == 0, errors
    assert load_training(tmp_path).numbers["step"] == steps + 4
    assert 0 < (nerfcli.load(tmp_path).render(-1).color - before).abs().mean() < 0.01


def test_a_table_of_format_3_resumes_with_the_mean_of_each_rows_squares():
    saved, name = (
        load_training(FORMAT_1.parent / "format_3/lattice-run.safetensors").tensors,
        "field.encoder.embeddings",
    )
    squares, optimizer = saved[f"square.{name}"], SparseAdam(Backend(torch.device("cpu")))
    optimizer.add(name, torch.zeros_like(squares), 1.0, is_table=True)
    optimizer.restore(saved)
    assert squares.any() and squares.shape[1] == 4
    torch.testing.assert_close(optimizer.state(), {f"square.{name}": squares.mean(1)}, atol=0, rtol=1e-6)
