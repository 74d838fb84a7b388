"""Check the CUDA kernels on a card, train with them and with the reference back end, and print the figures as JSON.

It also resumes a run, exports it and draws a frame of the viewer.
It runs from a plain checkout, builds nothing, needs no network, and ends within ten minutes. Each part has a process
of its own, since one fault on a card breaks every later call in its process. Exits with 1 if any part fails.
docs/gpu.md has the keys, and the commands that look for bad addresses.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import torch  # noqa: E402

import nerfcli  # noqa: E402
from nerfcli import checkpoint  # noqa: E402
from nerfcli.data.synthetic import write_scene  # noqa: E402
from nerfcli.ops import comparison  # noqa: E402
from nerfcli.ops.backends import backend_for, choose  # noqa: E402
from nerfcli.ops.cuda import trial  # noqa: E402

BACKENDS = ("native", "reference")
MAX_SECONDS, MAX_SECONDS_OF_TESTS, MAX_SECONDS_OF_USES = 570, 210, 120
TESTS = {"cuda": ["tests/ops", "-m", "gpu"], "cpu": ["tests/ops/test_conformance.py", "-k", "cpu-"]}
LINES_OF_A_FAILURE = 40
USES = ("resume", "export", "view")
FRAME = (160, 120)
MAX_FRAME_DIFFERENCE = 1.0  # the mean, of 255, between the device's frame and the CPU's


def measure(data: Path, device_name: str, backend: str, seconds: float, views: int) -> dict[str, Any]:
    """Train for a budget and score the test views. The kernels are compiled before the budget starts."""
    device, config = choose(device_name, backend).device, nerfcli.read_config({"max_seconds": seconds})
    ops = backend_for(torch.empty(0, device=device), backend)
    comparison.everything(ops, device, config.field.level_dim)
    if (device.type, backend) == ("cuda", "native"):
        failure = trial.failure(ops, device)
        require(failure is None, f"Nothing was measured, because {failure}.")
    rounds = []
    with tempfile.TemporaryDirectory() as run:
        pipeline = nerfcli.train(
            data, config, out=run, device=device, backend=backend, on_progress=lambda _, it: rounds.append(it)
        )
    report = nerfcli.evaluate(pipeline, views=views)
    lengths = torch.tensor([0] + [it.seconds for it in rounds]).diff().tolist()
    return {
        "psnr": report["psnr"],
        "steps": rounds[-1].step,
        "samples_per_second": fmean([it.samples_per_second for it in rounds], lengths),
        "milliseconds_per_frame": 1000 * report["seconds_per_frame"],
        "frame_size": report["protocol"]["size"],
        "views": report["views"],
        "peak_gpu_memory_bytes": torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None,
    }


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise nerfcli.NerfError(otherwise)


def resume(data: Path, run: Path, device: str, steps: int) -> dict[str, Any]:
    """Train a small model, and carry it on from its checkpoint for a quarter as long again."""
    first, later = [], []
    for total, rounds in ((steps, first), (steps + steps // 4, later)):
        options = {"out": run, "device": device, "backend": "native", "resume": True}
        nerfcli.train(data, {"max_steps": total}, on_progress=lambda _, it: rounds.append(it), **options)  # noqa: B023
    require(steps < later[0].step <= later[-1].step == total, "The run did not carry on from its last step.")
    before, after = first[-1].psnr, later[-1].psnr
    require(after > before - 3, f"Resuming took the training pixels from {before:.1f} dB to {after:.1f}.")
    return {"steps": total, "psnr_before": before, "psnr_after": after}


def export(run: Path, device: str) -> dict[str, int]:
    """The size of each file that the field's kernels help to make."""
    from nerfcli.meshes.export import export_mesh
    from nerfcli.meshes.points import export_points
    from nerfcli.meshes.settings import MeshSettings, PointsSettings
    from nerfcli.videos.export import VideoSettings, export_video

    pipeline = nerfcli.load(run, device=device, backend="native")
    files = mesh, points, video, model = [run / it for it in ("mesh.ply", "points.ply", "video.gif", "8.safetensors")]
    export_mesh(pipeline, MeshSettings(out=mesh, resolution=32))
    export_points(pipeline, PointsSettings(out=points, resolution=32, count=1000))
    export_video(pipeline, VideoSettings(out=video, frames=2, resolution=FRAME))
    checkpoint.save(model, pipeline, table_bits=8)
    nerfcli.load(model, device=device, backend="native")
    return {file.name: file.stat().st_size for file in files}


