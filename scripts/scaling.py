"""Predict how much faster training is on many threads than on one. Run nothing else meanwhile.

    python scripts/scaling.py CAPTURE [CAPTURE ...] [--max-seconds SECONDS] [--regions]

One thread trains with the work cut up as for N threads. Every task of every parallel region is timed, and all that
lies between regions, and the tasks are then dealt to N threads as those come free. This ignores memory bandwidth,
traffic between caches, and the lower clock of a busy processor. Each count of threads that torch has here is also run.

It takes about a minute for each capture. Exits with 1 if two threads are over 10% off their prediction.
"""

import argparse
import heapq
import math
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch
from benchmark import Figure

from nerfcli.config import Config
from nerfcli.ops.cpu import fused
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.training import preparing
from nerfcli.training.housekeeping.folder import RunFolder
from nerfcli.training.pruning import PROBES_FOR_EACH_SAMPLE
from nerfcli.training.run import new_job
from nerfcli.training.schedule import COARSE_STEPS
from nerfcli.training.trainer import Trainer

COUNTS = (1, 2, 4, 8, 16)
FRACTIONS = (1 / 8, 3 / 8, 5 / 8, 7 / 8)  # of the budget, along which the batch grows
ROUNDS = 2  # at each fraction, for each way of timing
SERIAL = "between regions"

Seconds = dict[str, float]  # by region
Work = Callable[[], float]  # returns how much it did


def makespan(tasks: list[float], count: int) -> float:
    """How long `count` threads take, if each takes the next task as it comes free."""
    ends = [0.0] * count
    for task in tasks:
        heapq.heapreplace(ends, ends[0] + task)
    return max(ends)


def cost_of_a_region() -> float:
    """Of starting and joining two threads."""
    torch.set_num_threads(2)
    pool, tries = threads(kernels()), []
    for _ in range(50):
        began = time.perf_counter()
        pool.idle(20)
        tries.append((time.perf_counter() - began) / 20)
    return median(tries)


def predicted(count: int, region_cost: float, work: Work) -> Seconds:
    """The seconds that `count` threads would take for each unit of the work."""
    torch.set_num_threads(1)
    module, mark = kernels(), threads(kernels()).timed().idle
    mark(100)
    laps = module.take_laps()
    lap_cost = (laps[-1][2] - laps[0][2]) / len(laps)
    with patch.object(module, "Threads", lambda pool, _, real=module.Threads: real(pool, count).timed()):
        mark(1)
        units = work()
        mark(1)
    laps, seconds, tasks = module.take_laps()[1:-1], defaultdict(float), []
    for (region, task, began), (_, following, ended) in pairwise(laps):
        if task < 0:
            seconds[SERIAL] += ended - began - lap_cost
            continue
        tasks.append(ended - began - lap_cost)
        if following < 0:
            # A barrier is a tree, so its cost grows with the logarithm of the threads.
            starting = region_cost * math.log2(min(count, len(tasks)))
            seconds[region.partition("<")[0]] += starting + makespan(tasks, count)
            tasks = []
    return {region: total / units for region, total in seconds.items()}


def measured(count: int, work: Work) -> Seconds:
    torch.set_num_threads(count)
    began = time.perf_counter()
    units = work()
    return {"all": (time.perf_counter() - began) / units}


