import numpy as np
import pytest
import torch

from nerfcli import Dataset, PixelSampler
from nerfcli.config import DataConfig, TrainConfig
from tests.data.photographs import capture_of_arrays, noise


def sampler_of(folder, images, seed=0):
    return PixelSampler(Dataset(capture_of_arrays(folder, images)), torch.Generator().manual_seed(seed))


def with_a_bright_corner(height, width):
    image = np.zeros((height, width, 3), np.uint8)
    image[: height // 4, : width // 3] = 255
    return image


def learn_that_bright_is_wrong(sampler):
    for _ in range(10):
        batch = sampler.draw(40_000)
        sampler.report(batch, batch.pixels.color)


def test_every_batch_draws_equally_from_all_images(tmp_path):
    batch = sampler_of(tmp_path, [noise(9, 12, 3)] * 5).draw(100, batches=3)
    assert batch.camera.view(3, 5).tolist() == [[0, 1, 2, 3, 4]] * 3 and batch.uv.shape == (15, 20, 2)


def test_batches_smaller_than_the_capture_take_turns_over_its_images(tmp_path):
    sampler = sampler_of(tmp_path, [noise(4, 4, 3)] * 12)
    drawn = torch.stack([sampler.draw(3).camera[:, 0] for _ in range(400)])
    assert drawn.shape == (400, 3) and drawn.flatten().bincount().tolist() == pytest.approx([100] * 12, abs=35)


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (70, 131)])
def test_each_pixel_counts_the_same_once_weighted_however_uneven_the_draws(tmp_path, shape):
    sampler, count = sampler_of(tmp_path, [with_a_bright_corner(*shape)]), 2_000_000
    learn_that_bright_is_wrong(sampler)
    batch = sampler.draw(count)
    for along, size in zip(batch.uv.unbind(-1), shape[::-1], strict=True):
        shares = (along * size).long().flatten().bincount(batch.weight.flatten().double()) / count
        assert shares.tolist() == pytest.approx([1 / size] * size, rel=0.06)


def test_errors_attract_draws_but_the_weighted_mean_of_every_batch_stays_the_images_mean(tmp_path):
    images = [with_a_bright_corner(96, 120), with_a_bright_corner(50, 31)[::-1].copy()]
    sampler, true_mean = sampler_of(tmp_path, images), np.mean([image.mean() / 255 for image in images])
    learn_that_bright_is_wrong(sampler)
    draws = [sampler.draw(200, batches=4) for _ in range(300)]
    brightness = torch.stack([batch.pixels.color[..., 0] for batch in draws]).view(300, 4, -1)
    weights = torch.stack([batch.weight for batch in draws]).view(300, 4, -1)
    assert brightness.mean() > 4 * true_mean
    assert (brightness * weights).mean((0, 2)).tolist() == pytest.approx([true_mean] * 4, rel=0.03)
    assert weights.mean((0, 2)).tolist() == pytest.approx([1] * 4, rel=0.03)


def test_transparent_parts_are_drawn_less_but_never_forgotten(tmp_path):
    image = np.zeros((128, 128, 4), np.uint8)
    image[48:80, 48:80] = 255
    sampler = sampler_of(tmp_path, [image])
    batch = sampler.draw(2_000_000)
    is_far = ((batch.uv * 128 - 64).abs() > 20).any(-1)  # nine tenths of the picture
    assert 0.1 < is_far.float().mean() < 0.4 and batch.weight.max() <= 16
    assert float((batch.pixels.alpha * batch.weight).mean()) == pytest.approx(1 / 16, rel=0.01)


def with_a_thin_line(column):
    image = np.zeros((96, 96, 3), np.uint8)
    image[:, column : column + 2, 2] = 255
    return image


def share_near(column, batch):
    return float(((batch.uv[..., 0] * 96 - column - 1).abs() < 3).float().mean())


def test_an_edge_in_any_channel_attracts_draws_before_any_error_is_known_and_weights_undo_that(tmp_path):
    batch = sampler_of(tmp_path, [with_a_thin_line(34)]).draw(400_000)
    assert share_near(34, batch) > 3 * 6 / 96
    assert float((batch.pixels.color[..., 2] * batch.weight).mean()) == pytest.approx(2 / 96, rel=0.02)


def test_without_error_sampling_every_pixel_is_as_likely(tmp_path):
    dataset = Dataset(capture_of_arrays(tmp_path, [with_a_thin_line(34)]))
    sampler = PixelSampler(dataset, config=TrainConfig(error_sampling=False))
    learn_that_bright_is_wrong(sampler)
    batch = sampler.draw(400_000)
    assert share_near(34, batch) == pytest.approx(6 / 96, rel=0.03) and (batch.weight == 1).all()


def test_an_image_that_takes_its_turn_in_memory_is_drawn_by_its_own_edges(tmp_path):
    columns = [10, 34, 58, 82]
    capture = capture_of_arrays(tmp_path, [with_a_thin_line(column) for column in columns])
    dataset = Dataset(capture, config=DataConfig(memory_gb=2.5 * 96 * 96 * 3 / 2**30))
    sampler, seen = PixelSampler(dataset), set()
    for _ in range(4):
        batch = sampler.draw(20_000)
        seen.add(camera := int(batch.camera))
        assert share_near(columns[camera], batch) > 3 * 6 / 96
        dataset.rotate()
    assert len(seen) > 1


@pytest.mark.parametrize("error", [0.0, 1e30])
def test_errors_of_any_size_leave_the_weights_unbiased(tmp_path, error):
    sampler = sampler_of(tmp_path, [noise(64, 64, 3)])
    for _ in range(30):
        batch = sampler.draw(50_000)
        sampler.report(batch, torch.full_like(batch.pixels.color, error))
    assert float(sampler.draw(50_000).weight.mean()) == pytest.approx(1, rel=0.01)


def test_the_generator_alone_decides_the_draws(tmp_path):
    state = torch.get_rng_state()
    first, again, other = (sampler_of(tmp_path, [noise(40, 40, 3)] * 2, seed).draw(64).uv for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_pixels_that_are_moved_before_they_are_read_get_their_own_colours(tmp_path):
    batch = sampler_of(tmp_path, [with_a_bright_corner(40, 60)]).draw(500)
    batch.uv *= 0.2
    assert batch.pixels.color.min() == 1
