"""Train and render in turn with this checkout and with the first release, commit 016f47f. Run nothing else meanwhile.

    python scripts/against_release.py PYTHON [SHARED] [--rows lego-15 fern-300 ...]

PYTHON is the interpreter of an environment that has the release. All the rows take about 35 minutes. Exits with 1 if a
must is missed.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmark import SIZES, Bench, Figure, python
from splat_benchmark import capture

# The least gain in dB, and the most of the release's time that a frame may take.
ROWS = {
    "lego-15": (0.5, math.inf),
    "lego-60": (0.5, math.inf),
    "bonsai-300": (0.7, 0.5),
    "fern-300": (0.4, 0.5),
    "fox-120": (0, math.inf),
    "wire-60": (0, math.inf),
    "clean-60": (-0.2, math.inf),
}
VIEWS = 8  # of the small renders


def small_renders(bench: Bench, run: str, width: int, release: str) -> Iterator[Figure]:
    """The release averages a whole grid of rays, so its own run shows what fewer rays lose."""
    flags = "--resolution", width // 4, "--views", VIEWS
    theirs, same = bench.score(f"{run}-release", *flags, interpreter=release), bench.score(f"{run}-release", *flags)
    ours, their_time = bench.score(run, *flags), theirs["seconds_per_frame"]
    yield Figure("Quarter width: the release's PSNR", theirs["psnr"])
    yield Figure("Quarter width: PSNR", ours["psnr"], least=theirs["psnr"] - 0.3)
    yield Figure("Share of the release's time", ours["seconds_per_frame"] / their_time, most=1 / 3, aim=0.1)
    yield Figure("The same, on the release's own run", same["seconds_per_frame"] / their_time)
    yield Figure("PSNR that this run loses by it", theirs["psnr"] - same["psnr"], most=0.3)


def compared(bench: Bench, row: str, release: str) -> Iterator[Figure]:
    name, seconds = row.rsplit("-", 1)
    data = bench.folder / "wire-capture" if name == "wire" else capture(bench, name)
    if not data.exists():
        python(bench.shared / "captures/wire.py", data)
    (training, scoring), (gain, frame_share) = SIZES.get(name, ((), ())), ROWS[row]
    sides = {f"{row}-release": release, row: sys.executable}
    for run, interpreter in sides.items():
        if not (bench.folder / run).exists():
            bench.train(run, data, "--max-seconds", seconds, *training, interpreter=interpreter)
    theirs, ours = (bench.score(run, *scoring, interpreter=interpreter) for run, interpreter in sides.items())
    yield Figure("The release's PSNR", theirs["psnr"])
    yield Figure("PSNR", ours["psnr"], least=theirs["psnr"] + gain)
    yield Figure("The release's seconds a frame", theirs["seconds_per_frame"])
    yield Figure("Seconds a frame", ours["seconds_per_frame"], most=frame_share * theirs["seconds_per_frame"])
    if row in ("lego-60", "bonsai-300", "fern-300"):
        yield from small_renders(bench, row, ours["protocol"]["size"][0], release)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="an interpreter that has the release")
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"), help="holds data/ and captures/")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs in this folder, and reuse its own")
    options, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as scratch:
        for row in options.rows:
            for figure in compared(Bench(options.shared, options.keep or Path(scratch)), row, options.python):
                print(f"{row:<14}{figure}", flush=True)
                missed |= not figure.holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
