"""A user's own samplers and renderer."""

import pytest
import torch

import nerfcli
from nerfcli.training.step import Stepper


class LeftHalf(nerfcli.PixelSampler):
    def draw(self, count, batches=1):
        batch = super().draw(count, batches)
        batch.uv[..., 0] /= 2
        return batch


class Shortened(nerfcli.RaySampler):
    def forward(self, cameras, index, uv):
        rays = super().forward(cameras, index, uv)
        rays.far = rays.origins.norm(dim=1)  # at the middle of the box
        return rays


class Grey(nerfcli.VolumeRenderer):
    def forward(self, *arguments, **options):
        rendered = super().forward(*arguments, **options)
        return rendered._replace(color=rendered.color.mean(1, keepdim=True).expand(-1, 3))


@pytest.fixture
def fused_batches(monkeypatch):
    batches, fused = [], Stepper.fused
    monkeypatch.setattr(Stepper, "fused", lambda it, batch, *rest: batches.append(batch) or fused(it, batch, *rest))
    return batches


def test_own_samplers_feed_every_step_of_the_fused_op(train, fused_batches, demo_capture):
    train({"max_steps": 40}, pixel_sampler=LeftHalf, ray_sampler=Shortened)
    assert len(fused_batches) == 40
    dataset = nerfcli.Dataset(capture := nerfcli.read_capture(demo_capture), range(len(capture)))
    for batch in fused_batches:
        assert batch.pixels.uv[:, 0].max() < 0.5 and torch.equal(batch.rays.far, batch.rays.origins.norm(dim=1))
        assert torch.equal(batch.pixels.color, dataset.store.read_at(batch.pixels.camera, batch.pixels.uv).color)


def test_an_own_renderer_is_in_every_step_and_picture_and_is_restored(train, fused_batches, tmp_path, caplog):
    colors = []
    spy = {"spy": lambda step: colors.append(step.rendered.color) or torch.zeros(())}
    pipeline = train({"max_steps": 20}, renderer=Grey, losses=spy)
    assert len(colors) == 20 and not any(color.std(1).any() for color in colors)
    assert torch.equal(nerfcli.load(tmp_path / "run", renderer=Grey).render(0).color, pipeline.render(0).color)
    assert "Grey" not in caplog.text and nerfcli.load(tmp_path / "run").render(0).color.std(2).any()
    assert "trained with tests.training.test_parts:Grey, but is drawn with VolumeRenderer" in caplog.text
    train({"max_steps": 2}, renderer=Grey, out=tmp_path / "alone")
    assert not fused_batches


def test_a_run_is_resumed_only_with_its_own_parts(train, tmp_path):
    train({"max_steps": 2}, pixel_sampler=LeftHalf)
    assert "pixel_sampler" in (tmp_path / "run/config.yaml").read_text().splitlines()[0]
    with pytest.raises(nerfcli.UserError, match="another pixel_sampler: the run has LeftHalf"):
        train({"max_steps": 4}, resume=True)
    assert train({"max_steps": 4}, resume=True, pixel_sampler=LeftHalf).part_names.keys() == {"pixel_sampler"}


def test_an_instance_or_a_part_with_parameters_is_refused(train):
    class Learning(nerfcli.RaySampler):
        def __init__(self):
            super().__init__()
            self.shift = torch.nn.Parameter(torch.zeros(3))

    with pytest.raises(nerfcli.UserError, match="ray_sampler must be a class"):
        train(ray_sampler=Shortened())
    with pytest.raises(nerfcli.UserError, match="Learning has parameters"):
        train(ray_sampler=Learning)
