import torch

from nerfcli import Dataset, PixelSampler
from nerfcli.config import TrainConfig
from nerfcli.sampling.trust import Trust
from tests.data.photographs import capture_of_arrays, noise


def sampler_told(tmp_path, error_at):
    """A sampler that has seen 30 rounds of the errors that `error_at(batch)` gives."""
    capture = capture_of_arrays(tmp_path, [noise(48, 48, 3, seed=seed) for seed in range(8)])
    sampler = PixelSampler(
        Dataset(capture, range(8)), torch.Generator().manual_seed(0), config=TrainConfig(robust=True)
    )
    for _ in range(30):
        batch = sampler.draw(40000)
        sampler.report(batch, error_at(batch))
    return sampler


def fine_detail(batch):
    return 0.02 * torch.randn(
        *batch.weight.shape, 3, generator=torch.Generator().manual_seed(int(1000 * batch.uv.sum()))
    )


def in_the_corner(batch):
    return (batch.camera == 3) & (batch.uv < 0.5).all(-1)


def test_a_patch_that_is_wrong_in_one_direction_is_drawn_less_and_counts_for_little(tmp_path):
    sampler = sampler_told(tmp_path, lambda it: fine_detail(it) + 0.08 * in_the_corner(it)[..., None])
    batch = next(it for it in (sampler.draw(80000) for _ in range(9)) if 3 in it.camera)
    corner = in_the_corner(batch)
    assert 0 < corner.sum() < 0.25 * batch.weight.shape[1]
    assert batch.weight[corner].sum() < 0.1 * 0.25 * batch.weight.shape[1]


def test_a_patch_of_fine_detail_is_drawn_more_and_counts_in_full(tmp_path):
    sampler = sampler_told(tmp_path, lambda it: fine_detail(it) * (1 + in_the_corner(it)[..., None]))
    batch = next(it for it in (sampler.draw(80000) for _ in range(9)) if 3 in it.camera)
    corner = in_the_corner(batch)
    assert corner.sum() > 0.3 * batch.weight.shape[1]
    assert batch.weight[corner].sum() > 0.9 * 0.25 * batch.weight[batch.camera[:, 0] == 3].sum()


def test_the_patches_beside_a_wrong_one_share_the_doubt_and_no_others_do(tmp_path):
    sampler = sampler_told(tmp_path, lambda it: fine_detail(it) + 0.1 * in_the_corner(it)[..., None])
    patches = sampler.trust.patches.view(8, 12, 12)
    beside = torch.cat([patches[3, 6, :5], patches[3, :5, 6]])
    assert beside.min() > 0.6 and beside.max() < 0.7
    assert min(patches[3, 7:].min(), patches[3, :, 7:].min(), patches[torch.arange(8) != 3].min()) > 0.99


def test_a_frame_that_is_wrong_all_over_counts_for_little(tmp_path):
    sampler = sampler_told(tmp_path, lambda it: fine_detail(it) * (1 + 2 * (it.camera == 3)[..., None]))
    weights = sampler.draw(8000).weight.mean(1)
    assert weights[3] < 0.1 and weights[torch.arange(8) != 3].min() > 0.9


def test_masks_make_no_frame_look_better_and_two_frames_cannot_outvote_each_other():
    uv, error = torch.rand(2, 8, 4000, 2, generator=torch.Generator().manual_seed(0)).unbind()
    error, slot = 0.1 * (error[..., :1] - 0.5).expand(-1, -1, 3), torch.arange(8)
    used = (uv[..., 0] < 0.2) | (slot[:, None] == 3)
    masked, pair = (Trust(slots) for slots in (8, 2))
    for _ in range(5):
        masked.report(slot[:, None], uv, error * used[..., None], used)
        pair.report(slot[:2, None], uv[:2], error[:2] * torch.tensor([0.3, 1])[:, None, None], None)
    assert masked.frames.min() > 0.9 and pair.frames.min() == 1
