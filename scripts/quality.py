"""The gate on quality: train small copies of real captures for a fixed number of steps, and compare with quality.json.

    python scripts/quality.py [SHARED] [--rows room sky ...] [--seeds N] [--set KEY=VALUE ...] [--record]

Exits with 1 if a figure is worse than the recorded mean by more than its tolerance, which follows from the spread over
seeds, and is so again with other seeds. Nothing reads the clock, so other work may run meanwhile.
`--set train.robust=false` shows what a setting is worth.
A KEY such as nerfcli.training.objective.SKY_WEIGHT names a constant, or a function that `null` turns off.
`--record --seeds 5` writes the table afresh.
"""

import argparse
import json
import logging
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from importlib import import_module
from io import StringIO
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple
from unittest import mock

import torch
import yaml

import nerfcli
from nerfcli.cli.main import main as command_line

TABLE = Path(__file__).with_suffix(".json")
DEVIATIONS = 4  # another processor rounds differently, which acts as another seed, on each of dozens of figures
LEAST_DECIBELS, LEAST_SHARE = 0.15, 0.05  # of a tolerance, since a few seeds may agree by chance
HIGHER_IS_BETTER = ("psnr", "worst", "within_5_percent", "sky_percent", "likeness")
Figures = dict[str, float]


class Trial(NamedTuple):
    shared: Path
    data: Path
    run: Path
    pipeline: nerfcli.Pipeline

    def export(self, kind: str, name: str, *options: object) -> dict[str, Any]:
        with redirect_stdout(StringIO()) as output, redirect_stderr(StringIO()) as messages:
            status = command_line(
                ["export", kind, str(self.run), "--out", str(self.run / name), "--json", *map(str, options)]
            )
        if status:
            raise RuntimeError(f"export {kind} of {self.data.name} failed: {messages.getvalue()}")
        return json.loads(output.getvalue())


def open_percent(trial: Trial) -> float:
    """The share of the held-out pixels that hit nothing."""
    tests = [index for index, split in enumerate(trial.pipeline.catalog.splits) if split == "test"][:12]
    return 100 * fmean(
        float((trial.pipeline.render(it, 96, antialias=False).depth == 0).float().mean()) for it in tests
    )


def sky(trial: Trial) -> Figures:
    return {"sky_percent": open_percent(trial)}


def indoors(trial: Trial) -> Figures:
    return {"holes_percent": open_percent(trial)}


def floor(trial: Trial) -> Figures:
    marks = json.loads((trial.shared / "captures/can-floor.json").read_text())
    found = import_module("flatness").measure(trial.pipeline, marks)
    return {name: found[name] for name in ("off_percent", "tilt_degrees")}


def true_depth(trial: Trial) -> Figures:
    return import_module("true_depth").measure(trial.pipeline, trial.data)


def splats(trial: Trial) -> Figures:
    return {"splat_psnr": trial.export("splat", "splats.ply", "--max-steps", 400, "--count", 20_000)["psnr"]}


def true_shape(trial: Trial) -> Figures:
    trial.export("mesh", "mesh.ply", "--subject", "--resolution", 96)
    found = import_module("true_shape").measure(trial.data, trial.run / "mesh.ply")
    return {name: found[name] for name in ("accuracy", "completeness", "degrees")}


def textured(trial: Trial) -> Figures:
    report = trial.export("mesh", "mesh.glb", "--subject", "--resolution", 96, "--texture", 512)
    return {"mesh_psnr": report["psnr"]}


class Row(NamedTuple):
    capture: str  # in SHARED/data, or one that a script of SHARED/captures writes
    downscale: float
    measures: tuple[Callable[[Trial], Figures], ...] = ()
    steps: int = 1200


ROWS = {
    "known-shape": Row("bottle", 2, (true_shape,)),
    "phone": Row("carton", 6, (indoors, textured)),
    "object": Row("lego", 4, (splats,)),
    "room": Row("lounge", 2, (true_depth,)),
    "orbit": Row("can-reposed", 4, (floor,)),
    "sky": Row("statue", 4, (sky,)),
    "few-views": Row("few-views", 2),
    "passers-by": Row("passers-by", 2),
    "off-path": Row("off-path", 2),
    "bad-frames": Row("bad-frames", 2),
    "backdrop": Row("on-white", 2),
    "thin-parts": Row("wire", 2),
}


def start_worker(shared: Path) -> None:
    sys.path.insert(0, str(shared / "captures"))
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)


def capture_at(shared: Path, name: str, captures: Path) -> Path:
    if (shared / "data" / name).is_dir():
        return shared / "data" / name
    if (folder := captures / name).exists():
        return folder
    if name == "wire":
        import_module("wire").write(folder)
    else:
        import_module("harder").write(shared / "data" / ("lego" if name == "on-white" else "bonsai"), name, folder)
    return folder


