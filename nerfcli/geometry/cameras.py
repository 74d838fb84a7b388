"""Posed cameras: from places in a picture to rays, and from points to places in a picture."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion, Terms, Warp, fold_radii
from nerfcli.geometry.lenses import Lens, to_direction, to_plane
from nerfcli.geometry.similarity import Similarity

Triple = tuple[Tensor, Tensor, Tensor]
SURVEYED_AT_ONCE = 2048  # cameras
SIDE_RAYS = 9  # along a side of the picture


@dataclass(frozen=True)
class _Optics:
    """What the cameras' lenses need, found once so that making rays never reads a tensor's values."""

    lenses: tuple[Lens, ...]
    terms: Terms | None = None
    coarse_steps: int = 0
    fine_steps: int = 0


class Cameras(nn.Module):
    """N cameras with x right, y down and z forward. A place `uv` runs from 0 to 1 across the picture.

    poses [N, 3, 4]: camera-to-world. The other tensors take its device and precision.
    intrinsics [N, 4]: fx, fy, cx, cy as fractions of the width and height, so they hold at any resolution.
    sizes [N, 2]: width and height of the images on disk.
    distortion [N, 9]: rows of `Distortion`; none by default.
    lens [N]: values of `Lens`; perspective by default.

    Poses may be edited in place. For another lens or distortion, make new cameras.
    """

    poses: Tensor
    intrinsics: Tensor
    sizes: Tensor
    distortion: Tensor
    lens: Tensor
    _reach: Tensor  # [N]: the radius on the lens's plane at which the distortion folds back

    def __init__(
        self,
        poses: Tensor,
        intrinsics: Tensor,
        sizes: Tensor,
        distortion: Tensor | None = None,
        lens: Tensor | None = None,
    ) -> None:
        count = len(poses)
        self._hold(
            poses,
            intrinsics,
            sizes,
            torch.zeros(count, len(Distortion._fields)) if distortion is None else distortion,
            torch.zeros(count) if lens is None else lens,
            torch.zeros(count),
        )
        self._survey()

    def _hold(
        self, poses: Tensor, intrinsics: Tensor, sizes: Tensor, distortion: Tensor, lens: Tensor, reach: Tensor
    ) -> None:
        super().__init__()
        for name, tensor, shape, dtype in (
            ("poses", poses, (3, 4), poses.dtype),
            ("intrinsics", intrinsics, (4,), poses.dtype),
            ("sizes", sizes, (2,), torch.int64),
            ("distortion", distortion, (len(Distortion._fields),), poses.dtype),
            ("lens", lens, (), torch.int64),
        ):
            if tensor.shape != (len(poses), *shape):
                raise UserError(f"The cameras' {name} has shape {[*tensor.shape]}, but must be {[len(poses), *shape]}.")
            self.register_buffer(name, tensor.to(poses.device, dtype).contiguous())
        self.register_buffer("_reach", reach.to(poses), persistent=False)
        self.register_load_state_dict_post_hook(Cameras._survey)

    def _survey(self, *_: object) -> None:
        present = self.lens.unique().tolist()
        if unknown := set(present) - set(Lens):
            raise UserError(f"A camera has lens {min(unknown)}, but lenses are numbered 0 to {max(Lens)}.")
        terms, steps = Terms.of(self.distortion), [(0, 0)]
        if terms:
            table = torch.cat([self.intrinsics, self.distortion, self.lens[:, None]], 1).detach().cpu().double()
            distinct, which = table.unique(dim=0, return_inverse=True)
            u, v = torch.cartesian_prod(*[torch.linspace(0, 1, SIDE_RAYS, dtype=table.dtype)] * 2).T
            reaches = []
            for part in distinct.split(SURVEYED_AT_ONCE):
                (fx, fy, cx, cy), rows = part[:, :4].T[..., None], part[:, 4:-1]
                reaches.append(fold_radii(rows, part[:, -1], terms))
                warp = Warp(rows[:, None], terms)
                steps.append(warp.steps_needed((u - cx) / fx, (v - cy) / fy, reaches[-1][:, None]))
            self._reach = torch.cat(reaches)[which].to(self.poses)
        coarse, fine = map(max, zip(*steps, strict=True))
        self._optics = _Optics(tuple(map(Lens, present)) or (Lens.PERSPECTIVE,), terms, coarse, fine)

    @classmethod
    def pinhole(cls, poses: Tensor, fov_x_degrees: float, size: tuple[int, int]) -> "Cameras":
        """Cameras of one size (width, height), with square pixels and a centred axis."""
        if not 0 < fov_x_degrees < 180:
            raise UserError(f"The field of view is {fov_x_degrees:g} degrees, but must be between 0 and 180.")
        focal = 0.5 / math.tan(math.radians(fov_x_degrees) / 2)
        intrinsics = poses.new_tensor([focal, focal * size[0] / size[1], 0.5, 0.5])
        return cls(poses, intrinsics.expand(len(poses), 4), torch.tensor(size).expand(len(poses), 2))

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> "Cameras":
        """Some of the cameras. A lone index gives cameras of length 1."""
        chosen = torch.arange(len(self), device=self.poses.device)[index].reshape(-1)
        return self._posed(chosen, self.poses[chosen])

    def moved(self, similarity: Similarity) -> "Cameras":
        """Of float64 cameras in host memory."""
        return self.with_poses(torch.from_numpy(similarity.pose(self.poses.numpy())))

    def with_poses(self, poses: Tensor) -> "Cameras":
        """The same lenses in other places. A lone camera is repeated for each pose."""
        chosen = torch.arange(len(self), device=self.poses.device)
        return self._posed(chosen.expand(len(poses)) if len(self) == 1 else chosen, poses)

    def _posed(self, chosen: Tensor, poses: Tensor) -> "Cameras":
        cameras = Cameras.__new__(Cameras)
        rest = self.intrinsics, self.sizes, self.distortion, self.lens, self._reach
        cameras._hold(poses, *(tensor[chosen] for tensor in rest))
        cameras._optics = self._optics
        return cameras

    def size(self, index: int) -> tuple[int, int]:
        width, height = self.sizes[index].tolist()
        return width, height

    def image_circles(self) -> Tensor:
        """[N]: the distorted radius on the lens's plane past which no ray lands, as the distortion folds back there."""
        if self._optics.terms is None:
            return torch.full_like(self._reach, math.inf)
        radii = self._reach * Warp(self.distortion, self._optics.terms).factor(self._reach.square())
        return torch.where(self.distortion.any(1), radii, math.inf)

    def rays(self, index: int | Tensor, uv: Tensor) -> tuple[Tensor, Tensor]:
        """Origins and unit directions [..., 3] of the rays through uv [..., 2].

        `index` broadcasts with uv's leading shape. The origins have the index's shape, and are not expanded.
        """
        optics, pose = self._optics, self.poses[index]
        u, v = uv.to(pose).unbind(-1)
        fx, fy, cx, cy = self.intrinsics[index].unbind(-1)
        x, y = (u - cx).div_(fx), (v - cy).div_(fy)
        if optics.terms:
            steps = optics.fine_steps if pose.dtype == torch.float64 else optics.coarse_steps
            x, y = Warp(self.distortion[index], optics.terms).undistort(x, y, self._reach[index], steps)
        x, y, z = self._by_lens(index, lambda lens: to_direction(lens, x, y))
        x, y, z = _product(pose, x, y, z)
        shrink = (x * x).addcmul_(y, y).addcmul_(z, z).rsqrt_()
        return pose[..., 3], _interleaved(x * shrink, y * shrink, z * shrink)

    def project(self, index: int | Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Where points [..., 3] are in the picture, as uv [..., 2], and whether the camera sees them [...].

        `index` broadcasts with the points' leading shape. For a point behind the camera, or so far aside that the
        distortion folds back, uv means nothing.
        """
        pose = self.poses[index]
        offsets = (
            along - origin for along, origin in zip(points.to(pose).unbind(-1), pose[..., 3].unbind(-1), strict=True)
        )
        local = _product(pose[..., :3].mT, *offsets)
        x, y, seen = self._by_lens(index, lambda lens: to_plane(lens, *local))
        if terms := self._optics.terms:
            s, most = (x * x).addcmul_(y, y), self._reach[index].square()
            seen = seen & (s <= most)
            x, y = Warp(self.distortion[index], terms).distort(x, y, torch.minimum(s, most))
        fx, fy, cx, cy = self.intrinsics[index].unbind(-1)
        u, v = (x * fx).add_(cx), (y * fy).add_(cy)
        return _interleaved(u, v), seen & (torch.maximum((u - 0.5).abs_(), (v - 0.5).abs_()) <= 0.5 + 1e-6)

    def _by_lens(self, index: int | Tensor, mapping: Callable[[Lens], Triple]) -> Triple:
        first, *others = self._optics.lenses
        a, b, c = mapping(first)
        for lens in others:
            here = self.lens[index] == lens
            a, b, c = (torch.where(here, new, old) for new, old in zip(mapping(lens), (a, b, c), strict=True))
        return a, b, c


def nearest_views(poses: Tensor, count: int, to: Tensor | None = None, apart: float = 0) -> tuple[Tensor, Tensor]:
    """The `count` of poses [N, 3, 4] that stand nearest to each of `to` and face the same way, and how unlike they are.

    `to` is by default `poses`, each of which then comes first in its own row. Positions must be in units of about the
    cameras' spread. One that is less than `apart` away is infinitely unlike.
    """
    found = []
    for part in (poses if to is None else to).split(1 + (1 << 22) // len(poses)):
        baselines = torch.cdist(part[..., 3], poses[..., 3])
        unlike = torch.cdist(part[..., :3].flatten(1), poses[..., :3].flatten(1)) + baselines
        found.append(unlike.masked_fill_(baselines < apart, torch.inf).topk(min(count, len(poses)), largest=False))
    return torch.cat([it.indices for it in found]), torch.cat([it.values for it in found])


def rolled(poses: Tensor, quarter_turns: Tensor) -> Tensor:
    """Poses [N, 3, 4] turned about their views. After one quarter turn, right is where down was."""
    right, down, forward, position = poses.unbind(-1)
    ring, rows = torch.stack([right, down, -right, -down]), torch.arange(len(poses))
    return torch.stack([ring[quarter_turns % 4, rows], ring[(quarter_turns + 1) % 4, rows], forward, position], -1)


def _product(matrix: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Triple:
    """A matrix's first three columns times vectors. Unlike `@`, it keeps its precision under autocast and TF32."""
    a, b, c = ((x * row[..., 0]).addcmul_(y, row[..., 1]).add_(z * row[..., 2]) for row in matrix.unbind(-2))
    return a, b, c


def _interleaved(*parts: Tensor) -> Tensor:
    """`torch.stack(parts, -1)`, in a third of its time on a CPU."""
    whole = parts[0].new_empty(*parts[0].shape, len(parts))
    for column, part in enumerate(parts):
        whole[..., column] = part
    return whole
