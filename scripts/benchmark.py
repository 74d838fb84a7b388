"""Measure quality, speed and memory on the CPU. Run nothing else meanwhile.

    python scripts/benchmark.py [SHARED] [--rows lego-15 'casual-*' ...] [--against PYTHON]

All the rows take about two and a half hours. Exits with 1 if a row fails, or a figure is outside its bounds.
"""

import argparse
import gzip
import itertools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import trimesh
from PIL import Image

import nerfcli

# The options that a capture is trained with. Those of the casual ones are as in SHARED/captures/casual.py.
OPTIONS = {"fox": "--downscale 4", "terrace": "--data.images images_4"}
OPTIONS |= dict.fromkeys(("can-reposed", "bust", "statue", "carton", "stitch"), "--downscale 2")
WIDTHS = {"fox": 270, "can-reposed": 540}  # at which they are scored, where that is not their own
CASUAL = ("can-reposed", "lounge", "bust", "statue", "terrace", "carton", "stitch", "on-white", "clean", "few-views")
CASUAL += ("off-path", "passers-by", "exposure", "bad-frames")
LONG_YARDSTICK = "--samples 768 --batch 65536 -DFINEST=1024 -DLOG2_TABLE=18"
FIRST_STEP = "samples/s"  # in the first line of progress
GIB = 2**30


class Figure(NamedTuple):
    name: str
    value: float
    least: float = -math.inf
    most: float = math.inf

    @property
    def holds(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        return f"{self.name:<48}{self.value:10.4g}" + f"   NOT {self.least:.4g} TO {self.most:.4g}" * (not self.holds)


Figures = Iterator[Figure]


@dataclass
class Bench:
    """One interpreter, and the folder in which its commands run. Their words are split at spaces, but for paths."""

    python: str
    shared: Path
    folder: Path
    effort: float

    def budget(self, amount: int) -> int:
        return max(1, round(amount * self.effort))

    @contextmanager
    def started(self, *parts: str | Path, **environment: str) -> Iterator[psutil.Popen]:
        words = [word for part in parts for word in (part.split() if isinstance(part, str) else [part])]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with psutil.Popen([self.python, *words], cwd=self.folder, env=os.environ | environment, **pipes) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    process.terminate()

    def run(self, *parts: str | Path, **environment: str) -> Any:
        """Python's last line of output, if that is JSON."""
        with self.started(*parts, **environment) as process:
            output, errors = process.communicate()
        if process.returncode:
            raise ChildProcessError(errors)
        last = output.rstrip().rpartition("\n")[2]
        return json.loads(last) if last.startswith(("{", "[")) else None

    def nerfcli(self, *parts: str | Path, **environment: str) -> dict[str, Any]:
        return self.run("-m nerfcli", *parts, "--device cpu --json", **environment)

    def inside(self, function: Callable[..., Any], *arguments: str | Path) -> Any:
        """What a function of this file returns in that interpreter. It may use only names that the manual shows."""
        return self.run(Path(__file__).resolve(), "--inside", function.__name__, *arguments)

    def capture(self, name: str) -> Path:
        """One of SHARED/data, or one that a script of SHARED/captures writes."""
        if (self.shared / "data" / name).is_dir():
            return self.shared / "data" / name
        if not (self.folder / "captures" / name).exists():
            script, out = ("wire.py", "captures/wire") if name == "wire" else ("harder.py", "captures")
            self.run(self.shared / "captures" / script, out)
        return self.folder / "captures" / name

    def training(self, name: str, run: str, options: str) -> tuple[str | Path, ...]:
        """The words that train a capture, or carry its run on."""
        options = f"--out {run} --resume --device cpu --json {OPTIONS.get(name, '')} {options}"
        return "-m nerfcli train", self.capture(name), options

    def train(self, name: str, options: str, **environment: str) -> dict[str, Any]:
        """A new run, whatever others there are."""
        run = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder)).name
        return self.run(*self.training(name, run, options), **environment)

    def trained(self, name: str, seconds: int) -> str:
        """A run that rows share."""
        self.run(*self.training(name, run := f"{name}-{seconds}", f"--max-seconds {self.budget(seconds)}"))
        return run


