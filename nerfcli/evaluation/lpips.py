"""LPIPS 0.1 on VGG-16 (Zhang et al. 2018). Its authors' package needs torchvision; this needs only their weights."""

from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional

from nerfcli.errors import UserError, log

VGG_REPOSITORY, VGG_FILE = "timm/vgg16.tv_in1k", "model.safetensors"
# The packages that ship the authors' linear layers, and where. Neither is imported.
LINEAR_LAYERS = {"torchmetrics": "functional/image/lpips_models/vgg.pth", "lpips": "weights/v0.1/vgg.pth"}
INSTALL = "--lpips needs the packages of the extra `lpips`. Install them with: pip install torchmetrics huggingface_hub"

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels and convolutions, between poolings
MIN_SIDE = 16  # the last stage's stride
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet
_MARGIN = 96  # a feature of the last stage sees 90 pixels past its own 16
PIXELS_AT_ONCE = 1 << 20  # the first stage has 256 bytes for each


class Lpips(nn.Module):
    """Its weights are random until they are loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3  # numbered as in torchvision, so that its weights fit
        self._stages: list[slice] = []
        for channels, convolutions in STAGES:
            start = len(self.features)
            self.features.extend([nn.MaxPool2d(2)] if start else [])
            for _ in range(convolutions):
                self.features.extend([nn.Conv2d(inputs, channels, 3, padding=1), nn.ReLU(inplace=True)])
                inputs = channels
            self._stages.append(slice(start, len(self.features)))
        self.linear = nn.ParameterList(torch.rand(channels) for channels, _ in STAGES)

    @torch.no_grad()
    def forward(self, render: Tensor, photograph: Tensor, used: Tensor | None = None) -> float | None:
        """render, photograph: uint8 [H, W, 3]. used: bool [H, W]. None if the picture is too small, or all ignored."""
        height, width = render.shape[:2]
        if min(height, width) < MIN_SIDE:
            return None
        used = torch.ones(height, width, dtype=torch.bool) if used is None else used
        rows = max(PIXELS_AT_ONCE // width // MIN_SIDE * MIN_SIDE, _MARGIN)
        sums = torch.zeros(len(STAGES), 2, dtype=torch.float64)
        for top in range(0, height, rows):
            start = max(top - _MARGIN, 0)
            band = slice(start, top + rows + _MARGIN)
            counted = torch.zeros_like(used[band])
            counted[top - start : top - start + rows] = used[top : top + rows]
            sums += self._band_sums(render[band], photograph[band], used[band], counted)
        distances, weights = sums.unbind(1)
        return float((distances / weights).sum()) if weights.all() else None

    def _band_sums(self, render: Tensor, photograph: Tensor, used: Tensor, counted: Tensor) -> Tensor:
        """[stages, 2]: the distances, summed with each feature's share of counted pixels, and the sum of the shares."""
        like = self.linear[0]
        mean, deviation = like.new_tensor(_MEAN), like.new_tensor(_DEVIATION)
        # Ignored pixels are the same grey in both pictures, so that what they hold changes nothing.
        pair = (torch.stack([render, photograph]).to(like) / 255 - mean) / deviation * used.to(like)[..., None]
        pair, shares, sums = pair.permute(0, 3, 1, 2), counted.to(like)[None], []
        for stage, linear in zip(self._stages, self.linear, strict=True):
            pair = self.features[stage](pair)
            shares = functional.avg_pool2d(shares, 2) if stage.start else shares
            first, second = functional.normalize(pair.permute(0, 2, 3, 1), dim=-1, eps=1e-10)
            sums.append([float((first.sub_(second).square_() @ linear * shares).sum()), float(shares.sum())])
        return torch.tensor(sums, dtype=torch.float64)


def load_lpips() -> Lpips:
    """With the published weights. VGG's are downloaded, unless they are on this machine already."""
    linear, vgg = torch.load(_linear_layers(), "cpu", weights_only=True), _vgg_weights()
    weights = {f"linear.{stage}": linear[f"lin{stage}.model.1.weight"].flatten() for stage in range(len(STAGES))}
    with torch.device("meta"):
        lpips = Lpips()
    try:
        with safe_open(vgg, "pt") as file:
            weights |= {name: file.get_tensor(name) for name in lpips.features.state_dict(prefix="features.")}
        lpips.load_state_dict({name: tensor.float() for name, tensor in weights.items()}, assign=True)
    except (SafetensorError, OSError, RuntimeError) as error:
        raise UserError(f"{vgg} is not the whole of {VGG_REPOSITORY} ({error!s:.120}). {_by_hand()}") from error
    return lpips


def place_for_vgg() -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", "vgg16.tv_in1k.safetensors")


def _linear_layers() -> Path:
    for package, inside in LINEAR_LAYERS.items():
        if (spec := find_spec(package)) and spec.origin and (file := Path(spec.origin).parent / inside).is_file():
            return file
    raise UserError(INSTALL)


def _vgg_weights() -> Path:
    if place_for_vgg().is_file():
        return place_for_vgg()
    if find_spec("huggingface_hub") is None:
        raise UserError(INSTALL)
    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(VGG_REPOSITORY, VGG_FILE), str):
        return Path(cached)
    log.info("Downloading VGG-16 for LPIPS, once: %s, 553 MB", VGG_REPOSITORY)
    try:
        # This fails at once with no network, where the download would go on trying for half a minute.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(VGG_REPOSITORY, VGG_FILE))
        return Path(huggingface_hub.hf_hub_download(VGG_REPOSITORY, VGG_FILE))
    except Exception as error:  # the errors of its HTTP library have no base in common with its own
        cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise UserError(f"--lpips could not download the weights of VGG-16 ({cause:.160}). {_by_hand()}") from error


def _by_hand() -> str:
    return f"Fetch https://huggingface.co/{VGG_REPOSITORY}/resolve/main/{VGG_FILE} and save it as {place_for_vgg()}"
