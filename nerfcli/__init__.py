"""Photographs to a neural radiance field. Names load on first use, so that `nerfcli --help` needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nerfcli.checkpoint import load
    from nerfcli.config import Config
    from nerfcli.config.files import read_config
    from nerfcli.data.capture import Capture
    from nerfcli.data.dataset import Dataset
    from nerfcli.data.reading import read_capture
    from nerfcli.errors import NerfError, UserError
    from nerfcli.evaluation.evaluate import evaluate
    from nerfcli.fields.grid_encoder import GridEncoder
    from nerfcli.fields.grid_field import GridField
    from nerfcli.geometry.cameras import Cameras
    from nerfcli.geometry.rays import Crop, Rays
    from nerfcli.ops.protocols import Field
    from nerfcli.pipeline import Pipeline
    from nerfcli.rendering.renderer import VolumeRenderer
    from nerfcli.sampling.pixels import PixelSampler
    from nerfcli.sampling.rays import RaySampler
    from nerfcli.training.objective import Step
    from nerfcli.training.run import train

_MODULES = {
    "Cameras": "geometry.cameras",
    "Capture": "data.capture",
    "Config": "config",
    "Crop": "geometry.rays",
    "Dataset": "data.dataset",
    "Field": "ops.protocols",
    "GridEncoder": "fields.grid_encoder",
    "GridField": "fields.grid_field",
    "NerfError": "errors",
    "Pipeline": "pipeline",
    "PixelSampler": "sampling.pixels",
    "RaySampler": "sampling.rays",
    "Rays": "geometry.rays",
    "Step": "training.objective",
    "UserError": "errors",
    "VolumeRenderer": "rendering.renderer",
    "evaluate": "evaluation.evaluate",
    "load": "checkpoint",
    "read_capture": "data.reading",
    "read_config": "config.files",
    "train": "training.run",
}
__all__ = list(_MODULES)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nerfcli' has no attribute {name!r}")
    return getattr(import_module(f"nerfcli.{_MODULES[name]}"), name)
