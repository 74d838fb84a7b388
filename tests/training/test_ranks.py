import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

import nerfcli
from nerfcli.checkpoint.header import read_header
from nerfcli.training.housekeeping.ranks import Ranks

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals")

# Each rank trains, is refused the same folder, and resumes; and notes what it held on the way.
EACH_RANK = """
import os, sys, torch, nerfcli
from nerfcli.training import preparing
from nerfcli.training.housekeeping.ranks import Ranks

capture, config, folder = sys.argv[1:]
rank, notes = int(os.environ["RANK"]), {}
torch.distributed.init_process_group("gloo")

class Noting(preparing.Trainer):
    def rounds(self):
        notes["images"] = self.dataset.indices.tolist()
        return super().rounds()

def noting_sum(self, tensor, sum_=Ranks.sum_):
    own = tensor.clone()
    sum_(self, tensor)
    if tensor.ndim == 2:
        notes.setdefault("gradient", {"own": own, "summed": tensor.clone()})
        notes.setdefault("norms", []).append(own.norm())

def noting_match(capture, dataset, views, match=preparing.match_corners):
    notes.setdefault("matched", []).append(sorted(dataset.indices.tolist()))
    return match(capture, dataset, views)

preparing.Trainer, preparing.match_corners, Ranks.sum_ = Noting, noting_match, noting_sum
out = f"{folder}/run-{rank}"
for name, steps, resume in (("new", 20, False), ("refused", 20, False), ("resumed", 24, True)):
    try:
        settings = nerfcli.read_config(config, {"max_steps": steps})
        pipeline = nerfcli.train(capture, settings, out=out, device="cpu", resume=resume)
        notes[name] = {**pipeline.state_dict(), "occupancy": pipeline.renderer.occupancy.bits}
    except nerfcli.UserError as error:
        notes[name] = str(error)
Ranks(rank, 2).sum_(total := torch.tensor([1.0 + rank]))
torch.save(notes | {"sum": total}, f"{folder}/{rank}.pt")
torch.distributed.destroy_process_group()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@contextmanager
def two_ranks(*words):
    """Two processes with torchrun's variables but no torchrun, which would end the survivor of a kill by itself."""
    shared = os.environ | {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "OMP_NUM_THREADS": "1",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen([sys.executable, *words], env=shared | {"RANK": rank, "LOCAL_RANK": rank}, **pipes)
        for rank in "01"
    ]
    try:
        yield ranks
    finally:
        for process in ranks:
            with process:
                process.kill()


@pytest.fixture
def endless(demo_capture, tiny_config, tmp_path):
    budget = ["--max-steps", "1000000", "--device", "cpu", "--checkpoint.every-seconds", "0"]
    with two_ranks(
        "-m", "nerfcli", "train", demo_capture, "--out", tmp_path, "--config", tiny_config, *budget
    ) as ranks:
        assert any("samples/s" in line for line in ranks[0].stderr)
        yield ranks


def test_ranks_share_out_the_images_and_stay_identical_while_only_the_first_writes(demo_capture, tiny_config, tmp_path):
    with two_ranks("-c", EACH_RANK, demo_capture, tiny_config, tmp_path) as ranks:
        for process in ranks:
            _, err = process.communicate(timeout=200)
            assert process.returncode == 0, err
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert sorted(first["images"] + second["images"]) == nerfcli.read_capture(demo_capture).indices("train")
    assert len(first["images"]) == len(second["images"])
    assert first["matched"] == [sorted(first["images"] + second["images"])] * 2  # when new, and when resumed
    assert first["sum"] == second["sum"] == 3
    own, other = first["gradient"]["own"], second["gradient"]["own"]
    usual = [torch.stack(notes["norms"]).median() for notes in (first, second)]  # one step's varies fourfold by chance
    assert 0.5 < usual[0] / usual[1] < 2 and not torch.equal(own, other)
    torch.testing.assert_close(first["gradient"]["summed"], own + other, rtol=0, atol=0)
    for start in ("new", "resumed"):
        torch.testing.assert_close(first[start], second[start], rtol=0, atol=0)
    assert not torch.equal(first["new"]["field.encoder.embeddings"], first["resumed"]["field.encoder.embeddings"])
    assert "holds a run already" in second["refused"] == first["refused"]
    assert read_header(tmp_path / "run-0").numbers["step"] == 24
    assert not (tmp_path / "run-1").exists()


def test_torchrun_resumes_one_ranks_run_on_two_and_prints_one_result(interrupt, demo_capture, tmp_path):
    interrupt(1)
    torchrun = [
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    ]
    train = ["nerfcli", "train", demo_capture, "--out", tmp_path / "run", "--resume", "--device", "cpu", "--json"]
    done = subprocess.run([sys.executable, "-m", *torchrun, "-m", *train], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["ranks"], report["steps"], report["finished"]) == (2, 12, True)
    assert done.stderr.count("from step 3") == 1


def test_a_signal_to_any_rank_saves_and_stops_them_all(endless, tmp_path):
    endless[1].terminate()
    outputs = [process.communicate(timeout=120)[0] for process in endless]
    assert [process.returncode for process in endless] == [143, 143]
    assert f"Stopped after {read_header(tmp_path).numbers['step']:,} steps" in outputs[0] and not outputs[1]


def test_when_a_rank_dies_the_other_exits_and_one_rank_resumes(endless, cli, demo_capture, tmp_path):
    endless[1].send_signal(signal.SIGKILL)
    _, err = endless[0].communicate(timeout=120)
    assert endless[0].returncode == 1
    assert "Lost contact with another rank" in err and "Traceback" not in err
    total = read_header(tmp_path).numbers["step"] + 2
    assert cli("train", demo_capture, "--out", tmp_path, "--resume", "--max-steps", total)[0] == 0
    assert read_header(tmp_path).numbers["step"] == total


# The first rank is busy for far longer than the others would wait for a beat, and then for ever.
BUSY = """
import time, torch
from datetime import timedelta
from nerfcli.training.housekeeping import heartbeat
from nerfcli.training.housekeeping import ranks

heartbeat.BEAT_SECONDS, heartbeat.MAX_SILENT_SECONDS, heartbeat.GRACE_SECONDS = 0.05, 1.5, 0.2
own = ranks.launched()
with ranks.joined(own, torch.device("cpu")):
    until = time.monotonic() + 2 * own.leads
    while time.monotonic() < until:
        pass
    print(own.from_each(own.rank), flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize(("ending", "cause"), [("SIGKILL", "it has stopped"), ("SIGSTOP", "no answer")])
def test_a_busy_rank_is_waited_for_and_itself_stops_when_another_dies_or_falls_silent(ending, cause):
    with two_ranks("-c", BUSY) as ranks:
        assert [process.stdout.readline() for process in ranks] == ["[0, 1]\n"] * 2
        ranks[1].send_signal(signal.Signals[ending])
        _, err = ranks[0].communicate(timeout=60)
    assert ranks[0].returncode == 1 and cause in err and "--resume" in err


def test_ranks_that_have_chosen_different_back_ends_are_refused(cli, demo_capture, tmp_path, monkeypatch):
    monkeypatch.setattr(Ranks, "from_each", lambda _, own: [own, "--device cuda --backend native"])
    status, _, errors = cli("train", demo_capture, "--out", tmp_path / "run", "--device", "cpu")
    assert status == 2 and "chosen differently" in errors and not (tmp_path / "run").exists()
