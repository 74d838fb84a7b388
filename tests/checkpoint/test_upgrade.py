"""Each test plays a later release, which saves something that the files of format 1 lack."""

import re
import shutil
from dataclasses import field, make_dataclass, replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import nerfcli
from nerfcli import checkpoint, config
from nerfcli.checkpoint import header, upgrade
from nerfcli.checkpoint.upgrade import Upgrade
from nerfcli.config import changes
from nerfcli.pipeline import Pipeline

ROOT = Path(__file__).parents[2]
RUN = Path(__file__).parent / "format_1/object-run.safetensors"
MODEL = RUN.with_name("unbounded-model-8-bits.safetensors")


@pytest.fixture
def release(monkeypatch):
    return lambda **added: monkeypatch.setattr(upgrade, "UPGRADES", [*upgrade.UPGRADES, Upgrade(**added)])


@pytest.fixture
def new_automatic_key(monkeypatch):
    """Adds render.haze to the config."""
    haze = ("haze", config.Share | None, field(default=None))
    render = make_dataclass("RenderConfig", [haze], bases=(config.RenderConfig,), frozen=True, kw_only=True)
    section = ("render", render, field(default_factory=render))
    grown = make_dataclass("Config", [section], bases=(config.Config,), frozen=True, kw_only=True)
    for module in (changes, header):
        monkeypatch.setattr(module, "Config", grown)
    for cached in (changes.key_kinds, changes._annotations):
        cached.cache_clear()
    yield
    for cached in (changes.key_kinds, changes._annotations):
        cached.cache_clear()


def test_without_an_upgrade_a_new_automatic_key_refuses_an_old_file(new_automatic_key):
    with pytest.raises(nerfcli.UserError, match=r"no render\.haze"):
        nerfcli.load(RUN)


@pytest.mark.parametrize("file", [RUN, MODEL])
def test_an_upgrade_gives_an_old_file_a_key(release, request, file):
    before = nerfcli.load(file).render(-1, 16).color
    request.getfixturevalue("new_automatic_key")
    release(settings={"render.haze": 0.25})
    pipeline = nerfcli.load(file)
    assert pipeline.config.render.haze == 0.25
    assert torch.equal(pipeline.render(-1, 16).color, before)


def test_a_file_of_the_new_format_keeps_its_own_value_and_the_old_release_says_that_it_is_newer(
    new_automatic_key, release, monkeypatch, tmp_path
):
    release(settings={"render.haze": 0.0})
    pipeline = nerfcli.load(RUN)
    pipeline.config = replace(pipeline.config, render=replace(pipeline.config.render, haze=0.75))
    checkpoint.save(tmp_path / "new.safetensors", pipeline)
    assert nerfcli.load(tmp_path / "new.safetensors").config.render.haze == 0.75
    monkeypatch.setattr(upgrade, "UPGRADES", upgrade.UPGRADES[:-1])
    with pytest.raises(nerfcli.UserError, match="is from a newer release"):
        nerfcli.load(tmp_path / "new.safetensors")


def test_an_upgrade_gives_an_old_file_a_tensor(release, monkeypatch):
    build = Pipeline.__init__

    def with_a_shutter(self, *arguments, **options):
        build(self, *arguments, **options)
        self.register_buffer("shutter", torch.zeros(len(self.cameras)))

    monkeypatch.setattr(Pipeline, "__init__", with_a_shutter)
    with pytest.raises(nerfcli.UserError, match="shutter is missing"):
        nerfcli.load(MODEL)
    release(tensors={"shutter": lambda catalog: torch.ones(len(catalog.names))})
    assert nerfcli.load(MODEL).shutter.all()


def test_an_old_run_has_its_training_state_and_an_old_model_has_none():
    state = checkpoint.load_training(RUN)
    assert "log_gain" in state.tensors and state.numbers["step"] > 0
    with pytest.raises(nerfcli.UserError, match="exported model"):
        checkpoint.load_training(MODEL)


def test_a_file_that_lacks_what_an_upgrade_reads_is_damaged(tmp_path):
    with safe_open(RUN, "pt") as file:
        metadata = file.metadata() | {"crc32": "{}"}
    del metadata["config"]
    save_file(load_file(RUN), tmp_path / "cut.safetensors", metadata)
    with pytest.raises(nerfcli.UserError, match="damaged: it has no config"):
        nerfcli.load(tmp_path / "cut.safetensors")


def test_opening_an_old_run_leaves_its_file_alone_and_finds_no_losses(tmp_path):
    copy = Path(shutil.copy(RUN, tmp_path))
    assert nerfcli.load(copy).loss_names == ()
    assert copy.read_bytes() == RUN.read_bytes()


def test_nothing_advises_installing_nerfcli_by_a_name_that_is_not_ours_on_pypi():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("nerfcli/**/*.py")]
    advice = re.compile(r"""pip install( +-[-\w]+)* +["']?nerfcli|nerfcli\[\w+\]""")
    assert [file.name for file in files if advice.search(file.read_text(encoding="utf-8"))] == []