def held_out(pipeline: nerfcli.Pipeline, data: Path, downscale: float, scratch: Path) -> Figures:
    """The mean PSNR and the lowest. A photograph's exposure cannot be known, so its judge first fits a gain."""
    capture = nerfcli.read_capture(data, pipeline.config.data)
    if pipeline.background != 1:
        return import_module("casual").score(pipeline, capture, downscale, scratch / "views.png")
    nerfcli.evaluate(
        pipeline, views=12, resolution=round(capture.cameras.size(0)[0] / downscale), out=scratch / "views"
    )
    report = json.loads((scratch / "views/metrics.json").read_text())
    return {"psnr": report["psnr"], "worst": min(frame["psnr"] for frame in report["frames"])}


def measured(shared: Path, data: Path, name: str, settings: dict[str, Any]) -> Figures:
    row = ROWS[name]
    constants = {key: value for key, value in settings.items() if key.startswith("nerfcli.")}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as patches:
        for target, value in constants.items():
            patches.enter_context(mock.patch(target, mock.DEFAULT if value is None else value))
        settings = {key: value for key, value in settings.items() if key not in constants}
        run, budget = (
            Path(scratch, "run"),
            {"max_steps": row.steps, "downscale": row.downscale, "checkpoint.previews": 0},
        )
        pipeline = nerfcli.train(data, budget | settings, out=run, device="cpu", on_progress=lambda *_: None)
        figures = held_out(pipeline, data, row.downscale, Path(scratch))
        for measure in row.measures:
            figures |= measure(Trial(shared, data, run, pipeline))
    return figures


def each_measured(
    shared: Path, jobs: list[tuple[str, dict[str, Any]]], captures: Path | None = None
) -> Iterable[Figures]:
    """The figures of each row and its settings, in order. A process for each core trains on one thread."""
    context, workers = multiprocessing.get_context("spawn"), min(torch.get_num_threads(), len(jobs))
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(workers, context, start_worker, (shared,)) as pool,
    ):
        names = {ROWS[row].capture for row, _ in jobs}
        data = {name: pool.submit(capture_at, shared, name, captures or Path(scratch)) for name in names}
        started = [pool.submit(measured, shared, data[ROWS[row].capture].result(), row, it) for row, it in jobs]
        yield from (it.result() for it in started)


def gain(figure: str, value: float, base: float) -> float:
    return value - base if figure.endswith(HIGHER_IS_BETTER) else base - value


def recorded(figure: str, values: list[float]) -> dict[str, float]:
    least = LEAST_DECIBELS if figure.endswith(("psnr", "worst")) else LEAST_SHARE * (fmean(values) or 1)
    if len(values) < 5:  # so few say little of the spread, which is wider for the worst view
        least *= 6 if figure == "worst" else 2.5
    return {"mean": round(fmean(values), 3), "tolerance": round(max(least, DEVIATIONS * stdev(values)), 3)}


def worse_rows(options: argparse.Namespace, rows: list[str], settings: dict[str, Any], first_seed: int) -> list[str]:
    """Prints each figure beside its record."""
    table, worse = json.loads(TABLE.read_text()), []
    jobs = [(row, settings | {"seed": first_seed + seed}) for row in rows for seed in range(options.seeds)]
    results = iter(each_measured(options.shared.resolve(), jobs, options.captures))
    for row in rows:
        runs = [next(results) for _ in range(options.seeds)]
        values = {figure: [run[figure] for run in runs] for figure in runs[0]}
        if options.record:
            table[row] = {figure: recorded(figure, each) for figure, each in values.items()}
            TABLE.write_text(json.dumps(table, indent=1) + "\n")
        for figure, each in values.items():
            mean, tolerance = (table[row][figure][key] for key in ("mean", "tolerance"))
            holds = gain(figure, fmean(each), mean) >= -tolerance
            verdict = f"recorded {mean:8.3f}, give or take {tolerance:.3f}{'' if holds else '   WORSE'}"
            print(f"{row:<13}{figure:<18}{fmean(each):8.3f}   {verdict}", flush=True)
            if not holds and row not in worse:
                worse.append(row)
    return worse


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"), help="holds data/ and captures/")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--seeds", type=int, default=1, help="take the mean of so many runs")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="train with these settings")
    parser.add_argument("--record", action="store_true", help="write these rows of the table")
    parser.add_argument("--captures", type=Path, metavar="FOLDER", help="keep the spoiled copies of captures here")
    options, began = parser.parse_args(), time.monotonic()
    if options.record and (options.seeds < 3 or options.set):
        parser.error("--record takes at least 3 --seeds, and no --set.")
    settings = {key: yaml.safe_load(value) for key, value in (pair.split("=", 1) for pair in options.set)}
    # About one run in nine drills a pit into the bottle, far outside the usual spread. A real loss shows both times.
    failed = worse_rows(options, options.rows, settings, first_seed=0)
    if failed:
        print("Again, with other seeds:")
        failed = worse_rows(options, failed, settings, first_seed=options.seeds)
    print(f"{'Worse than' if failed else 'As good as'} the record, in {time.monotonic() - began:.0f} s.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
