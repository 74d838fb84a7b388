"""Which frames train, and which are held out."""

import logging

from nerfcli.data.formats.listing import some

log = logging.getLogger("nerfcli")


def choose_splits(names: list[str], claimed: list[set[str | None]], test_every: int) -> list[str]:
    """A split for each of the sorted names. claimed: the splits that the pose file lists each frame in."""
    own = [next((split for split in ("test", "val") if split in claims), "train") for claims in claimed]
    if "train" in own and set(own) != {"train"}:
        leaks = [name for name, claims, split in zip(names, claimed, own, strict=True) if "train" in claims - {split}]
        if leaks:
            log.warning(f"Listed both for training and as held out, and so not trained on: {some(leaks)}")
        return own
    if test_every and any(claims != {None} for claims in claimed):
        log.info(f"The capture's split holds out no frames, or all of them, so one in {test_every} is held out.")
    return ["test" if test_every and index % test_every == 0 else "train" for index in range(len(names))]
