"""The stages as CUDA kernels, which NVRTC compiles on first use. docs/gpu.md says how they are checked."""

import torch

from nerfcli.ops import cards
from nerfcli.ops.cuda import encoder, installation, occupancy, stages
from nerfcli.ops.cuda.pixels import CudaPixels
from nerfcli.ops.protocols import Tuning
from nerfcli.ops.staged import StagedBackend


class CudaBackend(CudaPixels, StagedBackend):
    name = "native"
    tuning = Tuning(half=True)  # for tensor cores and paired atomics
    encode, march = staticmethod(encoder.encode), staticmethod(stages.march)
    resample, composite = staticmethod(stages.resample), staticmethod(stages.composite)
    brick_corners, pack_bricks = staticmethod(stages.brick_corners), staticmethod(stages.pack_bricks)
    wanted_bricks, occupy = staticmethod(occupancy.wanted_bricks), staticmethod(occupancy.occupy)
    adam_step = staticmethod(stages.adam_step)

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        if device.type == "cuda":
            self.tuning = cards.fitted(self.tuning, device, cards.NATIVE_SPEED)

    def why_unavailable(self) -> str | None:
        return installation.why_unavailable(self.device)

    def describe(self) -> str:
        return installation.describe(self.device)