def view(run: Path, device: str) -> dict[str, float]:
    """The sharp picture that the viewer would send to a browser, against the same from plain torch on the CPU."""
    from nerfcli.viewer.screen import Screen
    from nerfcli.viewer.stage import Stage
    from nerfcli.viewer.viewpoint import Sight

    stage, sent = Stage(nerfcli.load(run, device=device, backend="native")), []
    scene = SimpleNamespace(set_background_image=lambda pixels, *_, **__: sent.append(pixels))
    screen = Screen(SimpleNamespace(scene=scene, flush=lambda: None), stage)  # type: ignore[arg-type]
    sight, look = Sight(stage.home(FRAME[0] / FRAME[1]), FRAME), stage.look("color", None)
    while not sent or sent[-1].shape[1::-1] != FRAME:
        screen.advance(sight, look, hides_lines=True)
    expected = look.paint(nerfcli.load(run, backend="reference"), stage.in_field(sight), FRAME)[0].float()
    difference = float((torch.from_numpy(sent[-1]) - expected).abs().mean())
    require(float(expected.std()) > 1, "The viewer's frame is blank.")
    require(difference < MAX_FRAME_DIFFERENCE, f"The viewer's frame differs from the CPU's by {difference:.1f} of 255.")
    return {"difference_from_cpu": difference}


def use(data: Path, options: argparse.Namespace) -> Any:
    if options.use == "resume":
        return resume(data, options.run, options.device, options.steps)
    return (export if options.use == "export" else view)(options.run, options.device)


def run_part(title: str, arguments: list[Any], seconds: float) -> tuple[str | None, list[str]]:
    """Run Python. Returns the last line of its output or, if it failed, None and the end of all that it said."""
    print(f"{title} ...", file=sys.stderr, flush=True)
    command = [sys.executable, *map(str, arguments)]
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=max(seconds, 0))
    except subprocess.TimeoutExpired as late:
        said = (late.stdout or b"").decode(errors="replace").splitlines()
        return None, [*said[-LINES_OF_A_FAILURE:], f"Stopped after {late.timeout:.0f} seconds."]
    if done.returncode:
        said = [*done.stdout.splitlines()[-LINES_OF_A_FAILURE:], *done.stderr.splitlines()[-LINES_OF_A_FAILURE:]]
        return None, [*said, f"Ended with status {done.returncode}."]
    return done.stdout.splitlines()[-1], []


def check(data: Path, options: argparse.Namespace, deadline: float) -> dict[str, Any]:
    choice = choose(options.device, "native")
    pytest = ["-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider", *TESTS[choice.device.type]]
    summary, failure = run_part("Conformance", pytest, MAX_SECONDS_OF_TESTS)
    failures = {"conformance": failure} if failure else {}

    def part(title: str, *arguments: Any, until: float = deadline) -> Any:
        command = [Path(__file__).resolve(), data, "--device", options.device, *arguments]
        line, failure = run_part(title, command, until - time.monotonic())
        if line is None:
            failures[title] = failure
        return line and json.loads(line)

    with tempfile.TemporaryDirectory() as run:
        until = time.monotonic() + MAX_SECONDS_OF_USES
        uses = {it: part(it, "--use", it, "--run", run, "--steps", options.steps, until=until) for it in USES}
    runs: dict[str, dict[str, Any]] = {backend: {} for backend in BACKENDS}
    for backend in BACKENDS:
        for seconds in options.seconds:
            settings = ["--views", options.views, "--seconds", seconds, "--only", backend]
            if figures := part(f"{backend}, {seconds:g} s", *settings):
                runs[backend][f"{seconds:g}"] = figures
    native, reference = (runs[backend].get(f"{max(options.seconds):g}") for backend in BACKENDS)
    return {
        "ok": not failures,
        "device": choice.description,
        "torch": torch.__version__,
        "data": os.fspath(options.data or "demo"),
        "conformance": summary,
        **uses,
        **runs,
        "speedup": native and reference and native["samples_per_second"] / reference["samples_per_second"],
        "failures": failures,
    }


def main() -> int:
    deadline = time.monotonic() + MAX_SECONDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a capture; by default the demo scene")
    parser.add_argument("--device", choices=list(TESTS), default="cuda", help="CUDA_VISIBLE_DEVICES picks the card")
    parser.add_argument("--seconds", type=float, nargs="+", default=[5, 15, 60], help="the budgets, a run for each")
    parser.add_argument("--views", type=int, default=25, help="the most test views to score")
    parser.add_argument("--only", choices=BACKENDS, help="just train once, in this process, as under a profiler")
    parser.add_argument("--steps", type=int, default=400, help="of the run that is resumed, exported and viewed")
    parser.add_argument("--use", choices=USES, help="just do this, in this process, with the run in --run")
    parser.add_argument("--run", type=Path, default=Path("runs/gpu-check"), help="the folder for --use")
    options = parser.parse_args()
    choose(options.device, options.only or "native")
    with tempfile.TemporaryDirectory() as folder:
        data = (options.data or Path(folder)).resolve()
        if options.data is None:
            write_scene(data, "demo", size=200, views=60, test_views=8)
        nerfcli.read_capture(data)  # so that a wrong path is refused at once, and not by each run
        if options.use:
            print(json.dumps(use(data, options)))
            return 0
        if options.only:
            print(json.dumps(measure(data, options.device, options.only, max(options.seconds), options.views)))
            return 0
        report = check(data, options, deadline)
    print(json.dumps(report, indent=2))
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except nerfcli.NerfError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
