import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from nerfcli.evaluation.scoring import PERFECT_PSNR, psnr, ssim


def pair(height, width):
    """A smooth picture with a white corner, as a cut-out object has, and a noisy copy."""
    random = np.random.default_rng(0)
    clean = gaussian_filter(random.normal(128, 400, (height, width, 3)), (2, 2, 0))
    noisy = clean + random.normal(0, 9, clean.shape)
    clean[: height // 2, : width // 2], noisy[: height // 2, : width // 2] = 255, 254
    return [picture.clip(0, 255).astype(np.uint8) for picture in (clean, noisy)]


def reference_ssim(a, b):
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return structural_similarity(a / 255, b / 255, data_range=1, channel_axis=2, **options)


@pytest.mark.parametrize("size", [(11, 11), (12, 40), (74, 30), (75, 30), (150, 33)])
def test_scores_equal_those_of_scikit_image(size):
    a, b = pair(*size)
    assert psnr(torch.tensor(a), torch.tensor(b)) == pytest.approx(peak_signal_noise_ratio(a, b), abs=1e-9)
    assert ssim(torch.tensor(a), torch.tensor(b)) == pytest.approx(reference_ssim(a, b), abs=2e-5)


def test_ignored_pixels_score_as_if_they_were_cut_off():
    a, b = pair(90, 50)
    spoiled, used = torch.tensor(b), torch.ones(90, 50, dtype=torch.bool)
    spoiled[:, 30:], used[:, 30:] = 0, False
    assert psnr(torch.tensor(a), spoiled, used) == pytest.approx(peak_signal_noise_ratio(a[:, :30], b[:, :30]))
    assert ssim(torch.tensor(a), spoiled, used) == pytest.approx(reference_ssim(a[:, :30], b[:, :30]), abs=2e-5)


def test_equal_pictures_have_a_finite_score():
    a = torch.tensor(pair(20, 20)[0])
    assert psnr(a, a) == PERFECT_PSNR
    assert ssim(a, a) == pytest.approx(1)


def test_there_is_no_score_without_pixels_to_take_it_from():
    a, b = map(torch.tensor, pair(20, 20))
    nothing = torch.zeros(20, 20, dtype=torch.bool)
    assert psnr(a, b, nothing) is None
    assert ssim(a, b, nothing) is None
    assert ssim(a[:10], b[:10]) is None
