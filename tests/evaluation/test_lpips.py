"""With random weights, so nothing is downloaded."""

import json
import sys

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from nerfcli.evaluation import lpips
from nerfcli.evaluation.lpips import Lpips

TORCHVISIONS_LAYERS = [(0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)]


@pytest.fixture(scope="module")
def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = Lpips()
        for weight in network.features.parameters():
            if weight.dim() == 4:
                torch.nn.init.kaiming_normal_(weight)  # or the deep stages would see little but their biases
    return network


def pictures(height, width):
    return torch.randint(256, (2, height, width, 3), generator=torch.Generator().manual_seed(1)).byte()


def by_the_paper(network, pair):
    """Equation 1, after the input scaling of version 0.1."""
    shift, scale = torch.tensor([-0.030, -0.088, -0.188]), torch.tensor([0.458, 0.448, 0.450])
    values, weights, total = ((pair / 127.5 - 1 - shift) / scale).permute(0, 3, 1, 2), network.state_dict(), 0.0
    for stage, layers in enumerate(TORCHVISIONS_LAYERS):
        values = functional.max_pool2d(values, 2) if stage else values
        for layer in layers:
            weight, bias = weights[f"features.{layer}.weight"], weights[f"features.{layer}.bias"]
            values = functional.conv2d(values, weight, bias, padding=1).relu()
        first, second = values / (values.norm(dim=1, keepdim=True) + 1e-10)
        total += torch.einsum("c,chw->hw", weights[f"linear.{stage}"], (first - second) ** 2).mean().item()
    return total


def test_the_distance_is_the_papers(network):
    pair = pictures(37, 50)
    assert network(*pair) == pytest.approx(by_the_paper(network, pair), rel=1e-4)
    assert network(*pair) > 0.1 and network(pair[0], pair[0]) == pytest.approx(0, abs=1e-8)


def test_a_picture_taken_in_bands_scores_as_a_whole_one(network, monkeypatch):
    pair = pictures(301, 17)
    monkeypatch.setattr(lpips, "PIXELS_AT_ONCE", 1)
    assert network(*pair) == pytest.approx(by_the_paper(network, pair), rel=1e-5)


def test_ignored_pixels_change_nothing_and_do_not_dilute_the_score(network):
    pair, used = pictures(32, 128), torch.zeros(32, 128, dtype=torch.bool)
    used[:, :32] = True
    spoiled = torch.where(used[..., None], pair, 255 - pair.flip(0))
    assert network(*spoiled, used) == network(*pair, used) == pytest.approx(network(*pair[:, :, :32]), rel=0.25)


def test_there_is_no_score_of_a_tiny_or_wholly_ignored_picture(network):
    assert network(*pictures(15, 40)) is None
    assert network(*pictures(16, 16), torch.zeros(16, 16, dtype=torch.bool)) is None


@pytest.fixture
def extra(network, tmp_path, monkeypatch):
    """A package with the linear layers, empty caches, and no network."""
    package = tmp_path / "packages/linear_layers"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("raise ImportError('only its file is needed')")
    layers = {f"lin{stage}.model.1.weight": each.data.view(1, -1, 1, 1) for stage, each in enumerate(network.linear)}
    torch.save(layers, package / "vgg.pth")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(lpips, "LINEAR_LAYERS", {"linear_layers": "vgg.pth"})
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_with_no_network_the_message_says_where_to_put_the_weights(cli, tiny_run, network, extra, tmp_path):
    command = ("eval", tiny_run, "--lpips", "--views", 2, "--resolution", 32, "--out", tmp_path / "out")
    status, _, errors = cli(*command)
    place = lpips.place_for_vgg()
    assert status == 2 and errors.rstrip().endswith(str(place)) and "timm/vgg16.tv_in1k" in errors
    assert not (tmp_path / "out").exists()

    place.parent.mkdir(parents=True)
    place.write_text("<html>Sign in</html>")
    status, _, errors = cli(*command)
    assert status == 2 and f"{place} is not the whole" in errors

    save_file(network.features.state_dict(prefix="features."), place)
    status, out, _ = cli(*command)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    first, second = (frame["lpips"] for frame in metrics["frames"])
    assert first > 0 and metrics["lpips"] == pytest.approx((first + second) / 2)
    assert f"LPIPS {metrics['lpips']:.4f}" in out
    assert f"{metrics['lpips']:.4f}" in cli("compare", *command[1:-2])[1]


def test_the_weights_are_downloaded_on_first_use(network, extra, tmp_path, monkeypatch):
    def download(repository, name):
        save_file(network.features.state_dict(prefix="features."), tmp_path / name)
        return str(tmp_path / name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url: None)
    assert lpips.load_lpips()(*pictures(16, 16)) == network(*pictures(16, 16))


def test_without_the_extra_the_message_names_its_packages(cli, tiny_run, monkeypatch):
    for package in lpips.LINEAR_LAYERS:
        monkeypatch.setitem(sys.modules, package, None)
    status, _, errors = cli("eval", tiny_run, "--lpips")
    assert status == 2 and "pip install torchmetrics huggingface_hub" in errors
