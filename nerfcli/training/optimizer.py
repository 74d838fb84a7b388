"""Adam (Kingma and Ba 2015) that, as instant-ngp's does, leaves alone whatever no sample touched.

A grid's table has no momentum, and one second moment for each row: RMSprop (Tieleman and Hinton 2012), shared as in
Adam-mini (Zhang et al. 2025). That learns as well, and its pass over the table moves far fewer bytes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from nerfcli.errors import UserError
from nerfcli.ops.grid_layout import table_zeros_like
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import QUAD, AdamSlot, AdamStep, Scaling

MEAN_DECAY, SQUARE_DECAY = 0.9, 0.96
EPSILON = 1e-15  # a table's gradients are tiny, and must not vanish beside it
FIRST_SCALE, MIN_SCALE, MAX_SCALE = 2.0**16, 1.0, 2.0**24
STEPS_BEFORE_DOUBLING = 500


@dataclass
class _Slot:
    parameter: Tensor
    rate: float
    mean: Tensor | None
    square: Tensor
    is_table: bool
    half: Tensor | None = None
    copied_version: int = -1


class SparseAdam:
    """Owns each parameter's gradient buffer, and clears it in the same pass that applies it."""

    def __init__(self, ops: Backend) -> None:
        self.ops = ops
        self.slots: dict[str, _Slot] = {}

    def add(self, name: str, parameter: Tensor, rate: float, is_table: bool = False) -> None:
        parameter.grad = table_zeros_like(parameter)
        if is_table and parameter.shape[1] % QUAD == 0:  # shorter rows would share a moment with strangers
            mean, square = None, table_zeros_like(parameter.flatten()[::QUAD])
        else:
            mean, square = table_zeros_like(parameter), table_zeros_like(parameter)
        self.slots[name] = _Slot(parameter, rate, mean, square, is_table)

    def gradients(self) -> list[Tensor]:
        return [slot.parameter.grad for slot in self.slots.values() if slot.parameter.grad is not None]

    def half_copy(self, table: Tensor) -> Tensor | None:
        """The back end's fp16 copy of a table that is trained. From now on, each step keeps it up to date."""
        slot = next((slot for slot in self.slots.values() if slot.parameter is table), None)
        if slot and slot.copied_version != table._version:  # which torch's writes change, and the kernels' do not
            slot.half, slot.copied_version = self.ops.half_copy(table.detach()), table._version
        return slot.half if slot else None

    def step(
        self,
        number: int,
        rate_factor: float,
        scaling: Scaling | None = None,
        shrink: float = 0.0,
        tables_overflow: bool = True,
    ) -> None:
        """`number` counts from 1. Without `tables_overflow`, any overflow is known to show in another gradient.

        Each table loses the share `shrink` of itself: decoupled weight decay (Loshchilov and Hutter 2019).
        """
        mean_share, square_scale = 1 - MEAN_DECAY**number, 1 / (1 - SQUARE_DECAY**number)
        slots = [
            AdamSlot(
                it.parameter.detach(),
                grad,
                it.mean,
                it.square,
                it.rate if it.mean is None else it.rate / mean_share,
                it.half,
                tables_overflow or not it.is_table,
                it.is_table,
            )
            for it, grad in zip(self.slots.values(), self.gradients(), strict=True)
        ]
        constants = AdamStep(rate_factor, MEAN_DECAY, SQUARE_DECAY, square_scale, EPSILON, shrink)
        self.ops.optimize(slots, constants, scaling)

    def release(self) -> None:
        for slot in self.slots.values():
            slot.parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"{kind}.{name}": getattr(it, kind) for name, it in self.slots.items() for kind in ("mean", "square")
        }
        return {name: moment for name, moment in moments.items() if moment is not None}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, moment in self.state().items():
            saved = tensors.get(name)
            if saved is not None and saved.dim() == 2 and moment.dim() == 1 and saved.numel() == QUAD * len(moment):
                saved = saved.view(-1, QUAD).mean(1)  # formats 1 to 3 have a square for each entry of a table
            if saved is None or saved.shape != moment.shape:
                raise UserError(f"The checkpoint has no optimiser state that fits {name}, so it cannot be resumed.")
            moment.copy_(saved)


class LossScale:
    """Keeps gradients within half precision's range, if `enabled`. It stays on the device, so nothing is read back."""

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self.enabled = enabled
        self.scale = torch.full((), FIRST_SCALE, device=device)
        self._steps = 0

    def factor(self, parts: int) -> Tensor | float:
        """On the gradients of one of so many parts of a batch."""
        if not self.enabled:
            return 1 / parts
        return self.scale if parts == 1 else self.scale / parts

    def next_step(self) -> Scaling | None:
        """For the optimiser, which comes after the sum over the ranks, so that all of them skip the same steps."""
        if not self.enabled:
            return None
        self._steps += 1
        return Scaling(self.scale, 2.0 if self._steps % STEPS_BEFORE_DOUBLING == 0 else 1.0, MIN_SCALE, MAX_SCALE)
