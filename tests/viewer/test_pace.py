"""How the viewer spends time, on a clock that only rendering and the test move."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from nerfcli.viewer import screen, viewer
from nerfcli.viewer.viewpoint import Sight, Viewpoint


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    perf_counter = monotonic


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (screen, viewer):
        monkeypatch.setattr(module, "time", clock)
    return clock


def test_the_picture_is_small_while_the_camera_moves_and_whole_at_rest(clock):
    def paint(pipeline, camera, size, crop=None):
        width, height = crop[2:] if crop else size
        clock.now += width * height / 200_000
        return torch.zeros(height, width, 3, dtype=torch.uint8), torch.ones(height, width)

    look, client = SimpleNamespace(paint=paint, scaled_to=lambda *_: look), MagicMock()
    stage = MagicMock(weights_change=False)
    stage.pipeline.frame.scale = 1.0
    shown = screen.Screen(client, stage)
    for step in range(20):
        sight = Sight(Viewpoint((1, 0, 0, 0), (step, 0, 0), 60, 1), (900, 600))
        shown.advance(sight, look, True)
    assert np.prod(client.scene.set_background_image.call_args.args[0].shape[:2]) == pytest.approx(14_000, rel=0.05)
    clock.now += 1
    before = clock.now
    while shown.advance(sight, look, True):
        assert clock.now - before < 0.1
        before = clock.now
    assert client.scene.set_background_image.call_args.args[0].shape == (600, 900, 3)


@pytest.mark.parametrize(("round_seconds", "slice_seconds"), [(0.01, 0.07), (0.5, 0.07), (0.05, 2.0), (30, 0.07)])
def test_a_busy_page_takes_a_bounded_share_of_training(clock, monkeypatch, tmp_path, round_seconds, slice_seconds):
    def paint():
        clock.now += slice_seconds
        return True

    monkeypatch.setattr(viewer, "Viewer", lambda *_: SimpleNamespace(paint=paint, attend=lambda: None))
    watcher = viewer.TrainingViewer(MagicMock(), tmp_path)
    for _ in range(2000):
        clock.now += round_seconds
        watcher.after_round(None, 0.5, "")
    viewing = clock.now - 2000 * round_seconds
    assert 10 * slice_seconds < viewing <= 0.2 * clock.now + slice_seconds
