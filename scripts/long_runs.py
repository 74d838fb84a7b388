"""Measure what a long run relies on: surviving kills, resuming, steady memory, two ranks, and a quick start.

    python scripts/long_runs.py ../shared/data/lego [--rows kills resume ...] [-- flags for nerfcli train]

Exits with 1 if a must is missed.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from PIL import Image

import nerfcli
from nerfcli import checkpoint

NERFCLI = [sys.executable, "-m", "nerfcli"]
TWO_RANKS = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2", "-m", "nerfcli"]
ENDLESS = 10**9


@dataclass
class Bench:
    capture: Path
    folder: Path
    steps: int
    minutes: float
    kills: int
    flags: list[str]

    @contextmanager
    def training(
        self, run: str, *flags: object, threads: int = 2, program: list[str] = NERFCLI
    ) -> Iterator[subprocess.Popen[str]]:
        words = [*program, "train", self.capture, "--out", self.folder / run, "--device", "cpu", "--resume", "--json"]
        with subprocess.Popen(
            [str(word) for word in (*words, *self.flags, *flags)],
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def train(self, run: str, *flags: object, **how: Any) -> dict[str, Any]:
        with self.training(run, *flags, **how) as process:
            out, err = process.communicate()
        if process.returncode:
            sys.exit(err)
        return json.loads(out)

    def psnr(self, run: str) -> float:
        """On the held-out views, at the size that was trained on."""
        pipeline = nerfcli.load(self.folder / run)
        width = round(pipeline.cameras.size(0)[0] / pipeline.config.downscale)
        command = [*NERFCLI, "eval", str(self.folder / run), "--resolution", str(width), "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["psnr"]

    def straight(self) -> tuple[Path, dict[str, Any]]:
        """The run that others are compared with. Its config gives them the same model and batch."""
        return self.folder / "straight/config.yaml", self.train("straight", "--max-steps", self.steps)


def wait_for(process: subprocess.Popen[str], pattern: str) -> None:
    seen = ""
    for line in process.stderr:
        seen += line
        if re.search(pattern, line):
            return
    sys.exit(f"Training ended early:\n{seen}")


def kills(bench: Bench) -> tuple[str, bool]:
    """A checkpoint follows every round, so many kills land in a save. A quarter fall anywhere in the start-up."""
    chance, run = random.Random(0), bench.folder / "killed"
    flags = ["--config", bench.straight()[0], "--max-steps", ENDLESS, "--checkpoint.every-seconds", 0]
    opened, in_a_save, steps, start_up = 0, 0, [0], 0.0
    for number in range(bench.kills):
        before = set(run.glob(".*partial*"))
        began = time.perf_counter()
        with bench.training("killed", *flags) as process:
            if number % 4 == 3:
                time.sleep(chance.uniform(0, start_up))
            else:
                wait_for(process, "samples/s")
                start_up = time.perf_counter() - began
                time.sleep(chance.uniform(0, 1))
            process.kill()
        in_a_save += bool(set(run.glob(".*partial*")) - before)
        try:
            steps.append(checkpoint.load_training(run).numbers["step"])
            opened += bool(nerfcli.load(run).render(0, 32).color.isfinite().all())
        except nerfcli.UserError as error:
            print(error, file=sys.stderr)
    last = bench.train("killed", "--max-steps", steps[-1] + bench.steps // 10)
    text = f"{opened} of {bench.kills} checkpoints opened, {in_a_save} after a kill in mid-save"
    text += f"; ended at step {last['steps']}"
    return text, opened == bench.kills and steps == sorted(steps) and last["finished"]


def resume(bench: Bench) -> tuple[str, bool]:
    with bench.training("resumed", "--config", bench.straight()[0]) as process:
        wait_for(process, r"^ *5\d%")
        asked = time.perf_counter()
        process.terminate()
        stopped = json.loads(process.communicate()[0])
        waited = time.perf_counter() - asked
    bench.train("resumed")
    straight, resumed = bench.psnr("straight"), bench.psnr("resumed")
    text = f"{resumed:.2f} dB against {straight:.2f} straight; stopped at step {stopped['steps']} within {waited:.1f} s"
    return text, not stopped["finished"] and abs(resumed - straight) <= 0.3


def ranks(bench: Bench) -> tuple[str, bool]:
    """The bytes are the loopback interface's, so other local traffic would add to them."""

    def loopback_bytes() -> int:
        return sum(
            card.bytes_sent for name, card in psutil.net_io_counters(pernic=True).items() if name in ("lo", "lo0")
        )

    config, one = bench.straight()
    before = loopback_bytes()
    two = bench.train("ranks", "--config", config, threads=1, program=TWO_RANKS)
    sent = (loopback_bytes() - before) / 2 / two["steps"]
    weights = sum(parameter.nbytes for parameter in nerfcli.load(bench.folder / "ranks").parameters())
    alone, together = bench.psnr("straight"), bench.psnr("ranks")
    text = (
        f"{together:.2f} dB in {two['seconds']:.0f} s, against {alone:.2f} in {one['seconds']:.0f} s on one rank; "
        f"each rank sent {sent / 1e6:.2f} MB a step, for {weights / 1e6:.2f} MB of weights"
    )
    return text, abs(together - alone) <= 0.3


