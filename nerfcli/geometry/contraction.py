"""All of space in the cube [-1, 1]: linear inside the box [-1, 1], and 2 - 1/r in the max norm outside it, halved."""

from torch import Tensor

HORIZON = 128.0  # rays end at this max norm, the middle of the outermost cell of a 256-cell grid


def contract(points: Tensor) -> Tensor:
    """From the field's space into the cube. points: [..., 3]."""
    radius = points.abs().amax(-1, keepdim=True).clamp(min=1)
    return points * ((1 - 0.5 / radius) / radius)


def expand(cube: Tensor) -> Tensor:
    """The inverse of `contract`, with the cube's faces at the horizon."""
    norm = cube.abs().amax(-1, keepdim=True).clamp(min=0.5)
    radius = (0.5 / (1 - norm)).clamp(max=HORIZON)
    return cube * (radius / norm)
