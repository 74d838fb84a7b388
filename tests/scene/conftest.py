from dataclasses import dataclass
from functools import cache

import pytest

from nerfcli.config import DataConfig, SceneConfig
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.data.reading import read_capture
from nerfcli.data.synthetic import Truth, write_scene
from nerfcli.geometry.frame import SceneFrame
from nerfcli.scene.fit import fit_scene
from nerfcli.scene.support import carve_support


@dataclass
class Shot:
    """A procedural capture, as training would load it."""

    capture: Capture
    dataset: Dataset
    truth: Truth

    def fit(self, **overrides):
        return fit_scene(self.capture, self.dataset, SceneConfig(**overrides))

    def carve(self, **overrides):
        frame = SceneFrame(self.fit(**overrides))
        return frame, carve_support(self.capture, self.dataset, frame)


@pytest.fixture(scope="session")
def shoot(tmp_path_factory):
    """`write_scene`, loaded. `edit` may change the folder first."""

    @cache
    def shot(kind, edit=None, **options):
        folder = tmp_path_factory.mktemp(kind)
        truth = write_scene(folder, kind, **{"size": 48, "test_views": 1} | options)
        if edit:
            edit(folder)
        capture = read_capture(folder)
        return Shot(capture, Dataset(capture, capture.indices("train"), DataConfig(), 1), truth)

    return shot
