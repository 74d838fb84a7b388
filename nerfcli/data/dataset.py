"""The training images in memory: all of them, or as many as fit, taking turns."""

import math
import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from torch import Tensor
from tqdm import tqdm

from nerfcli.config import DataConfig
from nerfcli.data.backdrop import Backdrop
from nerfcli.data.capture import Capture
from nerfcli.data.images import Pixels, optional_layers, read_compact
from nerfcli.data.pixel_store import PixelStore, bytes_per_pixel
from nerfcli.errors import UserError, log
from nerfcli.geometry.cameras import Cameras

GIB = 1 << 30
SHARE_OF_FREE = 0.5  # the rest is for the field, the batches and the user's other programs
SHARE_OF_CARD = 0.4

# For versions 2 and 1 of Linux's control groups: the controller, its files, and the prefix of its statistics.
CONTROL_GROUPS = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)

LONGEST_SIDE = 2000
DECODED_AT_ONCE = 64_000_000  # pixels on disk over all threads, each of which takes about 12 bytes meanwhile
# Pixels on disk to decode for each call of `rotate`. A round of training on a CPU takes as long as about 40 million.
EASY_PACE, HURRIED_PACE = 1_000_000, 8_000_000
ALL_VISITED_BY = 0.8  # of the run
MIN_COST = 125_000  # opening a file, however small, takes as long as decoding this many pixels
GOLDEN = (math.sqrt(5) - 1) / 2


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


def scaled_size(size: tuple[int, int], downscale: float) -> tuple[int, int]:
    """Each side divided by `downscale`, rounded half up."""
    width, height = (max(1, math.floor(side / downscale + 0.5)) for side in size)
    return width, height


def default_downscale(cameras: Cameras) -> int:
    """The smallest whole number that brings every side to 2,000 pixels or fewer."""
    return 2 * int(cameras.sizes.max()) // (2 * LONGEST_SIDE + 1) + 1


def _spread(indices: list[int]) -> list[int]:
    """An order in which any stretch is spread evenly over the capture, so the images in memory see all the scene."""
    return [indices[place] for place in sorted(range(len(indices)), key=lambda place: place * GOLDEN % 1)]


class _Load(NamedTuple):
    frame: int
    start: int
    least_alpha: Future[int]


