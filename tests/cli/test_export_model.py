import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import nerfcli

TABLE = "field.encoder.embeddings"


@pytest.mark.parametrize(("bits", "dtype", "error"), [(16, torch.half, 2**-11), (8, torch.int8, 1 / 250)])
def test_a_model_is_small_and_scores_as_its_run_does(cli, trained_run, tmp_path, bits, dtype, error):
    model = tmp_path / "new/model.safetensors"
    status, out, _ = cli("export", "model", trained_run, "--out", model, "--json", *(["--bits", 8] * (bits == 8)))
    assert (status, json.loads(out)["bytes"]) == (0, model.stat().st_size)
    table = load_file(trained_run / "checkpoint.safetensors")[TABLE]
    assert load_file(model)[TABLE].dtype == dtype
    assert model.stat().st_size < table.numel() * bits / 8 * 1.07 + 350_000  # the rest is mostly the hull

    restored = nerfcli.load(model).field.encoder.embeddings.detach()
    assert restored.dtype == torch.float32
    assert 0 < (restored - table).abs().max() <= error * table.abs().max()
    scores = [json.loads(cli("eval", source, "--json")[1])["psnr"] for source in (trained_run, model)]
    assert scores[1] == pytest.approx(scores[0], abs=0.05)


def test_a_model_stands_in_for_a_run_that_is_gone(cli, tiny_run, tmp_path):
    run, model = shutil.copytree(tiny_run, tmp_path / "run"), tmp_path / "model.safetensors"
    cli("export", "model", run, "--out", model)
    shutil.rmtree(run)
    for kind, name, *flags in [("cameras", "a.json"), ("video", "a.gif", "--frames", 2), ("model", "a.safetensors")]:
        assert cli("export", kind, model, "--out", tmp_path / name, *flags)[0] == 0
    torch.testing.assert_close(load_file(tmp_path / "a.safetensors"), load_file(model), rtol=0, atol=0)
    assert torch.equal(nerfcli.load(model).cameras.poses, nerfcli.load(tiny_run).cameras.poses)


def test_a_model_cannot_be_resumed(cli, tiny_run, demo_capture, tmp_path):
    cli("export", "model", tiny_run, "--out", tmp_path / "checkpoint.safetensors")
    status, _, err = cli("train", demo_capture, "--out", tmp_path, "--resume", "--max-steps", 20)
    assert status == 2 and "exported model" in err


def test_no_checkpoint_is_replaced_by_a_model(cli, tiny_run, tmp_path):
    first, second = (shutil.copytree(tiny_run, tmp_path / name) for name in ("first", "second"))
    for out in (first / "checkpoint.safetensors", second / "checkpoint.safetensors"):
        status, _, err = cli("export", "model", first, "--out", out)
        assert status == 2 and "would be lost" in err
        assert out.read_bytes() == (tiny_run / "checkpoint.safetensors").read_bytes()


def test_a_wrong_suffix_or_place_is_refused(cli, tiny_run, tmp_path):
    (tmp_path / "file").touch()
    for out, words in (("model.pt", ".safetensors"), ("file/model.safetensors", "Cannot write")):
        status, _, err = cli("export", "model", tiny_run, "--out", tmp_path / out)
        assert status == 2 and words in err
