import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from nerfcli.config import DataConfig
from nerfcli.data import dataset as dataset_module
from nerfcli.data.capture import FrameFiles
from nerfcli.data.dataset import GIB, Dataset, default_downscale, scaled_size
from nerfcli.errors import UserError
from nerfcli.sampling.pixels import PixelSampler
from tests.data.photographs import capture_of, capture_of_arrays, noise, saved

SHAPES = [(10, 16), (16, 10), (7, 9)]
IMAGES = [noise(*SHAPES[index % 3], 3, seed=index) for index in range(30)]


def room_for(count):
    return DataConfig(memory_gb=(count + 0.5) * 480 / GIB)


@pytest.fixture
def capture(tmp_path):
    return capture_of_arrays(tmp_path, IMAGES)


def whole(dataset, slot):
    width, height = dataset.sizes[slot].tolist()
    return dataset.read(torch.tensor(slot), torch.arange(width), torch.arange(height)[:, None])


def test_sizes_are_rounded_half_up_and_never_vanish():
    assert scaled_size((10, 6), 4) == (3, 2)
    assert scaled_size((1297, 840), 2) == (649, 420)
    assert scaled_size((9, 1), 4) == (2, 1)


@pytest.mark.parametrize(("side", "factor"), [(800, 1), (2000, 1), (2001, 2), (4000, 2), (4001, 3), (6001, 3)])
def test_the_default_downscale_is_the_least_that_reaches_2000_pixels(capture, side, factor):
    assert default_downscale(capture_of(capture.files[:2], [(50, 50), (100, side)]).cameras) == factor


def test_one_read_gathers_from_images_of_different_sizes(capture):
    dataset = Dataset(capture, [7, 2, 12])
    assert dataset.indices.tolist() == [7, 2, 12]
    assert dataset.sizes.tolist() == [[10, 16], [9, 7], [16, 10]]
    pixels = dataset.read(torch.tensor([0, 1, 2]), torch.tensor([9, 8, 15]), torch.tensor([15, 3, 0]))
    np.testing.assert_allclose(pixels.color * 255, [IMAGES[7][15, 9], IMAGES[2][3, 8], IMAGES[12][0, 15]], atol=1e-4)
    assert pixels.alpha is pixels.used is pixels.depth is None
    np.testing.assert_array_equal(dataset.image(1), IMAGES[2])


def test_by_default_only_the_training_split_is_held(capture):
    assert Dataset(replace(capture, splits=["test", "train", "val"] * 10)).indices.tolist() == [*range(1, 30, 3)]
    with pytest.raises(UserError, match="no frames to train on"):
        Dataset(replace(capture, splits=["test"] * 30))


def test_downscaling_averages(capture):
    expected = IMAGES[0].reshape(5, 2, 8, 2, 3).mean((1, 3))
    np.testing.assert_allclose(Dataset(capture, [0], downscale=2).image(0), expected, atol=0.5)


def test_images_take_one_byte_a_channel_and_no_more_than_the_budget(capture):
    assert Dataset(capture).store.color.nbytes == sum(image.size for image in IMAGES)
    assert Dataset(capture, config=room_for(8)).store.color.nbytes <= 8.5 * 480


def test_layers_that_only_some_frames_have_are_neutral_in_the_others(tmp_path):
    rgba, mask, depth = noise(6, 8, 4), noise(6, 8, seed=1) > 99, noise(3, 4).astype(np.uint16) * 200
    sides = {"ignore_mask": saved(tmp_path / "mask.png", mask), "depth": saved(tmp_path / "depth.png", depth)}
    files = [FrameFiles(saved(tmp_path / "a.png", rgba), **sides), FrameFiles(saved(tmp_path / "b.png", IMAGES[0]))]
    dataset = Dataset(capture_of(files, [(8, 6), (16, 10)]))
    assert dataset.transparent and dataset.has_ignored and dataset.has_depth

    rich, plain = whole(dataset, 0), whole(dataset, 1)
    np.testing.assert_allclose(rich.color, rgba[..., :3] / 255 * rgba[..., 3:] / 255, atol=0.51 / 255)
    np.testing.assert_allclose(rich.alpha, rgba[..., 3] / 255, atol=1e-6)
    np.testing.assert_array_equal(rich.used, mask)
    np.testing.assert_allclose(rich.depth, depth.repeat(2, 0).repeat(2, 1) / 1000, rtol=1e-6)
    np.testing.assert_allclose(plain.color, IMAGES[0] / 255, atol=1e-6)
    assert (plain.alpha == 1).all() and plain.used.all() and (plain.depth == 0).all()


def test_an_alpha_channel_that_is_all_opaque_is_not_transparency(tmp_path):
    dataset = Dataset(capture_of_arrays(tmp_path, [np.dstack([IMAGES[0], np.full((10, 16), 255, np.uint8)])]))
    assert not dataset.transparent and whole(dataset, 0).alpha is None


