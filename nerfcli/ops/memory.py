import math

import numpy as np
import torch
from torch import Tensor

CACHE_LINE = 64


def table_zeros(*shape: int, dtype: type[np.floating] = np.float32) -> Tensor:
    """Zeros on the CPU, for reading at random. Unlike torch, numpy asks the system for huge pages."""
    count = math.prod(shape)
    block = np.zeros(count + CACHE_LINE, dtype)
    skip = -block.ctypes.data % CACHE_LINE // block.itemsize
    return torch.from_numpy(block[skip : skip + count]).view(shape)


def table_zeros_like(table: Tensor) -> Tensor:
    if table.device.type == "cpu" and table.dtype == torch.float32:
        return table_zeros(*table.shape)
    return torch.zeros_like(table, memory_format=torch.contiguous_format)