def memory(bench: Bench) -> tuple[str, bool]:
    """The most resident memory in the second tenth of a run, and in the last."""
    seconds, peaks = 60 * bench.minutes, [0] * 10
    with bench.training("long", "--max-seconds", seconds + 10) as process:
        wait_for(process, "samples/s")
        began, watched = time.perf_counter(), psutil.Process(process.pid)
        while (tenth := int(10 * (time.perf_counter() - began) / seconds)) < 10:
            peaks[tenth] = max(peaks[tenth], watched.memory_info().rss)
            time.sleep(0.25)
        process.communicate()
    growth = peaks[9] / peaks[1] - 1
    text = f"{growth:+.1%} from the second tenth to the last; MiB in each: {' '.join(str(p >> 20) for p in peaks)}"
    return text, process.returncode == 0 and growth < 0.05


def start(bench: Bench) -> tuple[str, bool]:
    """The best of three, so that the system has every file cached."""
    capture = nerfcli.read_capture(bench.capture)
    importing, decoding, starting = [], [], []
    for attempt in range(3):
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, "-uc", "import torch; print()"], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            importing.append(time.perf_counter() - began)
        began = time.perf_counter()
        for index in capture.indices("train"):
            with Image.open(capture.image_paths[index]) as image:
                image.load()
        decoding.append(time.perf_counter() - began)
        began = time.perf_counter()
        with bench.training(f"start-{attempt}", "--max-seconds", 60) as process:
            wait_for(process, "samples/s")
            starting.append(time.perf_counter() - began)
    imported, decoded, started = map(min, (importing, decoding, starting))
    text = f"{started:.2f} s to the end of step 1; importing torch takes {imported:.2f} s, and decoding {decoded:.2f} s"
    return text, started < 2 * (imported + decoded)


ROWS = {row.__name__: row for row in (kills, resume, ranks, memory, start)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--steps", type=int, default=2000, help="the budget of the runs that are compared")
    parser.add_argument("--minutes", type=float, default=10, help="the length of the run whose memory is watched")
    parser.add_argument("--kills", type=int, default=20, help="how often a run is killed")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    options, missed = parser.parse_args(words[:end]), False
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.capture, Path(folder), options.steps, options.minutes, options.kills, words[end + 1 :])
        for name in options.rows:
            text, met = ROWS[name](bench)
            print(f"{name:<8}{'ok' if met else 'MISSED':<8}{text}", flush=True)
            missed |= not met
    sys.exit(missed)


if __name__ == "__main__":
    main()