def wait_for(process: psutil.Popen, pattern: str) -> None:
    seen = ""
    for line in process.stderr:
        seen += line
        if re.search(pattern, line):
            return
    raise ChildProcessError(seen)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def costs(trained: dict[str, Any], scored: dict[str, Any], prefix: str = "") -> Figures:
    yield Figure(f"{prefix}PSNR", scored["psnr"])
    yield Figure(f"{prefix}Million samples a second", trained["samples_per_second"] / 1e6)
    yield Figure(f"{prefix}Seconds a frame", scored["seconds_per_frame"])


def yardstick(seconds: int, bench: Bench) -> Figures:
    options = f"--seconds {bench.budget(seconds)} {LONG_YARDSTICK * (seconds == 300)}"
    report = bench.run(bench.shared / "yardstick/yardstick.py", bench.capture("lego"), options)
    yield from costs(report, report)


def field(name: str, seconds: int, bench: Bench) -> Figures:
    trained = bench.train(name, f"--max-seconds {bench.budget(seconds)}")
    scored = bench.nerfcli("eval", trained["run"], f"--resolution {WIDTHS[name]}" if name in WIDTHS else "")
    yield from costs(trained, scored)
    yield Figure("Peak memory, GiB", trained["peak_memory_bytes"] / GIB)
    small = bench.nerfcli("eval", trained["run"], f"--resolution {scored['protocol']['size'][0] // 4} --views 8")
    yield Figure("A quarter of the width: PSNR", small["psnr"])
    yield Figure("A quarter of the width: Seconds a frame", small["seconds_per_frame"])


def casual(name: str, bench: Bench) -> Figures:
    out = Path(tempfile.mkdtemp(prefix="casual-", dir=bench.folder))
    report = bench.run(bench.shared / "captures/casual.py", out, f"{name} --seconds {bench.budget(60)}")
    yield from (Figure(key, value) for key, value in report.items() if key != "name")


def model(bench: Bench) -> Figures:
    run = bench.trained("lego", 60)
    whole = bench.nerfcli("eval", run)["psnr"]
    yield Figure("PSNR at 100x100", bench.nerfcli("eval", run, "--resolution 100")["psnr"])
    for bits in (16, 8):
        size = bench.nerfcli("export model", run, f"--out model.safetensors --bits {bits}")["bytes"]
        yield Figure(f"{bits} bits: MB", size / 1e6)
        yield Figure(f"{bits} bits: PSNR lost", whole - bench.nerfcli("eval model.safetensors")["psnr"])


def instructions(bench: Bench) -> Figures:
    for name in bench.nerfcli("doctor")["cpu"]["instruction_sets"]:
        trained = bench.train("lego", f"--max-seconds {bench.budget(15)}", NERFCLI_INSTRUCTION_SET=name)
        yield from costs(trained, bench.nerfcli("eval", trained["run"], NERFCLI_INSTRUCTION_SET=name), f"{name}: ")


def busy(bench: Bench) -> Figures:
    options = f"--max-seconds {bench.budget(15)}"
    idle = bench.train("lego", options)["steps"]
    with bench.started("-c any(iter(int,1))"):  # for ever
        crowded = bench.train("lego", options)["steps"]
    yield Figure("Steps on the idle machine", idle)
    yield Figure("Share of those beside one busy process", crowded / idle)


def step_seconds(capture: str, steps: str) -> list[float]:
    """With the standard sampler and with an empty subclass: the best of three turns each."""

    def seconds(sampler: type) -> float:
        rounds = []
        with tempfile.TemporaryDirectory() as run:
            options = {"out": run, "device": "cpu", "on_progress": lambda _, progress: rounds.append(progress)}
            nerfcli.train(capture, {"max_steps": int(steps)}, pixel_sampler=sampler, **options)
        return (rounds[-1].seconds - rounds[0].seconds) / (rounds[-1].step - rounds[0].step)

    samplers = nerfcli.PixelSampler, type("Subclass", (nerfcli.PixelSampler,), {})
    return np.min([list(map(seconds, samplers)) for _ in range(3)], 0).tolist()


def sampler(bench: Bench) -> Figures:
    standard, subclass = bench.inside(step_seconds, bench.capture("lego"), str(bench.budget(800)))
    yield Figure("Milliseconds a step", 1e3 * standard)
    yield Figure("With a subclass of PixelSampler, over that", subclass / standard)


