"""How much memory is free for images."""

import math
import os
from pathlib import Path

import psutil
import torch

GIB = 1 << 30
SHARE_OF_FREE = 0.5  # the rest is for the field, the batches and the user's other programs
SHARE_OF_CARD = 0.4

# For versions 2 and 1 of Linux's control groups: the controller, its files, and the prefix of its statistics.
CONTROL_GROUPS = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def container_headroom(root: Path = Path("/")) -> list[int]:
    """The bytes left under each memory limit on this process. The system's own figure knows nothing of them."""
    membership = root / "proc/self/cgroup"
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = dict(line.split(":", 2)[1:] for line in lines)
    left = []
    for controller, limit_file, usage_file, prefix in CONTROL_GROUPS:
        own = Path(groups.get(controller, "").lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controller / group
            if not (folder / limit_file).exists() or (limit := (folder / limit_file).read_text().strip()) == "max":
                continue
            statistics = folder / "memory.stat"  # some sandboxes have none
            counts = dict(map(str.split, statistics.read_text().splitlines())) if statistics.exists() else {}
            cached = sum(int(counts.get(prefix + kind, 0)) for kind in ("active_file", "inactive_file"))
            left.append(int(limit) - int((folder / usage_file).read_text()) + cached)
    return left


def default_budget() -> int:
    """Bytes for this process, which may be one of several that torchrun started on this machine."""
    free = min([psutil.virtual_memory().available, *container_headroom()])
    return int(SHARE_OF_FREE * free / int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def card_budget(device: torch.device | None) -> float:
    """Bytes for images on a device that needs its own copy of them."""
    if device is None or device.type != "cuda":
        return math.inf
    return int(SHARE_OF_CARD * torch.cuda.get_device_properties(device).total_memory)
