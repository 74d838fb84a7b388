from torch import Tensor

from nerfcli.ops import comparison
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.shapes import require_shape
from nerfcli.ops.cuda.sources import Program
from nerfcli.ops.structures import AdamStep

PROGRAM = Program("adam.cu")


def adam_step(values: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, step: AdamStep) -> None:
    require_shape(values.shape, gradient=gradient, mean=mean, square=square)
    kernels = LIBRARY.kernels(PROGRAM, values.device, lambda: comparison.adam_step(adam_step, values.device))
    tensors = [values.detach(), gradient, mean, square]
    dense = [tensor.contiguous() for tensor in tensors]
    kernels.launch("adam_step", values.numel(), *dense, *step)
    for original, updated in zip(tensors, dense, strict=True):
        if updated is not original:
            original.copy_(updated)
