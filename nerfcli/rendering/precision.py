"""When the field computes in half precision."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from nerfcli.fields.grid_field import fusable_weights
from nerfcli.ops.backends import kernels_for
from nerfcli.rendering.renderer import VolumeRenderer


def uses_half(renderer: VolumeRenderer, field: nn.Module) -> bool:
    """Only the standard field does, with the CUDA kernels. Nothing says that a user's field fits in fp16."""
    kernels = kernels_for(renderer.threshold, renderer.backend)
    return getattr(kernels, "PREFERS_HALF", False) and fusable_weights(field) is not None


def autocast(renderer: VolumeRenderer, field: nn.Module) -> AbstractContextManager[object]:
    """Wrap a call of the renderer in this. Gradients that come back through it need a loss scale."""
    if not uses_half(renderer, field):
        return nullcontext()
    # A cast that was cached in the renderer's first pass, which has no gradients, would give none in the second.
    return torch.autocast(renderer.threshold.device.type, torch.float16, cache_enabled=False)
