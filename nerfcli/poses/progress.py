"""Progress on standard error: a line for each stage, and on a terminal a bar below it."""

import logging

from tqdm import tqdm

log = logging.getLogger("nerfcli")


def stage(description: str, total: int | None, unit: str) -> tqdm:
    log.info("%s", description)
    return tqdm(total=total, unit=unit, leave=False, disable=None)
