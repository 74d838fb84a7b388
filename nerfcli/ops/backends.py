"""Which device computes, and with which kernels."""

import re
from dataclasses import dataclass
from functools import cache

import torch

from nerfcli.errors import UserError, log
from nerfcli.ops import cards
from nerfcli.ops.cpu import CpuBackend
from nerfcli.ops.staged import Backend

BACKENDS = ("auto", "native", "reference")
NATIVE_DEVICES = ("cpu", "cuda")

_failed: dict[torch.device, str] = {}  # the cards whose kernels failed their trial, and how


@dataclass(frozen=True)
class Choice:
    device: torch.device
    ops: Backend
    description: str
    obstacle: str | None = None  # why a card was passed over

    @property
    def backend(self) -> str:
        return self.ops.name


@cache
def _native(device: torch.device) -> Backend:
    if device.type == "cpu":
        return CpuBackend(device)
    from nerfcli.ops.cuda import CudaBackend  # a CPU's start need not wait for it

    return CudaBackend(device)


def _why_unavailable(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why the native kernels cannot run, with the remedy."""
    if device.type not in NATIVE_DEVICES:
        return f"there are no kernels for the device {device.type}. Use the reference back end"
    if dtype != torch.float32:
        return f"the kernels compute in float32, not in {dtype}. Use the reference back end"
    return _failed.get(device) or _native(device).why_unavailable()


def backend_for(like: torch.Tensor, name: str) -> Backend:
    """The back end for tensors of this device and type. Asking for "native" where it cannot run is an error."""
    if name not in BACKENDS:
        raise UserError(f"The back end is {name!r:.40}, but must be one of {', '.join(BACKENDS)}.")
    reason = name == "reference" or _why_unavailable(like.device, like.dtype)
    if reason and name == "native":
        raise UserError(f"The native back end cannot run: {reason}.")
    return Backend(like.device) if reason else _native(like.device)


def _asked_card(name: str) -> torch.device:
    count, obstacle = cards.count()
    if not (count or obstacle):
        cause = "finds no NVIDIA GPU" if torch.version.cuda else "was built without CUDA"
        raise UserError(f"--device is {name}, but this torch {cause}. Use --device cpu, or see `nerfcli doctor`.")
    if not obstacle:
        card = torch.device("cuda", int(name.partition(":")[2] or cards.current()))
        if card.index >= count:
            raise UserError(f"--device is {name}, but the last GPU is cuda:{count - 1}.")
        if not (obstacle := cards.why_unusable(card)):
            return card
    raise UserError(f"--device is {name}, but {obstacle}. Or use --device cpu.")


def _try_kernels(card: torch.device) -> None:
    """Now, while the reference back end can still take their place."""
    from nerfcli.ops.cuda import trial

    if not _why_unavailable(card, torch.float32) and (failure := trial.failure(_native(card), card)):
        _failed[card] = failure


def _best_device(place: int | None, on_trial: bool) -> tuple[torch.device, str | None]:
    """The first card that works, or else the CPU; and what is wrong with the first that was passed over."""
    count, obstacle = cards.count()
    if count and place is not None and place >= count:
        raise UserError(f"This machine has {count} GPU{'s' * (count > 1)}, and more ranks. Start one for each GPU.")
    numbers = sorted(range(count), key=lambda it: it != cards.current())
    for card in (torch.device("cuda", it) for it in numbers if place in (None, it)):
        reason = cards.why_unusable(card)
        if on_trial and not reason:
            _try_kernels(card)
            # After a kernel's fault, the card refuses this process everything.
            reason = _failed[card] if card in _failed and cards.why_unusable(card) else None
        if not reason:
            return card, obstacle
        obstacle = obstacle or reason
    return torch.device("cpu"), obstacle


def choose(
    device: str | torch.device = "auto", backend: str = "auto", *, place: int | None = None, on_trial: bool = True
) -> Choice:
    """What is left to "auto" falls back with a warning, and what is asked for by name must work.

    place: the card of this rank, unless `device` names one. on_trial: whether "auto" first tries a card's kernels.
    """
    name, obstacle = str(device), None
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]{0,2}))?", name):
        raise UserError(f"--device is {name!r:.40}, but must be auto, cpu, cuda or cuda:N.")
    if name == "auto":
        chosen, obstacle = _best_device(place, on_trial and backend == "auto")
    elif name == "cpu":
        chosen = torch.device("cpu")
    else:
        chosen = _asked_card(f"cuda:{place}" if name == "cuda" and place is not None else name)
    ops = backend_for(torch.empty(0, dtype=torch.float32, device=chosen), backend)
    if obstacle:
        log.warning("Using %s, because %s.", "the CPU" if chosen.type == "cpu" else chosen, obstacle)
    threads = torch.get_num_threads()
    hardware = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else f"{threads} thread{'s' * (threads > 1)}"
    if ops.name == "native":
        return Choice(chosen, ops, f"{chosen} ({hardware}), native back end ({ops.describe()})", obstacle)
    if backend == "auto" and (name == "auto" or chosen not in _failed):  # the trial's own choice has said it
        log.warning("Using the slow reference back end, because %s.", _why_unavailable(chosen, torch.float32))
    return Choice(chosen, ops, f"{chosen} ({hardware}), reference back end", obstacle)


def half_precision(device: torch.device) -> torch.autocast:
    # A cast that was cached in the stages' first pass, which has no gradients, would give none in the second.
    return torch.autocast(device.type, torch.float16, cache_enabled=False)


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    enabled = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if enabled else None
