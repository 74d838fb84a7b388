"""Progress on standard error: a line for each stage, and on a terminal a bar below it."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from tqdm import tqdm

log = logging.getLogger("nerfcli")


class Stage(NamedTuple):
    description: str
    total: int | None
    unit: str


# Takes a stage as it begins, and then how much of it is done.
Tell = Callable[[Stage | int], None]


def stage(description: str, total: int | None, unit: str) -> tqdm:
    log.info("%s", description)
    return tqdm(total=total, unit=unit, leave=False, disable=None)
