"""Rays, and the part of a picture that they are cast through."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

Size = tuple[int, int]


class Crop(NamedTuple):
    """A rectangle of pixels, from its top-left corner."""

    x: int
    y: int
    width: int
    height: int


@dataclass
class Rays:
    origins: Tensor  # [R, 3]
    directions: Tensor  # [R, 3], of unit length
    near: Tensor | None = None  # [R], the distance at which a ray starts; 0 if not given
    far: Tensor | None = None  # [R], the distance at which it ends; the scene's edge if not given

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, part: slice | Tensor) -> "Rays":
        near, far = (None if limit is None else limit[part] for limit in (self.near, self.far))
        return Rays(self.origins[part], self.directions[part], near, far)