def start(bench: Bench) -> Figures:
    """The best of three, so that the system has every file cached."""

    def first_step() -> float:
        run = Path(tempfile.mkdtemp(prefix="start-", dir=bench.folder)).name
        with bench.started(*bench.training("lego", run, "--max-seconds 60")) as process:
            return timed(lambda: wait_for(process, FIRST_STEP))

    yield Figure("Seconds from the command to the first step", min(first_step() for _ in range(3)))
    yield Figure("Seconds to import torch", min(timed(lambda: bench.run("-c __import__('torch')")) for _ in range(3)))


def splats(name: str, training: int, fitting: int, bench: Bench) -> Figures:
    run = bench.trained(name, training)
    report = bench.nerfcli("export splat", run, f"--out {run}.ply --max-seconds {bench.budget(fitting)}")
    yield Figure("Thousand splats", report["splats"] / 1e3)
    yield Figure("Thousand steps", report["steps"] / 1e3)
    for label, options in ("The field", ""), ("The splats", f"--splat {run}.ply"):
        scored = bench.nerfcli("eval", run, options, "--views 12" * (name in CASUAL and name != "clean"))
        yield Figure(f"{label}: PSNR", scored["psnr"])
        yield Figure(f"{label}: SSIM, in hundredths", 100 * scored["ssim"])
        yield Figure(f"{label}: Milliseconds a frame", 1e3 * scored["seconds_per_frame"])
    if name == "lego":
        small = bench.nerfcli("eval", run, f"--splat {run}.ply --resolution 200")
        yield Figure("The splats: PSNR at a quarter of the size", small["psnr"])
    if name in ("lego", "clean", "bonsai"):
        judged = bench.run(bench.shared / "splats/judge.py", f"{run}.ply", bench.capture(name))["psnr"]
        yield Figure("PSNR by an independent renderer", judged, scored["psnr"] - 0.1, scored["psnr"] + 0.1)


def splat_files(bench: Bench) -> Figures:
    """Steps alone give the same splats each time, on any number of threads."""
    fit = partial(bench.nerfcli, "export splat", bench.trained("lego", 15), f"--max-steps {bench.budget(1700)}")
    ply, spz = fit("--out a.ply", OMP_NUM_THREADS="1"), fit("--out a.spz", OMP_NUM_THREADS="2")
    yield Figure("A PLY's bytes, for each of an SPZ's", ply["bytes"] / spz["bytes"])
    yield Figure("PSNR lost in the SPZ", ply["psnr"] - spz["psnr"])
    sog = fit("--out a.sog")
    yield Figure("A PLY's bytes, for each of a SOG's", ply["bytes"] / sog["bytes"])
    yield Figure("PSNR lost in the SOG", ply["psnr"] - sog["psnr"])
    yield Figure("Two threads' speed, over one's", ply["seconds"] / spz["seconds"])


def memory_to_read(path: str) -> list[float]:
    import resource

    from nerfcli.splats.formats import read_splats

    read_splats(path)
    return [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9]


def splat_memory(bench: Bench) -> Figures:
    """A million splats with harmonics of degree 3. Any bytes are some splat."""
    header = b"NGSP" + (3).to_bytes(4, "little") + (10**6).to_bytes(4, "little") + bytes([3, 12, 0, 0])
    (bench.folder / "million.spz").write_bytes(gzip.compress(header + os.urandom(65 * 10**6), 1))
    yield Figure("Peak memory to read an SPZ, GB", bench.inside(memory_to_read, "million.spz")[0], 0, 0.8)


def spheres(bench: Bench) -> Figures:
    """Far from the origin. Lengths are divided by the scene's scale, so the largest sphere has a radius of 0.55."""
    sys.path.append(str(bench.shared / "captures"))
    scene, origin, scale, volume = import_module("scene"), (4.2e5, -5.3e6, 310.0), 9.0, 0.864
    world, folder = scene.World(origin, scale), bench.folder / "captures/spheres"
    cameras = [camera.resized(200, 150) for camera in scene.orbit(60, world)]
    folder.mkdir(parents=True, exist_ok=True)
    for camera in cameras:
        Image.fromarray(scene.photograph(camera, world)).save(folder / camera.name)
    lens = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
    frames = [{"file_path": camera.name, "transform_matrix": camera.pose.tolist()} for camera in cameras]
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": frames}))

    run, errors = bench.trained("spheres", 60), []
    for kind in ("points", "mesh"):
        report = bench.nerfcli("export", kind, run, "--out spheres.ply")
        distances = world.distance(trimesh.load(bench.folder / "spheres.ply", process=False).vertices) / scale
        yield Figure(f"{kind.title()}: mean distance", distances.mean())
        yield Figure(f"{kind.title()}: 99th percentile", np.percentile(distances, 99))
    yield Figure("Mesh: watertight", report["watertight"], least=1)
    yield Figure("Mesh: error of volume, %", 100 * ((report["volume"] or 0) / scale**3 / volume - 1))
    bench.nerfcli("eval", run, "--depth --out spheres")
    for camera in cameras:
        if (path := bench.folder / "spheres" / Path(camera.name).with_suffix(".depth.npy")).exists():
            true = scene.trace(camera, world, *np.mgrid[: camera.height, : camera.width][::-1] + 0.5)[1]
            errors.append(np.abs(np.load(path) - true)[np.isfinite(true)])
    yield Figure("Depth: median error", np.median(np.concatenate(errors)) / scale)


