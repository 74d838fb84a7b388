"""Show how much memory the reference back end needs on a card, with no card, and print it as JSON.

It plans as for a large card, and runs on the CPU in that card's portions. It takes the step that needs most: a whole
batch at the finest steps, with nothing pruned and every correction on. Then it renders, and probes for occupancy.
All tensors that torch makes are counted, so those that would stay on the host are too. The driver's own memory and
the gaps in torch's allocator are not. Exits with 1 if that leaves them less than 1 GiB of 4.
"""

import argparse
import json
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import nerfcli
from nerfcli.data.synthetic import write_scene
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import BRICK

GIB, LIMIT = 2**30, 3.0
CARD = SimpleNamespace(multi_processor_count=132, total_memory=80 * GIB)
HARDEST = {"train": {"coarse_to_fine": False, "appearance": True, "refine_poses": True}, "checkpoint": {"previews": 0}}


class LiveTensors(TorchDispatchMode):
    """Adds up each storage from when an op first takes or returns it until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}
        self.most = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        for storage in (it.untyped_storage() for it in tree_leaves((args, result)) if isinstance(it, torch.Tensor)):
            if id(storage) not in self.sizes:
                weakref.finalize(storage, self.sizes.pop, id(storage))
            self.sizes[id(storage)] = storage.nbytes()
        self.most = max(self.most, sum(self.sizes.values()))
        return result

    def take_peak(self) -> float:
        peak, self.most = self.most, 0
        return round(peak / GIB, 2)


class FirstRoundDoneError(Exception):
    pass


def measure(data: Path, preset: str, run: Path) -> dict[str, Any]:
    live, report = LiveTensors(), {}

    def after_round(pipeline: nerfcli.Pipeline, _: object) -> None:
        renderer, tuning = pipeline.renderer, pipeline.renderer.ops.tuning
        report.update(batch_samples=pipeline.config.train.batch_samples, step_gib=live.take_peak())
        rays_at_once = int(tuning.steps_at_once * renderer.marching.step / 2)
        pipeline.render(0, (int(rays_at_once**0.5),) * 2, antialias=False)
        report.update(render_gib=live.take_peak())
        # A corner of the support, for time's sake: the grids are whole, and the probes go a portion at a time.
        side = round(64 * tuning.points_at_once ** (1 / 3) / renderer.resolution) + BRICK
        renderer.occupancy.support.zero_()[:side, :side, :side] = True
        renderer.probe(pipeline.field)
        report.update(occupancy_gib=live.take_peak())
        raise FirstRoundDoneError

    with patch("torch.cuda.get_device_properties", return_value=CARD):
        tuning = Backend(torch.device("cuda", 0)).tuning
    config = nerfcli.read_config(preset, HARDEST)
    with patch.object(Backend, "tuning", tuning), live, suppress(FirstRoundDoneError):
        nerfcli.train(data, config, out=run, device="cpu", backend="reference", on_progress=after_round)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a capture; by default a small synthetic room")
    parser.add_argument("--config", default="quality", help="a preset or a YAML file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = options.data or Path(folder) / "room"
        if options.data is None:
            write_scene(data, "room", size=64, views=24, test_views=2, points=200)
        report = measure(data, options.config, Path(folder) / "run")
    print(json.dumps(report, indent=2))
    return int(max(value for key, value in report.items() if key.endswith("_gib")) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
