"""Choosing a card that torch can use, and planning for it."""

import json
import warnings
from types import SimpleNamespace

import pytest
import torch

import nerfcli
from nerfcli.errors import NerfError
from nerfcli.ops import backends, cards, driver
from nerfcli.ops.cuda import CudaBackend
from nerfcli.ops.staged import Backend
from nerfcli.training import plan

CARD = torch.device("cuda", 0)


def with_card(patch, processors=28, gib=12.0, capability=(8, 6), count=1):
    card = SimpleNamespace(name="Some card", major=capability[0], minor=capability[1])
    card.multi_processor_count, card.total_memory = processors, int(gib * 2**30)
    patch.setattr(torch.version, "cuda", "13.0")
    patch.setattr(torch.cuda, "is_available", lambda: True)
    patch.setattr(torch.cuda, "device_count", lambda: count)
    patch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    patch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])


def without_card(patch, driver_cuda=None, torch_says=None):
    def version():
        if driver_cuda is None:
            raise NerfError("There is no driver.")
        return driver_cuda

    patch.setattr(torch.version, "cuda", "13.0")
    patch.setattr(torch.cuda, "is_available", lambda: torch_says and warnings.warn(torch_says, stacklevel=1))
    patch.setattr(driver, "version", version)


def refusing(patch, words):
    def ones(*shape, device=None, usual=torch.ones, **options):
        if device == CARD:
            raise RuntimeError(f"CUDA error: {words}\nCUDA kernel errors might be asynchronously reported")
        return usual(*shape, device=device, **options)

    with_card(patch)
    patch.setattr(torch, "ones", ones)


OLD = "CUDA initialization: The NVIDIA driver on your system is too old (found version 11040). Please update"
OBSTACLES = {
    "supports CUDA 12.4, and this torch needs CUDA 13.0. Update": lambda patch: without_card(patch, (12, 4), OLD),
    "too old (found version 11040). Update": lambda patch: without_card(patch, None, OLD),
    "capability is 6.1, and this torch needs 7.5. Install": lambda patch: with_card(patch, capability=(6, 1)),
    "no kernel image is available). Install": lambda patch: refusing(patch, "no kernel image is available"),
    "busy or unavailable). See whether": lambda patch: refusing(patch, "devices are busy or unavailable"),
}


@pytest.mark.parametrize("words", OBSTACLES)
def test_auto_passes_over_a_useless_card_with_one_warning_and_cuda_is_refused(cli, tiny_run, monkeypatch, words):
    OBSTACLES[words](monkeypatch)
    status, _, errors = cli("eval", tiny_run, "--views", 1, "--resolution", 16)
    assert status == 0 and errors.count("warning:") == 1 and words in errors and "Computing on cpu" in errors
    status, _, errors = cli("eval", tiny_run, "--device", "cuda")
    assert status == 2 and words in errors and "--device cpu" in errors
    status, out, _ = cli("doctor", "--backend", "reference", "--json")
    assert status == 0 and words in json.loads(out)["gpu_obstacle"]


def test_a_machine_with_no_driver_gets_no_warning(monkeypatch, caplog):
    without_card(monkeypatch)
    assert backends.choose().device.type == "cpu" and not caplog.messages


def test_auto_takes_the_first_card_that_works_but_a_rank_only_its_own(monkeypatch):
    with_card(monkeypatch, count=3)
    monkeypatch.setattr(cards, "why_unusable", lambda card: "it is too old" if card == CARD else None)
    found = [str(backends._best_device(place, on_trial=False)[0]) for place in (None, 0, 2)]
    assert found == ["cuda:1", "cpu", "cuda:2"]
    with pytest.raises(nerfcli.UserError, match="3 GPUs, and more ranks"):
        backends.choose(place=3)


def planned(patch, backend=CudaBackend, **card):
    with_card(patch, **card)
    config = nerfcli.read_config({"max_seconds": 60, "scene": {"kind": "object"}})
    dataset = SimpleNamespace(transparent=True, has_silhouettes=True)
    return plan.resolve(config, dataset, backend(CARD).tuning)


def test_the_model_and_the_batch_grow_with_the_processors_and_the_batch_is_bounded_by_the_memory(monkeypatch):
    small, large = (planned(monkeypatch, processors=count) for count in (14, 132))
    assert small.field.finest_resolution < large.field.finest_resolution
    assert small.train.batch_samples < large.train.batch_samples
    cramped = planned(monkeypatch, processors=132, gib=3.8)
    assert cramped.train.batch_samples == 1 << 17 < large.train.batch_samples
    assert planned(monkeypatch, Backend, processors=132).field.finest_resolution < large.field.finest_resolution


def test_ranks_with_different_cards_agree_on_the_length_of_a_round(monkeypatch):
    lengths = set()
    for processors, gib in ((3, 1.9), (132, 79)):
        with_card(monkeypatch, processors, gib)
        tuning = CudaBackend(CARD).tuning
        lengths.add((tuning.samples_in_a_round, tuning.samples_in_a_slow_round))
        assert 0 < tuning.min_batch <= tuning.max_batch <= tuning.samples_in_a_part
    assert len(lengths) == 1