def can(bench: Bench) -> Figures:
    """The real can is 66 mm wide and 168 high."""
    run = bench.trained("can-reposed", 60)
    report = bench.nerfcli("export mesh", run, "--subject --solid --upright --width 66 --out can.stl --preview can.png")
    yield Figure("Watertight", report["watertight"], least=1)
    yield Figure("Pieces", report["pieces"], most=1)
    yield Figure("Height, mm", report["bounds"][5] - report["bounds"][2], 164, 172)


def mesh(name: str, bench: Bench) -> Figures:
    """A textured GLB of the subject, by the judge of shapes where the true one is known, and else of pictures."""
    data, run, began = bench.capture(name), bench.trained(name, 60), time.monotonic()
    with bench.started("-m nerfcli export mesh", run, f"--subject --out {name}.glb --device cpu --json") as process:
        yield Figure("Peak memory, GiB", max(resident(process)), most=2)
        yield Figure("Seconds", time.monotonic() - began)
        yield Figure("Pieces", json.loads(process.communicate()[0])["pieces"])
    yield Figure("MB", (bench.folder / f"{name}.glb").stat().st_size / 1e6, most=10)
    judge = "true_shape.py" if (data / "shape.npz").exists() else "as_photographed.py"
    yield from (Figure(*it) for it in bench.run(bench.shared / "captures" / judge, data, f"{name}.glb").items())


def resident(process: psutil.Popen) -> list[float]:
    """Its memory in GiB, four times a second until it ends."""
    sizes = []
    while process.poll() is None:
        sizes.append(process.memory_info().rss / GIB)
        time.sleep(0.25)
    if process.returncode:
        raise ChildProcessError(process.communicate()[1])
    return sizes


def fine_mesh(bench: Bench) -> Figures:
    options = f"--out fine.ply --resolution {max(bench.budget(1024), 8)} --device cpu --json"
    with bench.started("-m nerfcli export mesh", bench.trained("lego", 15), options) as process:
        yield Figure("Peak memory, GiB", max(resident(process)))
        yield Figure("Million faces", json.loads(process.communicate()[0])["faces"] / 1e6)


def long_run(bench: Bench) -> Figures:
    run = Path(tempfile.mkdtemp(prefix="long-", dir=bench.folder)).name
    with bench.started(*bench.training("lego", run, f"--max-seconds {bench.budget(600)}")) as process:
        wait_for(process, FIRST_STEP)
        tenths = np.array_split(resident(process), 10)
    yield Figure("Most memory in the second tenth, GiB", tenths[1].max())
    yield Figure("Most memory in the last tenth, GiB", tenths[9].max())


def resuming(bench: Bench) -> Figures:
    """The straight run's config gives the others the same model and batch."""
    straight = bench.train("lego", f"--max-steps {bench.budget(2000)}")
    run, config = straight["run"], f"--config {straight['run']}/config.yaml"
    with bench.started(*bench.training("lego", f"{run}-resumed", config)) as process:
        wait_for(process, r"^ *[5-8]\d%")
        process.terminate()
        yield Figure("Seconds from SIGTERM to the end", timed(process.communicate))
    resumed = bench.run(*bench.training("lego", f"{run}-resumed", ""))
    launcher, local = "-m torch.distributed.run --standalone --nproc-per-node 2", partial(psutil.net_io_counters, True)
    before = local()
    ranks = bench.run(launcher, *bench.training("lego", f"{run}-ranks", config), OMP_NUM_THREADS="1")
    sent = sum(card.bytes_sent - before[name].bytes_sent for name, card in local().items() if name in ("lo", "lo0"))
    yield Figure("MB that a rank sends in a step, on the loopback", sent / 2e6 / ranks["steps"])
    for label, report in ("Straight", straight), ("Stopped halfway", resumed), ("Two ranks of one thread", ranks):
        yield Figure(f"{label}: PSNR", bench.nerfcli("eval", report["run"])["psnr"])
        yield Figure(f"{label}: Seconds", report["seconds"])


