"""`nerfcli doctor`."""

import os
import platform
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING, Any

from nerfcli.cli.common import DeviceOptions, JsonOption, Result, choose_backend
from nerfcli.config import FieldConfig
from nerfcli.errors import NerfError

if TYPE_CHECKING:
    from nerfcli.ops.backends import Choice

PACKAGES = ("nerfcli", "torch", "numpy", "cuda-bindings", "pycolmap")


@dataclass(kw_only=True)
class Options(JsonOption, DeviceOptions):
    """Show versions and devices, and compare each kernel with its twin in plain torch. A mismatch exits with 1."""


def run(options: Options) -> Result:
    from nerfcli.ops import cards

    choice = choose_backend(options, on_trial=False)  # a kernel that fails must show below
    count, obstacle = cards.count()
    data = {
        "versions": _versions(),
        "system": platform.platform(),
        "cpu": _cpu(),
        "gpus": _gpus(count),
        "gpu_obstacle": choice.obstacle or obstacle,
        "device": str(choice.device),
        "backend": choice.backend,
        **_comparison(choice),
    }
    return Result("\n".join(_lines(data, choice)), data, 0 if data["ok"] else 1)


def _versions() -> dict[str, str | None]:
    import torch

    installed = {name: next((it.version for it in metadata.distributions(name=name)), None) for name in PACKAGES}
    return {"python": platform.python_version(), **installed, "torch_cuda": torch.version.cuda}


def _cpu() -> dict[str, Any]:
    import torch

    from nerfcli.ops.cpu import modules

    reason = modules.why_unavailable()
    return {
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "instruction_sets": modules.instruction_sets(),
        "kernels": None if reason else modules.chosen(),
        "obstacle": reason,
    }


def _gpus(count: int) -> list[dict[str, Any]]:
    import torch

    from nerfcli.ops import cards, driver
    from nerfcli.ops.cuda import cache, compiler

    def gpu(device: torch.device) -> dict[str, Any]:
        reason = cards.why_unusable(device) or compiler.why_unavailable(device)
        properties = torch.cuda.get_device_properties(device)
        return {
            "device": str(device),
            "name": properties.name,
            "capability": f"{properties.major}.{properties.minor}",
            "memory_bytes": properties.total_memory,
            "driver_cuda": None if reason else "{}.{}".format(*driver.version()),
            "kernels": None if reason else compiler.describe(device),
            "cache": cache.folder(),
            "obstacle": reason,
        }

    return [gpu(torch.device("cuda", index)) for index in range(count)]


def _comparison(choice: "Choice") -> dict[str, Any]:
    from nerfcli.ops import comparison, field_check

    try:
        results = comparison.everything(choice.ops, choice.device, FieldConfig().level_dim)
        results += field_check.check_usual_fields(choice.ops, choice.device) if choice.ops.fuses else []
    except (NerfError, RuntimeError) as error:
        return {"checks": [], "failure": str(error), "ok": False}
    checks = [result._asdict() | {"ok": result.agrees} for result in results]
    return {"checks": checks, "failure": None, "ok": all(result.agrees for result in results)}


def _kernels(hardware: dict[str, Any]) -> str:
    return f"no kernels, because {hardware['obstacle']}" if hardware["obstacle"] else f"kernels: {hardware['kernels']}"


def _lines(data: dict[str, Any], choice: "Choice") -> list[str]:
    versions, cpu = data["versions"], data["cpu"]
    rows = [
        ("Versions", ", ".join(f"{name} {version}" for name, version in versions.items() if version)),
        ("System", data["system"]),
        ("CPU", f"using {cpu['threads']} of {cpu['cores']} threads; {_kernels(cpu)}"),
        *(
            (gpu["device"], f"{gpu['name']}, {gpu['memory_bytes'] / 2**30:.1f} GiB; {_kernels(gpu)}")
            for gpu in data["gpus"]
        ),
    ]
    if not data["gpus"]:
        cause = "torch finds no NVIDIA card or driver" if versions["torch_cuda"] else "this torch is built without CUDA"
        rows.append(("GPU", f"none: {data['gpu_obstacle'] or cause}"))
    lines = [f"{label:<10}{text}" for label, text in (*rows, ("Chosen", choice.description))]
    checks = [
        f"{'ok' if check['ok'] else 'MISMATCH':<10}{check['name']:<24}"
        f"differs from its twin by {check['error']:.1e}, of {check['tolerance']:.0e} allowed"
        for check in data["checks"]
    ]
    verdict = "Every op agrees with its twin." if data["ok"] else "Use --backend reference, and report this output."
    if not checks:
        verdict = "There is no kernel to check: the reference back end is the twin."
    return [*lines, "", *checks, data["failure"] or verdict]
