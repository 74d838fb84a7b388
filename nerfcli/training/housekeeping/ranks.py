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
from nerfcli.training.housekeeping.heartbeat import beating, lost_contact

# For a rank that lives, but is slow: the first may spend hours on a large capture's poses. heartbeat.py finds the dead.
_PATIENCE = timedelta(days=1)
_PATIENCE_TO_JOIN = timedelta(minutes=30)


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

    def from_each(self, value: Any) -> list[Any]:
        values = [value] * self.count
        if self.count > 1:
            with _explaining_a_lost_rank():
                distributed.all_gather_object(values, value)
        return values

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
        distributed.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo", timeout=_PATIENCE_TO_JOIN)
    assert distributed.group.WORLD is not None
    distributed.group.WORLD.set_timeout(_PATIENCE)
    try:
        with beating():
            yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def _explaining_a_lost_rank() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise NerfError(lost_contact(f"{str(error).splitlines()[0]:.200}")) from error
