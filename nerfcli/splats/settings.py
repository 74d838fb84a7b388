"""The choices of a fit, checked before any work. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from nerfcli import limits
from nerfcli.config import Between
from nerfcli.subject.settings import PlacementSettings


@dataclass(frozen=True, kw_only=True)
class SplatSettings(PlacementSettings):
    max_seconds: Annotated[float, Between(0.1, 1e7)] | None = None
    max_steps: Annotated[int, Between(1, 1e9)] | None = None
    count: Annotated[int, Between(1, limits.FITTED_SPLATS)] | None = None
    data: Path | None = None
