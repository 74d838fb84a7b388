"""Procedural scenes, trained for a fixed number of steps and read back from disk."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nerfcli
from nerfcli.data.synthetic import Truth, write_scene
from tests.conftest import run_cli


@dataclass
class Trained:
    truth: Truth
    capture: Path
    run: Path

    def psnr(self):
        status, out, errors = run_cli("eval", self.run, "--json", "--device", "cpu")
        assert status == 0, errors
        return json.loads(out)["psnr"]

    def pictures(self, split):
        """Each view of a split, rendered, by its frame's name."""
        pipeline = nerfcli.load(self.run, device="cpu")
        frames = enumerate(zip(pipeline.catalog.names, pipeline.catalog.splits, strict=True))
        return {name: pipeline.render(index) for index, (name, its_split) in frames if its_split == split}

    def depth_error(self):
        """The mean distance, along the test rays that meet a surface, from the rendered surface to the true one."""
        pairs = [(picture.depth.numpy(), self.truth.depths[name]) for name, picture in self.pictures("test").items()]
        return np.concatenate([np.abs(found - true)[true > 0] for found, true in pairs]).mean()


def train_scene(folder, kind, *options, steps=400, size=48, test_views=8, **scene):
    """`options` go to `nerfcli train`, and `scene` to `write_scene`."""
    capture, run = folder / "capture", folder / "run"
    truth = write_scene(capture, kind, size=size, test_views=test_views, **scene)
    fixed = "--out", run, "--max-steps", steps, "--device", "cpu", "--checkpoint.previews", 0
    status, _, errors = run_cli("train", capture, *fixed, *options)
    assert status == 0, errors
    return Trained(truth, capture, run)
