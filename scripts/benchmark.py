"""Measure quality, speed and memory on the CPU, beside the yardstick. Run nothing else meanwhile.

    python scripts/benchmark.py [SHARED] [--rows lego-60 wire ...] [--plot FILE.svg]

All the rows take about 40 minutes. Exits with 1 if a must is missed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from plot import write_plot

import nerfcli
from nerfcli.evaluation.scoring import compare
from nerfcli.evaluation.selection import select_views
from nerfcli.ops.cpu.modules import instruction_sets

LONG_YARDSTICK = ("--samples", 768, "--batch", 65536, "-DFINEST=1024", "-DLOG2_TABLE=18")
LEGO_MARGIN_AND_AIM = {15: (2, 30), 60: (1, 32.54), 300: (0.5, 35)}
# The flags of training and of scoring, for the captures that are not taken at their own size.
SIZES = {"fox": (("--downscale", 4), ("--resolution", 270)), "can-reposed": (("--downscale", 2), ("--resolution", 540))}


class Figure(NamedTuple):
    name: str
    value: float
    least: float = -math.inf
    most: float = math.inf
    aim: float | None = None

    @property
    def holds(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        bounds = (("at least", self.least), ("at most", self.most), ("aim", self.aim))
        wanted = ", ".join(f"{word} {bound:.4g}" for word, bound in bounds if bound not in (None, math.inf, -math.inf))
        return f"{self.name:<46}{self.value:9.3f}   {wanted}{'' if self.holds else '   MISSED'}".rstrip()


def python(*words: object, interpreter: str = sys.executable, **environment: str) -> str:
    done = subprocess.run([interpreter, *map(str, words)], env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def command(*words: object, **environment: str) -> dict[str, Any]:
    return json.loads(python("-P", "-m", "nerfcli", *words, "--device", "cpu", "--json", **environment))


@dataclass
class Bench:
    shared: Path
    folder: Path
    curves: dict[str, dict[int, float]] = field(default_factory=lambda: {"nerfcli": {}, "yardstick": {}})

    @property
    def lego(self) -> Path:
        return self.shared / "data/lego"

    def train(self, run: str, capture: Path, *flags: object, **environment: str) -> dict[str, Any]:
        return command("train", capture, "--out", self.folder / run, *flags, **environment)

    def score(self, run: str, *flags: object, **environment: str) -> dict[str, Any]:
        return command("eval", self.folder / run, *flags, **environment)

    def yardstick(self, seconds: int, *flags: object) -> dict[str, Any]:
        return json.loads(python(self.shared / "yardstick/yardstick.py", self.lego, "--seconds", seconds, *flags))


def costs(trained: dict[str, Any], scored: dict[str, Any]) -> Iterator[Figure]:
    yield Figure("Million samples a second", trained["samples_per_second"] / 1e6)
    yield Figure("Seconds a frame", scored["seconds_per_frame"])


def lego(seconds: int, bench: Bench) -> Iterator[Figure]:
    theirs, run = bench.yardstick(seconds, *(LONG_YARDSTICK if seconds == 300 else ())), f"lego-{seconds}"
    trained, ours = bench.train(run, bench.lego, "--max-seconds", seconds), bench.score(run)
    bench.curves["yardstick"][seconds], bench.curves["nerfcli"][seconds] = theirs["psnr"], ours["psnr"]
    margin, aim = LEGO_MARGIN_AND_AIM[seconds]
    yield Figure("Yardstick: PSNR", theirs["psnr"])
    yield from (figure._replace(name=f"Yardstick: {figure.name.lower()}") for figure in costs(theirs, theirs))
    yield Figure("PSNR", ours["psnr"], least=theirs["psnr"] + margin, aim=aim)
    yield from costs(trained, ours)
    yield Figure("Peak memory, GiB", trained["peak_memory_bytes"] / 2**30, most=2, aim=1)
    if seconds != 60:
        return
    ratio = ours["seconds_per_frame"] / theirs["seconds_per_frame"]
    yield Figure("Seconds a frame, over the yardstick's", ratio, most=0.7, aim=0.25)
    yield Figure("PSNR at 100x100", bench.score(run, "--resolution", 100)["psnr"], least=ours["psnr"])
    for bits in (16, 8):
        model = f"lego-{bits}.safetensors"
        size = command("export", "model", bench.folder / run, "--out", bench.folder / model, "--bits", bits)["bytes"]
        yield Figure(f"Model of {bits} bits: MB", size / 1e6, most=25, aim=5)
        yield Figure(f"Model of {bits} bits: PSNR lost", ours["psnr"] - bench.score(model)["psnr"], most=0.1)


def reloading(bench: Bench) -> Iterator[Figure]:
    capture = nerfcli.read_capture(bench.lego)

    def psnr(pipeline: nerfcli.Pipeline) -> float:
        return fmean(compare(pipeline, capture, view).score.psnr for view in select_views(pipeline, capture))

    trained = nerfcli.train(bench.lego, {"max_seconds": 15}, out=bench.folder / "reloaded", device="cpu")
    lost = psnr(trained) - psnr(nerfcli.load(bench.folder / "reloaded"))
    yield Figure("PSNR lost by saving and loading", lost, most=0.1, aim=0)


def wire(bench: Bench) -> Iterator[Figure]:
    python(bench.shared / "captures/wire.py", bench.folder / "wire-capture")
    trained, scored = bench.train("wire-60", bench.folder / "wire-capture", "--max-seconds", 60), bench.score("wire-60")
    yield Figure("PSNR", scored["psnr"], least=32, aim=38)
    yield from costs(trained, scored)


def photographs(name: str, seconds: int, least: float, aim: float, bench: Bench) -> Iterator[Figure]:
    training, scoring = SIZES.get(name, ((), ()))
    trained = bench.train(f"{name}-{seconds}", bench.shared / "data" / name, "--max-seconds", seconds, *training)
    scored = bench.score(f"{name}-{seconds}", *scoring)
    yield Figure("PSNR", scored["psnr"], least=least, aim=aim)
    yield from costs(trained, scored)
    yield Figure("Peak memory, GiB", trained["peak_memory_bytes"] / 2**30)


def same_work(bench: Bench, run: str, *flags: object, **environment: str) -> float:
    """Million samples a second. With steps as the budget, the model and the batches do not depend on the speed."""
    budget = ("--max-steps", 800, "--train.batch-samples", 49152)
    return bench.train(run, bench.lego, *budget, *flags, **environment)["samples_per_second"] / 1e6


def threads(bench: Bench) -> Iterator[Figure]:
    """The best of three turns each, since a shared machine's speed drifts by more than the margin."""
    turns = [[same_work(bench, f"threads-{n}-{turn}", OMP_NUM_THREADS=n) for n in "12"] for turn in range(3)]
    one, two = map(max, zip(*turns, strict=True))
    yield Figure("One thread: million samples a second", one)
    yield Figure("Two threads over one", two / one, least=1.7, aim=1.95)


