import shutil
import signal
from dataclasses import replace

import pytest

from nerfcli import checkpoint
from nerfcli.checkpoint.header import FILE_NAME
from nerfcli.geometry.similarity import rotation
from tests.viewer.browsing import MARKUP, PATIENCE, ROLLED, opened, running


@pytest.fixture(scope="module")
def pipeline(trained_run):
    pipeline = checkpoint.load(trained_run)
    names, cameras = list(pipeline.catalog.names), pipeline.cameras
    names[-2:] = "\udcff.png", MARKUP
    names[pipeline.catalog.splits.index("test")] = "DSCF5700.JPG"
    names[9:11] = "a/shot_56.png", "b/shot_5.png"
    pipeline.catalog = replace(pipeline.catalog, names=names)
    cameras.poses[ROLLED, :, :3] @= cameras.poses.new_tensor(rotation([0, 0, 30]))
    cameras.intrinsics[ROLLED, 2] = 0.42
    return pipeline


@pytest.fixture(scope="module")
def run(pipeline, trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewed") / "<b>run"
    folder.mkdir()
    shutil.copy(trained_run / "config.yaml", folder)
    checkpoint.save(folder / FILE_NAME, pipeline)
    return folder


@pytest.fixture(scope="module")
def url(run):
    with running("view", run) as (process, url):
        yield url
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 143
        assert "Traceback" not in process.stdout.read()


@pytest.fixture
def tab(browser, url):
    with opened(browser, url) as tab:
        yield tab