class Dataset:
    """The frames `indices` of a capture, by default its training split, on the CPU at about a byte a channel.

    Each image in memory has a slot. If the frames do not all fit in `config.memory_gb`, call `rotate` now and then.
    To carry on where an earlier dataset stopped, pass its `swaps`. If the images will be copied to a card, pass that
    `device`, and no more are held than it has room for.
    """

    indices: Tensor  # int64 [slots]: the index in the capture of the frame that each slot holds now
    sizes: Tensor  # int64 [slots, 2]: its width and height, after downscaling
    transparent: bool  # whether the images show empty space
    backdrop: Backdrop | None  # what is behind the object, if `config.backdrop` says that it is plain
    has_ignored: bool
    has_depth: bool
    swaps: int  # how many turns have been taken

    def __init__(
        self,
        capture: Capture,
        indices: Sequence[int] | Tensor | None = None,
        config: DataConfig | None = None,
        downscale: float = 1,
        swaps: int = 0,
        device: torch.device | None = None,
    ) -> None:
        self._capture, self._config, self.swaps = capture, config or DataConfig(), swaps
        frames = capture.indices("train") if indices is None else [int(index) for index in indices]
        if not frames:
            raise UserError(f"{capture.source} has no frames to train on. Add some, or pass --data.test-every 0.")
        on_disk = capture.cameras.sizes.tolist()
        self._size = {index: scaled_size(on_disk[index], downscale) for index in frames}
        self._cost = {index: max(math.prod(on_disk[index]), MIN_COST) for index in frames}
        each = (optional_layers(capture, index, self._config) for index in frames)
        alpha, self.has_ignored, self.has_depth = map(any, zip(*each, strict=True))

        pixel_bytes = bytes_per_pixel(alpha, self.has_ignored, self.has_depth)
        frames, slots, lengths = self._share_out(frames, pixel_bytes, card_budget(device))
        *starts, total = accumulate(lengths, initial=0)
        self.indices = torch.tensor(frames[:slots])
        self.sizes = torch.tensor([self._size[index] for index in frames[:slots]])
        places = torch.tensor(starts[:slots]), self.sizes, self.indices
        self.store = PixelStore.empty(total, alpha, self.has_ignored, self.has_depth, *places)
        self._on_card: tuple[int, PixelStore | None] = (-1, None)

        threads = max(1, min(torch.get_num_threads(), DECODED_AT_ONCE // max(self._cost.values())))
        self._loaders = ThreadPoolExecutor(threads, "nerfcli-images")
        loading = self._loaders.map(self._load, frames[:slots], starts)
        least_alpha = min(tqdm(loading, "Loading images", slots, leave=False, disable=None, delay=2))
        self.transparent, self.store.has_alpha = least_alpha < 128, least_alpha < 255
        self._require_used_pixels(slots == len(frames))
        self.backdrop = Backdrop(self.store) if self._config.backdrop and not self.transparent else None

        self._waiting = deque(frames[slots:])
        self._loads: deque[_Load] = deque()
        self._credit = self._oldest = 0
        self._outside = len(frames) - slots
        for start in starts[slots:]:
            self._begin_load(start)

    def _share_out(self, frames: list[int], pixel_bytes: int, on_card: float) -> tuple[list[int], int, list[int]]:
        """The frames in the order of their turns, the number of slots, and the pixels of each place in the store.

        Places beyond the slots are spare: the next images are decoded into them while training reads the others.
        """
        budget = default_budget() if self._config.memory_gb is None else int(self._config.memory_gb * GIB)
        limit = "--data.memory-gb" if budget <= on_card else "the card's share"
        budget = int(min(budget, on_card))
        lengths = [math.prod(self._size[index]) for index in frames]
        need, largest = sum(lengths) * pixel_bytes, max(lengths) * pixel_bytes
        if need <= budget:
            return frames, len(frames), lengths
        places = budget // largest
        if places < 2:
            remedy = "Raise --data.memory-gb, or use" if budget < on_card else "The card has no more room, so use"
            raise UserError(
                f"The images get {budget / GIB:.3g} GiB of memory, but need at least "
                f"{1.01 * min(2 * largest, need) / GIB:.3g}. {remedy} --downscale."
            )
        spare = max(1, min(places // 4, HURRIED_PACE // min(self._cost.values())))
        log.info(
            "The %d images need %.3g GiB and get %.3g (%s), so they take turns, %d at a time.",
            *(len(frames), need / GIB, budget / GIB, limit, places - spare),
        )
        order, first = _spread(frames), self.swaps % len(frames)
        return order[first:] + order[:first], places - spare, [max(lengths)] * places

    def _load(self, index: int, start: int) -> int:
        """Decode a frame into the store, and give its least alpha."""
        layers = read_compact(self._capture, index, self._size[index], self._config)
        self.store.write(start, layers)
        return int(layers.color[..., 3].min()) if layers.color.shape[2] == 4 else 255

    def _require_used_pixels(self, all_loaded: bool) -> None:
        if all_loaded and self.store.used is not None and not self.store.used.any():
            raise UserError(
                f"The masks of {self._capture.source} leave out every pixel. Make the parts to train on white."
            )

    def _begin_load(self, start: int) -> None:
        if self._waiting:
            index = self._waiting.popleft()
            self._loads.append(_Load(index, start, self._loaders.submit(self._load, index, start)))

    def read(self, slot: Tensor, x: Tensor, y: Tensor) -> Pixels:
        """The pixels in column `x` and row `y` of the images in `slot`. The three broadcast together."""
        return self.store.read(slot, x, y)

    def on(self, device: torch.device) -> PixelStore:
        """The images in memory, where a device can read them. A card gets a copy, which follows their turns."""
        if device == self.store.color.device:
            return self.store
        swaps, copy = self._on_card
        if copy is None or swaps != self.swaps:
            copy = self.store.copied_to(device, copy)
            self._on_card = self.swaps, copy
        return copy

    def image(self, slot: int) -> Tensor:
        """uint8 [H, W, 3], or [H, W, 4] multiplied by its alpha. It is a view, which holds until the next `rotate`."""
        return self.store.image(slot)

    @property
    def has_silhouettes(self) -> bool:
        return self.transparent or self.backdrop is not None

    @property
    def unvisited(self) -> int:
        """How many frames have yet to have a turn in memory."""
        return max(0, self._outside - self.swaps)

    def rotate(self, wait: bool = True, progress: float = 0.0) -> None:
        """Replace the images that have been in memory longest by the next few. If all are in memory, do nothing.

        With `wait`, what is in memory depends only on the calls so far. Without, it never waits for the disk.
        `progress` through the run, from 0 to 1, makes it hurry if some frames would otherwise never have a turn.
        """
        behind = self.swaps < self._outside * min(1, progress / ALL_VISITED_BY)
        self._credit += HURRIED_PACE if behind else EASY_PACE
        for _ in range(len(self._loads)):
            load = self._loads[0]
            if self._credit < self._cost[load.frame]:
                return
            if not (wait or load.least_alpha.done()):
                self._credit = self._cost[load.frame]
                return
            self._credit -= self._cost[load.frame]
            self._begin_load(self._swap_in(self._loads.popleft()))
        self._credit = 0

    def _swap_in(self, load: _Load) -> int:
        """Give a loaded image the oldest slot. Returns the place in the store that is now spare."""
        self.swaps += 1
        try:
            self.store.has_alpha |= load.least_alpha.result() < 255
        except UserError as error:  # one bad file must not end a run that is hours old
            log.warning("%s Training goes on without it.", error)
            return load.start
        slot, self._oldest = self._oldest, (self._oldest + 1) % len(self.indices)
        self._waiting.append(int(self.indices[slot]))
        freed = int(self.store.starts[slot])
        self.indices[slot], self.store.starts[slot] = load.frame, load.start
        self.sizes[slot] = torch.tensor(self._size[load.frame])
        return freed
