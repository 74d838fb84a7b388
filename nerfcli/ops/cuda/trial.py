"""Tries all the kernels before a command relies on them. A pass is kept on disk, so only the first start waits."""

import torch

from nerfcli.config.files import presets, read_config
from nerfcli.errors import NerfError
from nerfcli.ops import comparison, field_check
from nerfcli.ops.cuda import cache, compiler
from nerfcli.ops.staged import Backend


def failure(backend: Backend, device: torch.device) -> str | None:
    """Why the kernels cannot be trusted on this card, with the remedy."""
    record = cache.path_of_trial(f"{compiler.target(device)}")
    if cache.read(record):
        return None
    try:
        level_dims = sorted({read_config(name).field.level_dim for name in presets()})
        results = [it for level_dim in level_dims for it in comparison.everything(backend, device, level_dim)]
        results += field_check.check_usual_fields(backend, device)
        if wrong := [it.name for it in results if not it.agrees]:
            raise NerfError(f"A CUDA kernel disagrees with its twin in plain torch: {', '.join(wrong)}")
    except (NerfError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        return (
            f"the CUDA kernels failed their check ({cause:.300}). "
            "Update the driver and nerfcli; if it still fails, report the output of `nerfcli doctor`"
        )
    cache.write(record, b"passed")
    return None
