"""What a run must not depend on: the held-out photographs, and the speed of the machine."""

import itertools
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import nerfcli
from nerfcli.data.synthetic import write_scene
from nerfcli.training import preparing, trainer
from nerfcli.training.step import Stepper


@pytest.mark.parametrize("scene", [{"depth": True, "points": 300}, {}], ids=["points and depth", "bare"])
def test_noise_in_place_of_the_test_photographs_changes_no_weight(train, tmp_path, scene):
    write_scene(tmp_path / "clean", "room", size=48, views=16, test_views=4, **scene)
    shutil.copytree(tmp_path / "clean", tmp_path / "noisy")
    capture, random = nerfcli.read_capture(tmp_path / "noisy"), np.random.default_rng(0)
    for files in (capture.files[index] for index in capture.indices("test")):
        Image.fromarray(random.integers(0, 256, (48, 48, 3), np.uint8)).save(files.image)
        if scene:
            Image.fromarray(random.integers(1, 9000, (48, 48), np.uint16)).save(files.depth)
    clean, noisy = (train(data=tmp_path / name, out=tmp_path / f"{name}-run") for name in ("clean", "noisy"))
    assert clean.config == noisy.config
    torch.testing.assert_close(clean.state_dict(), noisy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("seconds_per_step", [0.25, 1.0])
def test_a_budget_of_seconds_ends_on_time_and_every_schedule_stretches_to_it(train, monkeypatch, seconds_per_step):
    clock, step, reports, rates = SimpleNamespace(now=100.0), Stepper._optimize, [], []

    def timed(self, fraction, fused):
        clock.now += seconds_per_step
        rates.append(fraction)
        return step(self, fraction, fused)

    def watch(_, progress):
        reports.append(progress)
        clock.now += 1  # as a preview would

    for module in (trainer, preparing):
        monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"perf_counter": lambda: clock.now}))
    monkeypatch.setattr(Stepper, "_optimize", timed)
    train({"max_seconds": 30}, on_progress=watch)
    last = reports[-1]
    assert last.finished and 30 <= last.seconds <= 31 + seconds_per_step
    assert last.step * seconds_per_step + len(reports) - 1 == last.seconds
    assert all(report.fraction == min(1, report.seconds / 30) for report in reports)
    assert all(a <= b for a, b in itertools.pairwise(rates)) and rates[0] == 0 and rates[-1] > 0.4