def test_masks_that_leave_nothing_are_refused(tmp_path):
    files = FrameFiles(saved(tmp_path / "a.png", IMAGES[0]), saved(tmp_path / "mask.png", np.zeros((10, 16), bool)))
    with pytest.raises(UserError, match="leave out every pixel"):
        Dataset(capture_of([files], [(16, 10)]))


@pytest.mark.parametrize("wait", [True, False])
def test_a_sampled_pixel_names_its_true_camera(capture, wait):
    shuffled = np.random.default_rng(0).permutation(30)[:24].tolist()
    dataset = Dataset(capture, shuffled, room_for(8))
    sampler = PixelSampler(dataset, torch.Generator().manual_seed(0))
    assert len(dataset.indices) < 8
    for _ in range(20):
        batch = sampler.draw(60, batches=2)
        for camera, uv, color in zip(batch.camera, batch.uv, batch.pixels.color, strict=True):
            x, y = (uv * capture.cameras.sizes[camera]).long().T
            assert int(camera) in shuffled
            np.testing.assert_allclose(color * 255, IMAGES[camera][y.numpy(), x.numpy()], atol=1e-4)
            torch.testing.assert_close(uv * capture.cameras.sizes[camera], torch.stack([x, y], -1) + 0.5)
        dataset.rotate(wait)


@pytest.mark.parametrize("places", [3, 8, 22])
def test_every_image_gets_an_equal_turn_and_none_is_held_twice(capture, places):
    dataset, turns = Dataset(capture, config=room_for(places)), Counter()
    for _ in range(90):
        held = dataset.indices.tolist()
        assert len(set(held)) == len(held)
        turns.update(held)
        assert dataset.unvisited == 30 - len(turns)
        dataset.rotate()
    assert len(turns) == 30 and max(turns.values()) <= 1.4 * min(turns.values())


def test_the_images_in_memory_are_always_spread_over_the_capture(capture):
    dataset = Dataset(capture, config=room_for(8))
    for _ in range(30):
        assert np.diff([-1, *sorted(dataset.indices.tolist()), 30]).max() <= 12
        dataset.rotate()


def test_waiting_gives_the_same_turns_however_slow_the_disk_and_not_waiting_never_blocks(capture, monkeypatch):
    quick, disk_answers = Dataset(capture, config=room_for(8)), threading.Event()
    quick.rotate()
    quick.rotate()
    slow, read = Dataset(capture, config=room_for(8)), dataset_module.read_compact
    for load in [*quick._loads, *slow._loads]:
        load.least_alpha.result()
    monkeypatch.setattr(dataset_module, "read_compact", lambda *given: disk_answers.wait(60) and read(*given))
    slow.rotate()
    before = slow.indices.clone()
    slow.rotate(wait=False)
    assert torch.equal(slow.indices, before)
    disk_answers.set()
    slow.rotate()
    assert torch.equal(slow.indices, quick.indices) and not torch.equal(slow.indices, before)


def test_a_short_run_hurries_so_that_every_image_has_a_turn(capture, monkeypatch):
    monkeypatch.setattr(dataset_module, "MIN_COST", 2_000_000)
    easy, hurried = Dataset(capture, config=room_for(12)), Dataset(capture, config=room_for(12))
    for done in range(1, 12):
        easy.rotate()
        hurried.rotate(progress=done / 12)
    assert easy.unvisited > 10 and hurried.unvisited == 0


def test_a_resumed_dataset_goes_on_with_the_images_that_were_next(capture):
    straight = Dataset(capture, config=room_for(8))
    for _ in range(5):
        straight.rotate()
    resumed = Dataset(capture, config=room_for(8), swaps=straight.swaps)
    for _ in range(20):
        assert sorted(resumed.indices.tolist()) == sorted(straight.indices.tolist())
        assert resumed.unvisited == straight.unvisited
        straight.rotate()
        resumed.rotate()


def test_a_bad_image_is_refused_at_the_start_but_only_skipped_later(capture, caplog):
    bad = next(index for index in range(30) if index not in Dataset(capture, config=room_for(12)).indices)
    path = capture.files[bad].image
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match=path.name):
        Dataset(capture)
    dataset, seen = Dataset(capture, config=room_for(12)), set()
    for _ in range(40):
        dataset.rotate()
        seen.update(dataset.indices.tolist())
    assert seen == set(range(30)) - {bad}
    assert caplog.text.count(path.name) == 1


def test_too_small_a_budget_is_refused_with_one_that_works(tmp_path):
    capture = capture_of_arrays(tmp_path, [noise(40, 40, 3)] * 5)
    with pytest.raises(UserError, match=r"at least (\S+)\. Raise --data\.memory-gb") as refusal:
        Dataset(capture, config=room_for(12))
    enough = float(str(refusal.value).split("at least ")[1].split(". ")[0])
    assert len(Dataset(capture, config=DataConfig(memory_gb=enough)).indices) == 1
