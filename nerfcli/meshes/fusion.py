"""TSDF fusion (Curless and Levoy 1996), at any point and with no volume stored. Views vote beyond the band, too."""

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from nerfcli.subject.region import Region, even_shares
from nerfcli.subject.views import FLATTEST, DepthMap, look_up

# A view votes with weight up to 1 near the surface that it sees. Far in front it still says "empty", and far behind
# it faintly says "full", so that no lone ray through a weak spot drills a tunnel.
EMPTY_VOTE = 0.15
HIDDEN_VOTE = 0.004
GUESS_VOTE = 0.01
QUORUM = 1.0  # the near votes at which far ones count half
OUTLINE = 0.15  # a lower cosine is taken for a jump in depth
GUESS_CELLS = 32


def _in_front(view: DepthMap, points: Tensor, mode: str = "bilinear") -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """How far in front of the view's surface each point is, that surface's cosine, and `DepthMap.locate`."""
    places, framed = view.locate(points)
    depth, facing = look_up(view.shape, places, mode)
    along = depth - torch.linalg.vector_norm(points - view.position, dim=1)
    return along.mul_(facing.clamp(min=FLATTEST)), facing, places, framed


def disagreement(views: list[DepthMap], hits: Tensor, region: Region) -> float:
    """The usual distance between the surfaces that two views see in one place."""
    some = hits[:: len(hits) // 4000 + 1]
    gaps = []
    for view in views:
        ahead, facing, _, framed = _in_front(view, some)
        gaps.append(ahead[framed & (facing > FLATTEST) & (ahead.abs() < 0.03 * region.longest)].abs())
    return float(torch.cat(gaps).median().nan_to_num())


def witnesses(views: list[DepthMap], points: Tensor, band: float) -> Tensor:
    """How many views see a surface at each point."""
    count = torch.zeros_like(points[:, 0])
    for view in views:
        ahead, _, _, framed = _in_front(view, points, "nearest")
        count += framed & (ahead.abs() < 2 * band)
    return count


class FusedDistance:
    """Signed distance in units of `band`, from -1 inside to 1 outside. What cameras face but cannot see is inside."""

    def __init__(self, views: list[DepthMap], region: Region, band: float) -> None:
        self.views, self.region, self.band = views, region, band
        self.guess = self._guess()

    def _votes(self, points: Tensor) -> tuple[Tensor, Tensor]:
        total, weights, far_total, far_weights = points.new_zeros(4, len(points))
        for view in self.views:
            distance, facing, _, framed = _in_front(view, points)
            distance = distance.div_(self.band).clamp_(-4, 4)
            near = distance.square().neg_().exp_().mul_(facing.square()).mul_(framed)
            # An outline's pixels, which face nowhere, do not carve: that keeps parts as thin as a pixel.
            carving = facing.sub(OUTLINE).mul_(6 * EMPTY_VOTE).clamp_(0, EMPTY_VOTE)
            far = torch.where(distance > 0, carving, HIDDEN_VOTE).mul_(framed)
            distance.clamp_(-1, 1)
            total.addcmul_(near, distance)
            far_total.addcmul_(far, distance)
            weights += near
            far_weights += far
        # Far votes know only a side. Where several views see the surface itself, they would just make it lumpy.
        fade = 1 / (1 + (weights / QUORUM).square())
        return total + fade * far_total, weights + fade * far_weights

    def _guess(self) -> Tensor:
        """A coarse volume in which space that hardly any camera frames is like the nearest space that some do."""
        counts = (self.region.cells(GUESS_CELLS) + 1).tolist()
        total, weights = self._votes(self.region.at(even_shares(counts, self.region.low).view(-1, 3)))
        unknown = (weights < 0.9 * HIDDEN_VOTE * min(3, len(self.views))).view(counts).cpu().numpy()
        signs = torch.where(total < 0, -1.0, 1.0).view(counts).cpu().numpy()
        nearest = ndimage.distance_transform_edt(unknown, return_distances=False, return_indices=True)
        return total.new_tensor(ndimage.gaussian_filter(signs[tuple(nearest)], 1))

    def __call__(self, points: Tensor) -> Tensor:
        total, weights = self._votes(points)
        places = (self.region.shares(points) * 2 - 1).flip(-1)[None, None, None]
        guess = functional.grid_sample(self.guess[None, None], places, "bilinear", "border", align_corners=True)
        return (total + GUESS_VOTE * guess.view(-1)) / (weights + GUESS_VOTE)
