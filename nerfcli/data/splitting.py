"""Which frames are held out, and which --data.skip names."""

import difflib
import posixpath
import re
import unicodedata
from collections import defaultdict
from fnmatch import translate

from nerfcli.data.formats.listing import some
from nerfcli.errors import UserError, log

_NAMES_TO_SUGGEST_FROM = 5000


def split_frames(names: list[str], claimed: list[set[str | None]], test_every: int) -> list[str]:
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


def frames_to_skip(names: list[str], splits: list[str], patterns: tuple[str, ...]) -> set[int]:
    """The indices of the frames that any of the patterns matches."""
    if not patterns:
        return set()
    spellings = _Spellings(names)
    matches = {pattern: spellings.matching(pattern) for pattern in patterns}
    skipped = set().union(*matches.values())
    if unmatched := [pattern for pattern, found in matches.items() if not found]:
        nearest = difflib.get_close_matches(unmatched[0][-200:], names[:_NAMES_TO_SUGGEST_FROM], n=1, cutoff=0)[0]
        log.warning(f"--data.skip: no frame matches {some(unmatched)}. The frames have names such as {nearest}.")
    if "train" in splits and all(index in skipped for index, split in enumerate(splits) if split == "train"):
        raise UserError(f"--data.skip {some(patterns)} leaves no frame to train on. Give a narrower pattern.")
    if skipped:
        held_out = sum(splits[index] != "train" for index in skipped)
        counts = f"{len(skipped):,} of {len(names):,} frames" + f", {held_out:,} of them held out" * bool(held_out)
        log.info(f"--data.skip leaves out {counts}: {some([names[index] for index in sorted(skipped)])}")
    return skipped


def _plain(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _tails(path: str) -> list[str]:
    """The path, and then what is left of it without each of its leading folders."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class _Spellings:
    """The ways to write each frame's name: whole, or without its leading folders, its suffix or its capitals."""

    def __init__(self, names: list[str]) -> None:
        self._whole = {_plain(name): index for index, name in enumerate(names)}
        self._loose: dict[str, set[int]] = defaultdict(set)
        for name, index in self._whole.items():
            for tail in _tails(name.casefold()):
                self._loose[tail].add(index)
                self._loose[posixpath.splitext(tail)[0]].add(index)

    def matching(self, pattern: str) -> set[int]:
        """A name as it stands wins over its reading as a pattern, so that IMG[1].jpg means itself."""
        pattern = _plain(pattern).rstrip(",")
        if pattern in self._whole:
            return {self._whole[pattern]}
        if pattern.casefold() in self._loose:
            return self._loose[pattern.casefold()]
        # A shell completes a name with the capture's folder in front of it.
        for tail in _tails(pattern):
            if tail in self._whole:
                return {self._whole[tail]}
        for tail in _tails(pattern.casefold()):
            if tail != pattern.casefold() and not re.match(r"[^*?[]+/", tail):
                break  # or a mistyped folder before a * would match every frame
            fits = re.compile(f"{translate(tail)}|{translate(tail + '/*')}").match
            if found := {index for spelling, frames in self._loose.items() if fits(spelling) for index in frames}:
                return found
        return set()
