"""What suits a device, and whether torch can compute on an NVIDIA card. Nothing here is timed, so runs repeat."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import torch

from nerfcli.errors import NerfError
from nerfcli.ops import driver


@dataclass(frozen=True)
class Tuning:
    """What suits a device. The defaults are a large GPU's, which `fitted` fits to the card at hand."""

    samples_per_second: float = 2e7  # a guess that sizes the model; measuring would make runs depend on the clock
    min_batch: int = 1 << 16
    max_batch: int = 1 << 18
    samples_in_a_part: int = 1 << 30  # a larger batch goes through the field in parts, which bounds memory
    steps_in_a_round: int = 32  # they share the cost of drawing pixels and of learning from the errors
    samples_in_a_round: int = 1 << 30  # few enough to keep Ctrl-C prompt
    samples_in_a_slow_round: int = 1 << 30  # the same for a user's field, whose cost is unknown
    points_at_once: int = 1 << 21
    steps_at_once: int = 1 << 26  # along all the rays that the stages render together
    half: bool = False  # whether a GridField runs under fp16 autocast
    bfloat16: bool = False  # whether the fused kernel rounds the operands of the MLPs' products
    fused_parts: int = 1  # how many parts the fused op takes as one, since it keeps less of each sample


OTHER_TORCH = "see pytorch.org/get-started"
# For each multiprocessor. Both are guesses: the first is about half of what instant-ngp is reported to reach.
NATIVE_SPEED, REFERENCE_SPEED = 4e5, 5e4
MIN_SAMPLES_FOR_A_PROCESSOR = 1024  # about as many threads as it holds at once
ROOMY = 8 << 30  # bytes: a card with less takes a smaller share of everything at once
# Plain torch holds several kilobytes for each point. scripts/gpu_memory.py shows that these amounts fit in 4 GiB.
REFERENCE = Tuning(samples_in_a_part=1 << 17, points_at_once=1 << 18, steps_at_once=1 << 22)


def fitted(tuning: Tuning, device: torch.device, speed: float) -> Tuning:
    """`tuning` for this card. The length of a round stays, since ranks with different cards must agree on it."""
    card = torch.cuda.get_device_properties(device)
    # A card reports a little less than the size on its box.
    share = min(1.0, max(1, round(card.total_memory / 2**30)) * 2**30 / ROOMY)
    max_batch = int(tuning.max_batch * share)
    return replace(
        tuning,
        samples_per_second=speed * card.multi_processor_count,
        min_batch=min(MIN_SAMPLES_FOR_A_PROCESSOR * card.multi_processor_count, max_batch),
        max_batch=max_batch,
        samples_in_a_part=min(tuning.samples_in_a_part, int(2 * Tuning.max_batch * share)),
        points_at_once=min(tuning.points_at_once, int(Tuning.points_at_once * share)),
        steps_at_once=min(tuning.steps_at_once, int(Tuning.steps_at_once * share)),
    )


@contextmanager
def _torchs_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """They run to many lines, and ours take their place."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


def _first_sentence(words: object) -> str:
    return re.split(r"\.\s|\n", str(words).strip())[0].rstrip(".")[:200]


def count() -> tuple[int, str | None]:
    """How many cards torch finds. If a driver is there but of no use to it, also why, with the remedy."""
    with _torchs_warnings() as caught:
        if torch.cuda.is_available():
            return torch.cuda.device_count(), None
    if torch.version.cuda is None:
        return 0, None
    with suppress(ImportError, OSError, RuntimeError, NerfError):
        major, minor = driver.version()
        if 0 < major < int(torch.version.cuda.partition(".")[0]):
            return 0, (
                f"the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and this torch needs CUDA "
                f"{torch.version.cuda}. Update the driver, or install a torch for CUDA {major} ({OTHER_TORCH})"
            )
    if not caught:
        return 0, None
    cause = _first_sentence(caught[0].message).removeprefix("CUDA initialization: ")
    return 0, f"torch cannot start CUDA: {cause}. Update the driver and restart, or install a torch that suits it"


def current() -> int:
    """Torch's current card, without starting CUDA, which could fail."""
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def why_unusable(device: torch.device) -> str | None:
    """Why not even plain torch can compute on this card, with the remedy."""
    try:
        with _torchs_warnings():
            major, minor = torch.cuda.get_device_capability(device)
            built_for = [int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))]
            if built_for and 10 * major + minor < min(built_for):
                return (
                    f"{device} ({torch.cuda.get_device_name(device)}) is too old: its compute capability is "
                    f"{major}.{minor}, and this torch needs {min(built_for) / 10}. "
                    f"Install a torch for an earlier CUDA ({OTHER_TORCH})"
                )
            float(torch.ones(1, device=device) + 1)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        remedy = f"Install a torch that supports the card ({OTHER_TORCH})"
        return f"torch cannot compute on {device} ({_first_sentence(error)}). " + (
            remedy if "kernel image" in str(error) else "See whether `nvidia-smi` shows it sound and free"
        )
    return None
