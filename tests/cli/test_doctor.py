import json

import pytest
import torch

from nerfcli.errors import NerfError
from nerfcli.ops import cpu, reference


def test_doctor_reports_the_installation_and_every_op(cli):
    status, out, _ = cli("doctor", "--json", "--device", "cpu", "--backend", "native")
    report = json.loads(out)
    assert status == 0 and report["ok"] and (report["device"], report["backend"]) == ("cpu", "native")
    assert report["versions"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert report["cpu"]["kernels"] in report["cpu"]["instruction_sets"]
    assert len(report["gpus"]) == torch.cuda.device_count()
    names = {check["name"].split()[0] for check in report["checks"]}
    assert names == {
        "encode",
        "march",
        "wanted_bricks",
        "occupy",
        "optimize",
        "field",
    }


def test_doctor_never_compares_the_reference_with_itself(cli):
    status, out, _ = cli("doctor", "--device", "cpu", "--backend", "reference")
    assert status == 0 and "no kernel to check" in out and "differs" not in out


@pytest.mark.parametrize("wrong", ["forward", "backward"])
def test_doctor_notices_a_fused_kernel_that_is_wrong_in_one_pass(cli, monkeypatch, wrong):
    trace = cpu.fused.trace

    def spoiled(*arguments):
        result = trace(*arguments)
        part = result.color.detach() if wrong == "forward" else result.color - result.color.detach()
        return result._replace(color=result.color + 0.01 * part)

    monkeypatch.setattr(cpu.fused, "trace", spoiled)
    status, out, _ = cli("doctor", "--device", "cpu", "--backend", "native")
    assert (
        status == 1 and [line.split()[1] for line in out.splitlines() if line.startswith("MISMATCH")] == ["field"] * 2
    )


def test_doctor_names_a_wrong_kernel_and_fails(cli, monkeypatch):
    monkeypatch.setattr(cpu.CpuBackend, "encode", staticmethod(lambda *arguments: reference.encode(*arguments) * 1.001))
    status, out, _ = cli("doctor", "--device", "cpu", "--backend", "native")
    (line,) = (line for line in out.splitlines() if line.startswith("MISMATCH"))
    assert status == 1 and "encode" in line and "--backend reference" in out


def test_doctor_still_shows_the_versions_when_a_kernel_cannot_run(cli, monkeypatch):
    def march(*_):
        raise NerfError("The driver failed.")

    monkeypatch.setattr(cpu.CpuBackend, "march", staticmethod(march))
    status, out, _ = cli("doctor", "--device", "cpu", "--backend", "native")
    assert status == 1 and "torch" in out and "The driver failed." in out


@pytest.mark.parametrize("device", ["cuda:999", "gpu"])
def test_doctor_refuses_a_device_that_is_not_there(cli, device):
    status, out, errors = cli("doctor", "--device", device)
    assert (status, out) == (2, "") and "--device" in errors