class HeldRun:
    """A run that stays at one `fraction` of its budget, and updates its occupancy only when told to."""

    def __init__(self, capture: Path, folder: Path, max_seconds: float | None) -> None:
        job = new_job(capture, RunFolder(folder), None, "cpu", "native", resume=False)
        self.trainer: Trainer = preparing.lead(job, Config(max_seconds=max_seconds))
        self.rounds, self.fraction, self.probes_for_a_sample = self.trainer.rounds(), 0.0, 0.0
        while self.trainer.step < COARSE_STEPS:
            self.round(pruning=True)

    def round(self, pruning: bool = False) -> float:
        """Returns the samples that it shaded."""
        trainer = self.trainer
        began, first = self.fraction * trainer.config.max_seconds, trainer.step
        trainer.seconds, trainer.started = began, time.perf_counter() - began
        if not pruning:
            trainer.pruning.credit, trainer.pruning.fraction = -math.inf, 1.0
        progress = next(self.rounds)
        shaded = progress.samples_per_second * (progress.seconds - began)
        evaluated = trainer.evaluated_per_ray * progress.rays_per_step * (progress.step - first)
        self.probes_for_a_sample = PROBES_FOR_EACH_SAMPLE * evaluated / shaded
        return shaded

    def update_occupancy(self) -> float:
        """Returns the shaded samples that pay for this in a run."""
        pipeline = self.trainer.pipeline
        return float(pipeline.renderer.probe(pipeline.field, None, everywhere=False)) / self.probes_for_a_sample


def costs(run: HeldRun, timers: dict[object, Callable[[Work], Seconds]]) -> dict[object, Counter[str]]:
    """Seconds for a sample, by each timer. They take turns, since the field and the machine both drift."""
    totals, turns = {name: Counter[str]() for name in timers}, list(timers)
    tapes = {name: defaultdict(list) for name in timers}  # a run keeps its own, whose chunks suit its threads

    def take_turns(work: Work, times: int, share: float) -> None:
        for _ in range(times):
            for name in turns:
                with patch.object(fused, "_spare_tapes", tapes[name]):
                    seconds = timers[name](work)
                totals[name].update({region: it * share / times for region, it in seconds.items()})
            turns.reverse()

    for run.fraction in FRACTIONS:
        run.update_occupancy()
        run.round()
        take_turns(run.round, ROUNDS, 1 / len(FRACTIONS))
    take_turns(run.update_occupancy, 1, 1)
    return totals


def figures(run: HeldRun, cores: int, regions: bool) -> Iterator[Figure]:
    region_cost = cost_of_a_region()
    timers = {("predicted", count): partial(predicted, count, region_cost) for count in COUNTS}
    timers |= {("measured", count): partial(measured, count) for count in COUNTS if count <= cores > 1}
    totals = costs(run, timers)
    one = totals["predicted", 1]
    if regions:
        print(f"{'Nanoseconds a sample, times the threads':<46}", *(f"{count:8}" for count in COUNTS))
        for region, _ in one.most_common():
            print(f"{region:<46}", *(f"{totals['predicted', it][region] * it * 1e9:8.1f}" for it in COUNTS))
    yield Figure("Samples in a full batch", run.trainer.config.train.batch_samples)
    yield Figure("Microseconds to start a region", region_cost * 1e6)
    yield Figure("Serial share of one thread's time, %", 100 * one[SERIAL] / one.total())
    for count in COUNTS[1:]:
        gain = one.total() / totals["predicted", count].total()
        yield Figure(f"{count} threads against one, predicted", gain)
        if count <= cores:
            real = totals["measured", 1].total() / totals["measured", count].total()
            agreement = {"least": 0.9 * gain, "most": 1.1 * gain} if count == 2 else {}
            yield Figure(f"{count} threads against one, measured", real, **agreement)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captures", type=Path, nargs="+", metavar="CAPTURE")
    parser.add_argument("--max-seconds", type=float, metavar="SECONDS", help="size the model and batch for this budget")
    parser.add_argument("--regions", action="store_true", help="also print what each region costs")
    options, cores, missed = parser.parse_args(), torch.get_num_threads(), False
    print("The predictions ignore memory bandwidth.")
    for capture in options.captures:
        torch.set_num_threads(cores)
        with tempfile.TemporaryDirectory() as scratch:
            for figure in figures(HeldRun(capture, Path(scratch), options.max_seconds), cores, options.regions):
                print(f"{capture.name:<14}{figure}", flush=True)
                missed |= not figure.holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
