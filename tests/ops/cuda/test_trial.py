"""Kernels that fail their check must not stop a command that left the choice to `auto`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from nerfcli.ops import comparison, cuda, field_check, reference
from nerfcli.ops.cuda import cache, compiler, trial

CPU = torch.device("cpu")
# Runs each line as a new process would, on a card whose kernels do not compile.
BROKEN = """
import json, sys
from tests.ops.cuda.pretend_card import pretend_card
from tests.conftest import run_cli
from nerfcli.errors import NerfError
from nerfcli.ops import backends
from nerfcli.ops.cuda import compiler

def refuse(program, target):
    raise NerfError(f"Could not compile {program.file}. Use --backend reference.")

with pretend_card():
    compiler.compile_program = refuse
    for line in sys.argv[1:]:
        backends._failed.clear()
        print(json.dumps(run_cli(*line.split())))
"""


def test_a_wrong_kernel_fails_the_trial_each_time_and_a_pass_is_kept_until_the_compiler_changes(
    host, tmp_path, monkeypatch
):
    monkeypatch.setattr(trial, "presets", lambda: ["default"])
    monkeypatch.setattr(field_check, "USUAL_FIELDS", field_check.USUAL_FIELDS[1:])
    monkeypatch.setattr(comparison, "OUTPUTS", {})
    record, backend = cache.path_of_trial, cuda.CudaBackend(CPU)
    monkeypatch.setattr(cache, "path_of_trial", lambda target: tmp_path / record(target).name)
    with monkeypatch.context() as spoiled:
        spoiled.setattr(backend, "encode", lambda *arguments: 1.1 * reference.encode(*arguments))
        assert all("disagrees with its twin in plain torch: encode" in trial.failure(backend, CPU) for _ in range(2))
    for launches in (True, False, True):
        host.launches.clear()
        assert trial.failure(backend, CPU) is None and bool(host.launches) == launches
        if not launches:
            monkeypatch.setattr(compiler, "version", lambda: (99, 0))


def test_auto_goes_on_with_the_reference_on_the_card_and_a_choice_by_name_fails(demo_capture, tiny_config, tmp_path):
    train = f"train {demo_capture} --out run --config {tiny_config} --render.occupancy-threshold 0.001 --resume"
    view = "run --views 1 --resolution 16"
    going_on = [
        f"{train} --max-steps 2",
        f"{train} --max-steps 3",
        f"compare {view}",
    ]
    failing = [f"eval {view} --backend native", f"eval {view} --device cuda", "doctor"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", BROKEN, *going_on, *failing]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    for status, _, errors in results[: len(going_on)]:
        assert status == 0 and "cuda:0 (Pretend), reference back end" in errors, errors
        assert errors.count("failed their check (Could not compile") == 1 and "nerfcli doctor" in errors
    assert [(status, "Could not compile" in out + errors) for status, out, errors in results[-3:]] == [(1, True)] * 3