def linked(bench: Bench, count: int) -> str:
    """A capture of hard links to 100 JPEGs of 1600x1200, so that decoding is measured but a slow disk is not.

    They are enlarged views with grain, which makes them as slow to decode as a camera's.
    """
    source, folder = bench.folder / "captures/enlarged", bench.folder / f"captures/linked-{count}"
    if not source.exists():
        bench.run("-m nerfcli.data.synthetic unbounded", source, "--size 96 --views 100 --test-views 1")
        grain = np.random.default_rng(0).integers(-6, 7, (1200, 1600, 1), dtype=np.int16)
        for path in source.glob("train/*.png"):
            enlarged = Image.open(path).resize((1600, 1200), Image.Resampling.BICUBIC, box=(0, 12, 96, 84))
            Image.fromarray((enlarged + grain).clip(0, 255).astype(np.uint8)).save(path.with_suffix(".jpg"), quality=90)
    if not folder.exists():
        folder.mkdir()
        content, frames = json.loads((source / "transforms_train.json").read_text()), []
        for number in range(count):
            frame = content["frames"][number * 100 // count]
            (folder / f"{number:05}.jpg").hardlink_to(source / f"{frame['file_path']}.jpg")
            frames.append(frame | {"file_path": f"{number:05}.jpg"})
        (folder / "transforms.json").write_text(json.dumps(content | {"frames": frames}))
    return folder.name


def reading_seconds(*captures: str) -> list[float]:
    return [min(timed(partial(nerfcli.read_capture, capture)) for _ in range(3)) for capture in captures]


def large_capture(bench: Bench) -> Figures:
    """With one budget both runs follow one schedule of batch sizes, so their steps compare as their samples do."""
    fits, large, huge = (linked(bench, max(bench.budget(count), 10)) for count in (100, 2000, 20_000))
    options = f"--max-seconds {bench.budget(180)} --data.memory-gb 1 --data.test-every 0"
    usual, turning = bench.train(fits, options), bench.train(large, options)
    yield Figure("Peak memory, GiB", turning["peak_memory_bytes"] / GIB)
    yield Figure("Share of the usual speed", turning["steps"] / usual["steps"])
    yield Figure("Seconds to the first step", turning["seconds_to_first_step"])
    few, many = bench.inside(reading_seconds, bench.capture(large), bench.capture(huge))
    yield Figure("Seconds to read its poses and headers", few)
    yield Figure("The same for ten times the frames", many)


def miss_between_the_ends(capture: str) -> list[float]:
    """The median epipolar error of COLMAP's own matches between a walk's first and last three pictures."""
    import pycolmap

    images = sorted(pycolmap.Reconstruction(f"{capture}/sparse/0").images.values(), key=lambda image: image.name)
    names, path, errors = [image.name for image in images[:3] + images[-3:]], f"{capture}.db", []
    pycolmap.extract_features(path, f"{capture}/images", names)
    pycolmap.match_exhaustive(path)
    with pycolmap.Database.open(path) as database:
        for pair in itertools.product(images[:3], images[-3:]):
            keys = [database.read_image_with_name(image.name).image_id for image in pair]
            if len(matches := database.read_two_view_geometry(*keys).inlier_matches) >= 20:
                first, second = (
                    np.insert(image.camera.cam_from_img(database.read_keypoints(key)[found, :2]), 2, 1, axis=1)
                    for image, key, found in zip(pair, keys, matches.T, strict=True)
                )
                move = pair[1].cam_from_world() * pair[0].cam_from_world().inverse()
                lines = first @ pycolmap.essential_matrix_from_pose(move).T
                errors += list(abs((lines * second).sum(1)) / np.hypot(*lines.T[:2]) * pair[1].camera.focal_length)
    return [float(np.median(errors))]


def posing(name: str, bench: Bench) -> Figures:
    out, run = (Path(tempfile.mkdtemp(prefix=f"{name}-", dir=bench.folder)) for _ in range(2))
    yield Figure("Seconds", timed(partial(bench.run, "-m nerfcli poses", bench.capture(name) / "images", "--out", out)))
    if name == "stitch":
        yield Figure("Pixels between the walk's ends", bench.inside(miss_between_the_ends, out)[0])
    bench.nerfcli("train", out, "--out", run, f"--max-seconds {bench.budget(60)}", OPTIONS[name])
    yield Figure("PSNR after a minute", bench.nerfcli("eval", run)["psnr"])


def video_to_page(bench: Bench) -> Figures:
    """Version 0.1.0 needs two commands."""
    bench = replace(bench, folder=Path(tempfile.mkdtemp(dir=bench.folder)))
    video, began = bench.shared / "data/can.mp4", time.perf_counter()
    try:
        report = bench.nerfcli("export page", video, "--out can.html")
    except ChildProcessError:
        began = time.perf_counter()
        report = bench.nerfcli("export page", bench.nerfcli("train", video)["run"], "--out can.html")
    yield Figure("Seconds", time.perf_counter() - began)
    yield Figure("PSNR", report["psnr"])


FIELDS = {"wire": 60, "fox": 120, "can-reposed": 120, "bonsai": 300, "fern": 300}
FITS = [("lego", 15, 30), ("lego", 30, 270), ("clean", 30, 30), ("bonsai", 60, 240)]
FITS += [(name, 60, 60) for name in CASUAL if name != "clean"]
OTHERS = model, instructions, busy, sampler, start, splat_files, spheres, can, fine_mesh
OTHERS += splat_memory, resuming, long_run, large_capture, video_to_page
ROWS: dict[str, Callable[[Bench], Figures]] = {
    **{
        f"{name}-{seconds}": partial(row, seconds)
        for seconds in (15, 60, 300)
        for name, row in (("yardstick", yardstick), ("lego", partial(field, "lego")))
    },
    **{f"{name}-{seconds}": partial(field, name, seconds) for name, seconds in FIELDS.items()},
    **{f"casual-{name}": partial(casual, name) for name in CASUAL},
    **{f"splats-{name}-{fitting}": partial(splats, name, training, fitting) for name, training, fitting in FITS},
    **{f"poses-{name}": partial(posing, name) for name in ("carton", "stitch")},
    **{f"mesh-{name}": partial(mesh, name) for name in ("bottle", "bracket", "figurine", "carton", "stitch")},
    **{row.__name__.replace("_", "-"): row for row in OTHERS},
}


def measured(row: str, bench: Bench) -> Figures:
    bench.folder.mkdir(parents=True, exist_ok=True)
    try:
        yield from ROWS[row](bench)
    except ChildProcessError as error:
        print(f"{row} failed with {bench.python}:\n{error}", file=sys.stderr)
        yield Figure("Failed", 1, 0, 0)


def main() -> int:
    if sys.argv[1:2] == ["--inside"]:
        print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
        return 0
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"), help="holds data/ and captures/")
    parser.add_argument("--rows", nargs="+", default=["*"], help=f"names or patterns of: {' '.join(ROWS)}")
    parser.add_argument("--against", type=Path, metavar="PYTHON", help="another commit's, to run each row first")
    parser.add_argument("--effort", type=float, default=1, metavar="SHARE", help="of every budget, to try a row")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs here, and reuse those of exports")
    options, failed = parser.parse_args(), False
    if unknown := [pattern for pattern in options.rows if not any(fnmatch(row, pattern) for row in ROWS)]:
        parser.error(f"No row is called {unknown[0]}. --help lists them.")
    if not (options.shared / "captures").is_dir():
        parser.error(f"{options.shared} has no captures/. Name the folder that does.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        ours = Bench(sys.executable, options.shared.resolve(), folder / "ours", options.effort)
        # Resolving an environment's interpreter would lead out of the environment.
        other = options.against and replace(ours, python=str(options.against.absolute()), folder=folder / "other")
        for row in (row for row in ROWS if any(fnmatch(row, pattern) for pattern in options.rows)):
            theirs = {figure.name: figure.value for figure in measured(row, other)} if other else {}
            for figure in measured(row, ours):
                against = f"   against {theirs[figure.name]:.4g}" if figure.name in theirs else ""
                print(f"{row:<22}{figure}{against}", flush=True)
                failed |= not figure.holds
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
