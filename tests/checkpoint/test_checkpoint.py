import json
import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import nerfcli
from nerfcli.checkpoint import load_training
from nerfcli.checkpoint.upgrade import current_format
from nerfcli.config.changes import key_kinds
from nerfcli.data.synthetic import write_scene

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
TABLE = "field.encoder.embeddings"


class Forger:
    """Writes altered copies of a checkpoint with the safetensors library, and without checksums."""

    def __init__(self, run, folder):
        self.original, self.path = run / "checkpoint.safetensors", folder / "forged.safetensors"
        self.tensors = load_file(self.original)
        with safe_open(self.original, "pt") as file:
            self.metadata = file.metadata()

    def __call__(self, tensors=None, config=None, **metadata):
        if config:
            metadata["config"] = json.dumps(json.loads(self.metadata["config"]) | config)
        tensors = {name: value for name, value in (self.tensors | (tensors or {})).items() if value is not None}
        save_file(tensors, self.path, self.metadata | {"crc32": "{}"} | metadata)
        return self.path


@pytest.fixture(scope="module")
def forge(tiny_run, tmp_path_factory):
    return Forger(tiny_run, tmp_path_factory.mktemp("forged"))


def test_the_library_reads_the_file_and_its_metadata_holds_the_version_and_the_config(forge, tiny_run):
    assert forge.metadata["format_version"] == "4"
    assert nerfcli.read_config(json.loads(forge.metadata["config"])) == nerfcli.read_config(tiny_run / "config.yaml")
    own = {name: tensor for name, tensor in forge.tensors.items() if not name.startswith("training/")}
    torch.testing.assert_close(own, dict(nerfcli.load(tiny_run).state_dict()), rtol=0, atol=0)
    assert forge.tensors[f"training/square.{TABLE}"].any()


def test_what_can_be_regenerated_is_not_saved_and_no_shape_depends_on_an_images_size(forge, tiny_config, tmp_path):
    write_scene(tmp_path / "capture", "demo", size=37, views=24, test_views=4)
    other = nerfcli.read_config(tiny_config, {"max_steps": 1, "render.occupancy_resolution": 128})
    nerfcli.train(tmp_path / "capture", other, out=tmp_path / "run")
    shapes = {name: tensor.shape for name, tensor in load_file(tmp_path / "run/checkpoint.safetensors").items()}
    assert shapes == {name: tensor.shape for name, tensor in forge.tensors.items()}
    assert not [name for name in shapes if name.endswith(("offsets", "grid", "bits", "gaps", "bounds"))]


def test_a_stale_pixel_grid_in_the_file_is_dropped(forge, tiny_run):
    loaded = nerfcli.load(forge({"ray_sampler._xy_grid": torch.zeros(7, 9, 2)}))
    assert torch.equal(loaded.render(0).color, nerfcli.load(tiny_run).render(0).color)


def test_a_newer_format_is_refused_as_such_whatever_else_it_holds(forge, cli):
    newer = forge({TABLE: None}, format_version=str(current_format() + 1), catalog="unknown")
    status, _, err = cli("eval", newer)
    assert status == 2 and "newer release" in err and "pip install" not in err and "damaged" not in err


