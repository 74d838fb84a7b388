"""Drawing in proportion to given needs, at the cost of two look-ups for each draw."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# For each choice. It keeps one whatever its need, so that nothing is forgotten and no weight is huge.
TICKETS = 4


class Urns:
    """Each urn's tickets name its choices, of which it may have 4,096. At first, all choices have the same number."""

    def __init__(self, count: int, choices: int, device: torch.device | str) -> None:
        names = torch.arange(choices, dtype=torch.uint8 if choices <= 256 else torch.int16, device=device)
        self._tickets = names.repeat_interleave(TICKETS).repeat(count, 1)
        self._copies = torch.full((count, choices), TICKETS, dtype=torch.int16, device=device)

    def fill(self, need: Tensor, urns: Tensor | slice = slice(None)) -> None:
        """Share out the spare tickets by positive needs [U, choices], as systematic resampling does (Kitagawa 1996)."""
        running, choices = need.cumsum(1), need.shape[1]
        running *= (TICKETS - 1) * choices / running[:, -1:]
        ends = running.add_(torch.arange(1.5, choices + 1, device=need.device)).short()
        steps = self._tickets.new_zeros(len(need), TICKETS * choices)
        steps.scatter_add_(1, ends[:, :-1].long(), steps.new_ones(()).expand_as(ends))
        self._tickets[urns] = steps.cumsum_(1)
        self._copies[urns] = ends - pad(ends[:, :-1], (1, 0))

    def draw(self, urn: Tensor, marks: Tensor) -> tuple[Tensor, Tensor]:
        """A choice for each mark from 0 to 1, and the weight that makes all of an urn's choices count the same."""
        count = self._tickets.shape[1]
        choice = _looked_up(self._tickets, urn, marks.mul(count).long().clamp_(max=count - 1)).long()
        return choice, TICKETS / _looked_up(self._copies, urn, choice)


def _looked_up(table: Tensor, row: Tensor, column: Tensor) -> Tensor:
    return table.view(-1).index_select(0, column.add(row, alpha=table.shape[1]).flatten()).view_as(column)