def instructions(bench: Bench) -> Iterator[Figure]:
    for name in instruction_sets():
        trained = bench.train(name, bench.lego, "--max-seconds", 15, NERFCLI_INSTRUCTION_SET=name)
        scored = bench.score(name, NERFCLI_INSTRUCTION_SET=name)
        for figure in (Figure("PSNR after 15 s", scored["psnr"]), *costs(trained, scored)):
            yield figure._replace(name=f"{name}: {figure.name}")


def corrections(bench: Bench) -> Iterator[Figure]:
    plain = same_work(bench, "plain")
    for option in ("appearance", "refine-poses"):
        share = same_work(bench, option, f"--train.{option}") / plain
        yield Figure(f"Share of the speed with --train.{option}", share, least=0.5)


ROWS = {
    **{f"lego-{seconds}": partial(lego, seconds) for seconds in LEGO_MARGIN_AND_AIM},
    "fox": partial(photographs, "fox", 120, 28.5, 32),
    "fern": partial(photographs, "fern", 300, 23, 25.3),
    "bonsai": partial(photographs, "bonsai", 300, 25, 30),
    "can-reposed": partial(photographs, "can-reposed", 120, 30, 35),
    **{row.__name__: row for row in (wire, reloading, threads, instructions, corrections)},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"), help="holds data/ and yardstick/")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs in this folder")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the lego rows' PSNR against seconds")
    options, missed = parser.parse_args(), False
    if not (options.shared / "yardstick").is_dir():
        parser.error(f"{options.shared} has no yardstick/. Name the folder that does.")
    if options.plot and sum(row.startswith("lego") for row in options.rows) < 2:
        parser.error("--plot needs at least two of the lego rows.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.shared, options.keep or Path(scratch))
        for row in options.rows:
            for figure in ROWS[row](bench):
                print(f"{row:<14}{figure}", flush=True)
                missed |= not figure.holds
    if options.plot:
        write_plot(options.plot, bench.curves)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
