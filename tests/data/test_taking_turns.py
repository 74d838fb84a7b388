"""Whole runs on a capture that does not fit in its memory."""

import pytest
import torch

import nerfcli
from nerfcli.checkpoint.header import read_header
from nerfcli.data.dataset import GIB


@pytest.fixture
def train(cli, demo_capture, tiny_config):
    """Trains with room for 4 of the 24 images. Returns the warnings, and how many turns have been taken."""

    def run(folder, steps, *options):
        budget = "--max-steps", steps, "--data.memory-gb", 4.5 * 64 * 64 * 4 / GIB, "--device", "cpu"
        status, _, errors = cli("train", demo_capture, "--out", folder, "--config", tiny_config, *budget, *options)
        assert status == 0, errors
        return errors, read_header(folder / "checkpoint.safetensors").numbers["image_swaps"]

    return run


def test_a_step_budget_gives_the_same_weights_although_images_load_in_the_background(train, tmp_path):
    assert train(tmp_path / "a", 12)[1] == train(tmp_path / "b", 12)[1] > 0
    first, second = (nerfcli.load(tmp_path / name).state_dict() for name in "ab")
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_run_too_short_for_every_image_says_so_and_resuming_goes_on_from_there(train, tmp_path):
    errors, swaps = train(tmp_path / "run", 12)
    assert f"before {21 - swaps} images had their turn" in errors
    assert train(tmp_path / "run", 15, "--resume")[1] > swaps
