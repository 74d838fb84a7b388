"""The standard field's multilayer perceptrons."""

import itertools
import math

import torch
from torch import Tensor, nn


class MLP(nn.Module):
    """Layers without biases, with ReLU between them. All [inputs, outputs] matrices share one flat parameter."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.widths = widths
        self.weights = nn.Parameter(torch.empty(sum(math.prod(shape) for shape in itertools.pairwise(widths))))
        for matrix in self.matrices():
            nn.init.xavier_uniform_(matrix.detach())

    def matrices(self) -> list[Tensor]:
        shapes = list(itertools.pairwise(self.widths))
        parts = self.weights.split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def forward(self, values: Tensor) -> Tensor:
        """Inputs that are narrower than the first layer are taken to end in zeros."""
        first, *others = self.matrices()
        values = values @ first[: values.shape[-1]]
        for matrix in others:
            values = values.relu() @ matrix
        return values

    def extra_repr(self) -> str:
        return " -> ".join(map(str, self.widths))
