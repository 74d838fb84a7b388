import torch


def obstacle(device: torch.device) -> str | None:
    return "the C++ kernels are not built"
