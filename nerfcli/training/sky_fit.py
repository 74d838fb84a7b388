"""Learning the sky: a running mean of what the photographs show wherever the field lets light through."""

import torch
from torch import Tensor

from nerfcli.ops.pixel_structures import SkyRule, Targets
from nerfcli.ops.protocols import Backend
from nerfcli.rendering.sky import Sky
from nerfcli.training.ranks import Ranks

RULE = SkyRule(
    open_weight=0.2,  # so that the sky is right before the fog in front of it clears
    covered_weight=1e-3,  # so that a hole in a new view shows a likely colour
    memory=0.97,
)
ROUNDS_BETWEEN_UPDATES = 4


class SkyFit:
    def __init__(self, sky: Sky, ops: Backend, ranks: Ranks) -> None:
        self.sky, self.ops, self.ranks, self._rounds = sky, ops, ranks, 0
        # A resumed run's sky counts as one pixel in each cell. A new one, which is all one grey, counts for nothing.
        learned = bool((sky.colors != sky.colors[0, 0, 0]).any())
        self.sums = torch.cat([sky.colors / 255, torch.ones_like(sky.colors[:1])]) * learned

    def add(self, directions: Tensor, targets: Targets, opacity: Tensor, gain: Tensor) -> None:
        """Take note of a round's pixels."""
        self.ops.update_sky(self.sums, directions, targets, opacity, gain, RULE)
        self._rounds += 1
        if self._rounds < ROUNDS_BETWEEN_UPDATES or self._rounds % ROUNDS_BETWEEN_UPDATES == 0:
            total = self.sums.clone() if self.ranks.count > 1 else self.sums
            self.ranks.sum_(total)
            self.ops.fill_sky(self.sky.colors, total)
