"""Moving splats from where they do least to where most error is left (after Kheradmand et al. 2024)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nerfcli.splats.fitting.seeding import in_dome
from nerfcli.splats.gaussians import Splats, morton_order
from nerfcli.splats.kernels.structures import COVERAGE, ERROR_SUM, PIXEL, axes_of, in_rows

Keeps = Callable[[Tensor], Tensor]
"""Which of some points [N, 3] of the field's space are to be exported."""

UNWANTED = 0.1  # the share of its error that counts, for a splat that is fitted only as a backdrop to those exported
MIN_OPACITY, MIN_COVERAGE = 0.03, 0.1  # the coverage is in pixels
# Two Gaussians this far to each side of one, and this much narrower, have its variance.
APART, NARROWER = 0.7, 0.7
HALF_OPTICAL_DEPTH = 0.7  # of the whole's, since the halves overlap
RELOCATED = 0.06  # the share that is dropped each time
SIZE_POWER, MIN_PIXELS = 0.85, 0.5  # error counts for less in a large splat, and not at all in a tiny one


def useful(splats: Splats, state: Tensor | None = None) -> Tensor:
    """Which are not faint and, by `state` [N, STATE_ROWS], have shown in some view since it was last cleared."""
    opaque = splats.opacity_logits.sigmoid() > MIN_OPACITY
    return opaque if state is None else opaque & ((state[:, COVERAGE] > MIN_COVERAGE) | in_dome(splats))


def regrown(rows: Tensor, state: Tensor, count: int, keeps: Keeps | None) -> tuple[Tensor, Tensor]:
    """The rows and the state of at most `count` splats. Every view must have had a turn since the last call.

    A splat's error is the sum of its pixels' gradients with their signs dropped, as in AbsGS (Ye et al. 2024). One
    with little is hidden, or looks like what lies behind it. One with much is halved along its longest axis, where the
    original method draws two new ones at random.
    """
    splats = in_rows(rows)
    error = state[:, ERROR_SUM] * (torch.where(keeps(splats.means), 1, UNWANTED) if keeps else 1)
    worth = error.masked_fill(in_dome(splats), math.inf)
    idle = worth.topk(max(0, len(rows) - round((1 - RELOCATED) * count)), largest=False, sorted=False).indices
    kept = useful(splats, state).index_fill_(0, idle, False).nonzero()[:, 0]
    longest, axis = splats.log_scales[kept].max(-1)
    pixels = longest.exp() / state[kept, PIXEL].clamp(min=1e-12)
    need = error[kept] / pixels.clamp(min=1) ** SIZE_POWER * (pixels > MIN_PIXELS)
    split = need.topk(max(0, min(count - len(kept), int((need > 0).sum()) // 2)), sorted=False).indices

    side = torch.zeros(len(kept)).index_fill_(0, split, 1)
    parents, side, axis = (
        torch.cat([kept, kept[split]]),
        torch.cat([side, -side[split]]),
        torch.cat([axis, axis[split]]),
    )
    order = morton_order(splats.means[parents])
    parents, side, axis = parents[order], side[order], axis[order]
    rows, state = rows.index_select(0, parents), state.index_select(0, parents)
    splats = in_rows(rows)

    halves = side.nonzero()[:, 0]
    along = axis[halves]
    reach = APART * side[halves] * splats.log_scales[halves, along].exp()
    splats.means[halves] += reach[:, None] * axes_of(splats.rotations[halves])[torch.arange(len(halves)), :, along]
    splats.log_scales[halves, along] += math.log(NARROWER)
    splats.opacity_logits[halves] = (1 - (-splats.opacity_logits[halves]).sigmoid() ** HALF_OPTICAL_DEPTH).logit()
    state[:, [ERROR_SUM, COVERAGE]] = 0
    return rows, state
