"""The processes that train one run together, as torchrun starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from nerfcli.errors import NerfError

# A dead process closes its sockets, which the others notice at once. This limit is for a machine that vanishes, and
# leaves room for the slowest honest wait: the first rank fitting the scene of a large capture.
_PATIENCE = timedelta(minutes=30)


@dataclass(frozen=True)
class Ranks:
    """This process among `count` of them. Every rank must make the same calls in the same order."""

    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum_(self, tensor: Tensor) -> None:
        """Replace `tensor`, on any device, by its sum over the ranks."""
        if self.count > 1:
            with _explaining_a_lost_rank():
                distributed.all_reduce(tensor)

    def largest(self, number: int) -> int:
        shared = torch.tensor([number])
        if self.count > 1:
            with _explaining_a_lost_rank():
                distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return int(shared)

    def from_first(self, value: Any) -> Any:
        """The first rank's `value`, on every rank. If that is an error, the others raise it."""
        values = [value]
        if self.count > 1:
            with _explaining_a_lost_rank():
                distributed.broadcast_object_list(values, device=torch.device("cpu"))
        if isinstance(values[0], NerfError) and not self.leads:
            raise values[0]
        return values[0]

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """For work that the first rank does while the others wait in `from_first`, so that all end with its reason."""
        try:
            yield
        except NerfError as error:
            self.from_first(error)
            raise


def launched() -> Ranks:
    """This process's place, from the environment that torchrun sets."""
    return (
        Ranks(int(os.environ.get("RANK", 0)), int(os.environ["WORLD_SIZE"])) if "LOCAL_RANK" in os.environ else Ranks()
    )


@contextmanager
def joined(ranks: Ranks, device: torch.device) -> Iterator[None]:
    """Connect to the other ranks: with gloo, and with NCCL for tensors on a GPU."""
    if ranks.count == 1 or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with_nccl = device.type == "cuda" and distributed.is_nccl_available()
    with _explaining_a_lost_rank():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def _explaining_a_lost_rank() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise NerfError(
            f"Lost contact with another rank ({str(error).splitlines()[0]:.200}). "
            "The last checkpoint is kept: run the command again with --resume, on any number of ranks."
        ) from error
