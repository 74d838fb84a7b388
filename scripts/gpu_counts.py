"""Counts what a training step would ask of a card, with no card: launches, read-backs and passes over the table.

Each scene first trains on the CPU, until space is pruned and poses are refined. The run is then resumed on the
stand-in card of tests/ops/cuda, and whole rounds are counted, each with an update of the occupancy grid.
"""

import argparse
import json
import logging
import math
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["CUDA_VISIBLE_DEVICES"] = ""
sys.path.insert(0, str(Path(__file__).parents[1]))

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import nerfcli
from nerfcli.data.synthetic import write_scene
from nerfcli.ops import examples
from nerfcli.ops.cpu import CpuBackend
from nerfcli.ops.cuda import CudaBackend
from nerfcli.ops.cuda.launcher import Kernels
from nerfcli.training import pruning
from tests.ops.cuda.pretend_card import HOST, INDEXING, OnCard, pretend_card

ROUND = CudaBackend.tuning.steps_in_a_round
OUTDOORS = {"kind": "unbounded", "points": 300}
PLAIN = {"train.appearance": False, "train.refine_poses": False}
CORRECTED = {"train.appearance": True, "train.refine_poses": True, "train.robust": True}
SCENES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "object": ({"kind": "demo"}, PLAIN),
    "unbounded": (OUTDOORS, PLAIN),
    "corrected": (OUTDOORS | {"depth": True, "intruder": True}, CORRECTED),
}
# Besides views, these are the only torch ops that start nothing.
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "_local_scalar_dense"}
# These look at a result on the host, although their outputs stay on the card.
WAITING = {"_linalg_check_errors", "linalg_matrix_exp", "linalg_svd", "_linalg_svd", "_linalg_eigh"}
# These touch only the rows around their points. Any other kernel that is given the table counts as a pass over it.
LOOKING_UP = {"march_waves", "shade", "shade_gradient", "scatter_features", "dense_corners"}


def _waits(op: Any, arguments: tuple[Any, ...], result: Any) -> bool:
    name = op.overloadpacket.__name__
    if name in INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    to_host = any(type(leaf) is torch.Tensor for leaf in tree_leaves(result))
    return (
        to_host
        or name in WAITING
        or bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags})
    )


class Tally(TorchDispatchMode):
    """Counts while `table` is the shape of the field's table."""

    def __init__(self) -> None:
        super().__init__()
        self.table: torch.Size | None = None
        self.launches, self.read_backs, self.table_passes = Counter[str](), Counter[str](), Counter[str]()
        self.evaluated = self.evaluated_on_a_cpu = 0

    def _launched(self, name: str, tensors: Any) -> None:
        self.launches[name] += 1
        if name not in LOOKING_UP and any(getattr(leaf, "shape", None) == self.table for leaf in tree_leaves(tensors)):
            self.table_passes[name] += 1

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
        tensors = (args, kwargs, result)
        if self.table and any(isinstance(leaf, OnCard) for leaf in tree_leaves(tensors)):
            if _waits(op, args, result):
                self.read_backs[name] += 1
            if not op.is_view and name not in FREE:
                self._launched(f"torch.{name}", tensors)
        return result

    @contextmanager
    def watching_kernels(self) -> Iterator[None]:
        launch, backpropagate = Kernels.launch, CudaBackend.backpropagate

        def counted(kernels: Kernels, name: str, count: int, *arguments: Any, **options: Any) -> None:
            if self.table and count:
                self._launched(name, arguments)
            launch(kernels, name, count, *arguments, **options)

        def compared(weights: Any, bricks: Any, marching: Any, lesson: Any) -> Any:
            rendered, loss = backpropagate(weights, bricks, marching, lesson)
            if self.table:
                self._compare(weights, (lesson.rays, bricks, marching, lesson.jitter), rendered.evaluated)
            return rendered, loss

        with (
            mock.patch.object(Kernels, "launch", counted),
            mock.patch.object(CudaBackend, "backpropagate", staticmethod(compared)),
        ):
            yield

    @torch.no_grad()
    def _compare(self, weights: Any, course: tuple[Any, ...], evaluated: Any) -> None:
        table, self.table = self.table, None
        own = {name: getattr(weights, name).detach().cpu() for name in ("table", "density_network", "color_network")}
        weights, course = replace(weights, half_table=None, **own), examples.moved(course, HOST)
        self.evaluated_on_a_cpu += int(CpuBackend(HOST).trace(None, weights, *course).evaluated)  # type: ignore[arg-type]
        self.evaluated += int(evaluated)
        self.table = table


def counted_rounds(data: Path, run: Path, trained: int, rounds: int) -> dict[str, Any]:
    # A resumed run's rounds double in length until they are whole. Its last step is not counted, since it ends the run.
    tally, first = Tally(), trained + ROUND - 1
    last, seen = first + rounds * ROUND, set()

    def switch(pipeline: Any, progress: Any) -> None:
        tally.table = pipeline.field.encoder.embeddings.shape if first <= progress.step < last else None
        seen.add(progress.step)

    with tally, tally.watching_kernels():
        nerfcli.train(data, {"max_steps": last + 1}, out=run, resume=True, device="cuda", on_progress=switch)
    assert {first, last} <= seen, "the rounds are not as long as this script expects"
    counts = {name: getattr(tally, name) for name in ("launches", "read_backs", "table_passes")}
    return {
        **{name: counter.total() / (last - first) for name, counter in counts.items()},
        "density_ratio": tally.evaluated / tally.evaluated_on_a_cpu,
        "in_a_round": {name: {op: n / rounds for op, n in counter.most_common()} for name, counter in counts.items()},
    }


def measure(folder: Path, config: str, steps: int, rounds: int) -> dict[str, dict[str, Any]]:
    for name, (scene, changes) in SCENES.items():
        write_scene(folder / name, size=64, views=24, test_views=1, **scene)
        settings = nerfcli.read_config(config, changes | {"max_steps": steps, "checkpoint.previews": 0})
        nerfcli.train(folder / name, settings, out=folder / f"{name}-run", device="cpu")
    with pretend_card(), mock.patch.object(pruning, "PROBES_FOR_EACH_SAMPLE", math.inf):
        return {name: counted_rounds(folder / name, folder / f"{name}-run", steps, rounds) for name in SCENES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object, with each op's count")
    parser.add_argument("--config", default="default", help="a preset's name or a YAML file")
    parser.add_argument("--steps", type=int, default=600, help="of training on the CPU before the count; over 256")
    parser.add_argument("--rounds", type=int, default=8, help=f"of {ROUND} steps; some work comes once in 8")
    options = parser.parse_args()
    if options.steps <= 256 or options.rounds < 1:
        parser.error("--steps must be over 256, where pruning and refining begin, and --rounds at least 1")
    logging.getLogger("nerfcli").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        results = measure(Path(folder), options.config, options.steps, options.rounds)
    if options.json:
        print(json.dumps(results, indent=2))
        return
    print(f"{'for a step':14}", *(f"{name:>10}" for name in results))
    for key in ("launches", "read_backs", "table_passes", "density_ratio"):
        print(f"{key:14}", *(f"{counts[key]:10.2f}" for counts in results.values()))


if __name__ == "__main__":
    main()