@pytest.mark.parametrize(
    ("alteration", "words"),
    [
        ({"format": "pt"}, "not written by nerfcli"),
        ({"tensors": {TABLE: None}}, "embeddings is missing"),
        ({"tensors": {"renderer.threshold": torch.tensor(torch.nan)}}, "NaN"),
        ({"tensors": {"renderer.occupancy.support": torch.ones(3, dtype=torch.bool)}}, "shape"),
        ({"tensors": {"cameras.sizes": torch.zeros(28, 2, dtype=torch.int64)}}, "impossible"),
        ({"tensors": {"cameras.lens": torch.full((28,), 9)}}, "lens 9"),
        ({"tensors": {"extra": torch.zeros(1)}}, "extra"),
        ({"tensors": {f"units/{TABLE}": torch.ones(3)}}, "fits no table"),
        ({"tensors": {"extra": torch.zeros(1, dtype=torch.float8_e5m2)}}, "float8"),
        ({"config": {"field.num_levels": 32, "field.base_resolution": 256, "field.log2_hashmap_size": 22}}, "describe"),
        ({"config": {"field.num_levels": 32, "field.base_resolution": 4096, "field.log2_hashmap_size": 24}}, "limit"),
        ({"config": {"render.occupancy_resolution": 4096}}, "occupancy_resolution"),
        ({"config": {"scene.radius": None}}, "no scene.radius"),
        ({"config": {"__class__": "os.system"}}, "no setting"),
        ({"config": {"render.novelty": 1}}, "newer release.*render.novelty"),
        ({"losses": "[1]"}, "losses or parts have the wrong type"),
        ({"asked": "[" * 100_000}, "not valid JSON"),
        ({"numbers": '{"step": -1, "seconds": 0, "finished": true}'}, "progress"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_contradicts_itself_is_refused_with_the_cause(forge, alteration, words):
    with pytest.raises(nerfcli.UserError, match=f"forged.safetensors.*{words}"):
        nerfcli.load(forge(**alteration))


def test_one_changed_bit_in_the_weights_is_noticed(forge):
    content = bytearray(forge.original.read_bytes())
    content[content.index(forge.tensors[TABLE].numpy().tobytes())] ^= 1
    forge.path.write_bytes(content)
    with pytest.raises(nerfcli.UserError, match=f"{TABLE}' has changed"):
        nerfcli.load(forge.path)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [(b'seed\\": 0', b'seed\\": 1', "config has changed"), (b'log_gain": {', b'log_gaim": {', "log_gain' is missing")],
)
def test_one_changed_letter_in_the_header_is_noticed(forge, old, new, words):
    forge.path.write_bytes(forge.original.read_bytes().replace(old, new, 1))
    with pytest.raises(nerfcli.UserError, match=words):
        load_training(forge.path)


def test_what_is_not_a_run_is_refused_with_what_to_give(cli, tiny_run, tmp_path):
    (tmp_path / "young").mkdir()
    shutil.copy(tiny_run / "config.yaml", tmp_path / "young")
    torch.save({"weights": torch.zeros(1)}, tmp_path / "pickled.pt")
    (tmp_path / "empty.safetensors").touch()
    causes = {"gone": "does not exist", ".": "holds no", "young": "yet", "pickled.pt": "not a checkpoint"}
    for name, words in (causes | {"empty.safetensors": "damaged"}).items():
        status, out, err = cli("eval", tmp_path / name)
        assert (status, out) == (2, "") and words in err


def renders_or_is_refused(path):
    try:
        pipeline = nerfcli.load(path)
    except nerfcli.UserError as refusal:
        assert str(path) in str(refusal) and len(str(refusal)) < 800
    else:
        assert pipeline.render(0, (2, 2), antialias=False).color.shape == (2, 2, 3)


@seeded
@given(st.data())
def test_any_damage_to_the_bytes_gives_a_pipeline_or_a_short_refusal(forge, data):
    content = forge.original.read_bytes()
    header_end = 8 + int.from_bytes(content[:8], "little")
    place = data.draw(st.integers(0, header_end) | st.integers(0, len(content)))
    patch = data.draw(
        st.binary(min_size=1, max_size=8) | st.text("0123456789-e", min_size=1, max_size=2).map(str.encode)
    )
    forge.path.write_bytes(content[:place] + data.draw(st.sampled_from([patch + content[place + len(patch) :], b""])))
    renders_or_is_refused(forge.path)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
keys = st.sampled_from(["names", "splits", "source", "extras", "step", "seconds", "finished", "field"])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4))


@seeded
@given(st.sampled_from(["format_version", "catalog", "numbers", "asked", "custom_field", "losses", "crc32"]), values)
def test_any_metadata_gives_a_pipeline_or_a_short_refusal(forge, name, value):
    own = json.loads(forge.metadata[name])
    both = own | value if isinstance(own, dict) and isinstance(value, dict) else value
    renders_or_is_refused(forge(**{name: json.dumps(both)}))


@seeded
@given(st.sampled_from(list(key_kinds())), values)
def test_any_setting_gives_a_pipeline_or_a_short_refusal(forge, key, value):
    renders_or_is_refused(forge(config={key: value}))


@seeded
@given(st.data())
def test_any_tensor_gives_a_pipeline_or_a_short_refusal(forge, data):
    name = data.draw(st.sampled_from(sorted(name for name in forge.tensors if "/" not in name)))
    own = forge.tensors[name]
    shape = data.draw(st.just(own.shape) | st.lists(st.integers(0, 3), max_size=3))
    dtypes = [torch.bool, torch.uint8, torch.uint16, torch.int64, torch.half, torch.double, torch.complex64]
    dtype = data.draw(st.just(own.dtype) | st.sampled_from(dtypes))
    value = data.draw(st.sampled_from([0, 1, -1, 1e-30, 1e9, 1e38, 1e300]))
    renders_or_is_refused(forge({name: torch.full(shape, value, dtype=torch.double).to(dtype)}))
