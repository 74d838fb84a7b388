"""From what a pose file says to a capture: its usable frames, named, sorted, split and sized."""

import difflib
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from fnmatch import translate
from pathlib import Path

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from nerfcli.config import DataConfig
from nerfcli.data.capture import Capture, FrameFiles, SparsePoints
from nerfcli.data.formats.listing import MILLIMETRE, Listing, some
from nerfcli.data.formats.optics import Optics
from nerfcli.data.image_files import read_header
from nerfcli.errors import UserError, log
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Size

FARTHEST = 1e15
MAX_STRETCH = 0.03
MAX_DROPPED = 0.001  # of the longer side: how far a term of the lens that is left out may move a pixel
QUARTER_TURNS = (5, 6, 7, 8)  # values of the EXIF tag
_NAMES_TO_SUGGEST_FROM = 5000


def assemble(listing: Listing, config: DataConfig) -> Capture:
    if not (shots := listing.shots):
        raise UserError(f"{listing.source} lists no frames. Export the poses again, or run `nerfcli poses`.")
    poses, sound = _rigid(np.stack([shot.pose for shot in shots]))
    files = {index: FrameFiles(shot.image, **shot.sides) for index, shot in enumerate(shots) if shot.image}
    _report_missing_images(listing)
    listed = _by_name(listing, _with_poses(listing, files, sound))
    names, firsts = list(listed), [indices[0] for indices in listed.values()]
    splits = split_frames(
        names, [{shots[index].split for index in each} for each in listed.values()], config.test_every
    )
    skipped = frames_to_skip(names, splits, config.skip)
    places = [place for place in range(len(names)) if place not in skipped]
    kept = [firsts[place] for place in places]
    _require_movement(poses[kept, :, 3], listing.source)

    optics, bounds = [shots[index].optics for index in kept], [shots[index].depth_bounds for index in kept]
    sizes, turns = _measure_pictures([files[index].image for index in kept], optics, listing.source)
    cameras = Cameras(
        torch.from_numpy(poses[kept]),
        torch.tensor([lens.intrinsics(size) for lens, size in zip(optics, sizes, strict=True)], dtype=torch.float64),
        torch.tensor(sizes),
        torch.tensor([lens.distortion for lens in optics], dtype=torch.float64),
        torch.tensor([int(lens.lens) for lens in optics]),
    )
    capture = Capture(
        source=listing.source,
        format=listing.format,
        names=[names[place] for place in places],
        splits=[splits[place] for place in places],
        cameras=cameras,
        files=[replace(files[index], apply_exif=turn) for index, turn in zip(kept, turns, strict=True)],
        skipped=[files[firsts[place]] for place in sorted(skipped)],
        unposed=[each for index, each in files.items() if not sound[index]],
        other_files=frozenset(path.absolute() for path in (listing.source, *listing.other_files)),
        depth_scale=config.depth_scale or listing.depth_scale or MILLIMETRE,
        max_depth=listing.max_depth,
        transparent_colors=listing.transparent_colors,
        points=_points(listing, kept),
        depth_bounds=torch.tensor(bounds, dtype=torch.float64) if all(bounds) else None,
        box_hint=_hint(listing.box),
        up_hint=_hint(listing.up),
        extras=listing.extras,
    )
    return replace(capture, doubts=(_folds(capture),)) if capture.folded else capture


def _rigid(poses: Array) -> tuple[Array, Array]:
    """The poses with the nearest rotations in place of scaled or rounded ones, and which poses mean anything."""
    finite = (np.abs(poses) < FARTHEST).all(axis=(1, 2))
    poses = np.where(finite[:, None, None], poses, 0)
    left, stretch, right = np.linalg.svd(poses[:, :, :3])
    return np.concatenate([left @ right, poses[:, :, 3:]], axis=2), stretch[:, 2] > 1e-4 * stretch[:, 0]


def _report_missing_images(listing: Listing) -> None:
    missing = [shot for shot in listing.shots if not shot.image]
    names = [shot.written for shot in missing]
    if len(missing) == len(listing.shots):
        raise UserError(
            f"None of the images that {listing.source} lists is there: {some(names)}. They are looked for in "
            f"{listing.finder.root}. Put them there, or name their folder with --data.images."
        )
    tests = [shot.written for shot in missing if shot.split == "test"]
    if tests and not any(shot.split == "test" and shot.image for shot in listing.shots):
        log.warning(
            f"The test split of {listing.source} has cameras but no images at all, so it is left out: {some(tests)}"
        )
        names = [shot.written for shot in missing if shot.split != "test"]
    elif tests:
        raise UserError(
            f"Test images of {listing.source} are missing: {some(tests)}. Scores without them could not be compared "
            "with others. Restore them, or take them out of the test split."
        )
    if names:
        log.warning(f"Skipping {len(names):,} of {len(listing.shots):,} frames, with no image: {some(names)}")


def _with_poses(listing: Listing, present: dict[int, FrameFiles], sound: Array) -> dict[int, FrameFiles]:
    broken = [listing.shots[index].written for index in present if not sound[index]]
    cause = "absent, NaN, infinite or without a rotation"
    if len(broken) == len(present):
        raise UserError(f"Every pose in {listing.source} is {cause}: {some(broken)}. Convert or pose them again.")
    if broken:
        log.warning(f"Skipping {len(broken):,} of {len(listing.shots):,} frames, whose pose is {cause}: {some(broken)}")
    return {index: files for index, files in present.items() if sound[index]}


def _by_name(listing: Listing, usable: dict[int, FrameFiles]) -> dict[str, list[int]]:
    """The shots of each image, sorted by name. No name leads out of a folder, since eval writes files by them."""
    root, folders = listing.finder.root, {files.image.parent for files in usable.values()}
    depth = len(Path(os.path.commonpath([root, *(folder for folder in folders if folder.anchor == root.anchor)])).parts)
    listed = defaultdict(list)
    for index, files in usable.items():
        listed["/".join(files.image.parts[depth if files.image.anchor == root.anchor else 1 :])].append(index)
    repeated = [name for name, each in listed.items() if len(each) > len({listing.shots[i].split for i in each})]
    if repeated:
        log.warning(
            f"Listed more than once in {listing.source}, and used with the first pose: {some(sorted(repeated))}"
        )
    return dict(sorted(listed.items()))


def _require_movement(positions: Array, source: Path) -> None:
    if len(positions) > 1 and np.ptp(positions, axis=0).max() <= 1e-12 * np.abs(positions).max():
        raise UserError(
            f"The cameras of {source} all have one position, so nothing shows depth. "
            "Check that the poses have translations and are not inverted, or take photographs from several places."
        )


def _hint(values: Array | None) -> Tensor | None:
    return torch.from_numpy(values) if values is not None and 0 < np.abs(values).max() < FARTHEST else None


def _points(listing: Listing, kept: list[int]) -> SparsePoints | None:
    if listing.points is None or not (finite := (np.abs(listing.points.positions) < FARTHEST).all(axis=1)).any():
        return None
    positions, track_lengths, viewers = listing.points
    frame_of = np.full(len(listing.shots) + 1, -1)
    frame_of[kept] = np.arange(len(kept))
    pairs = np.empty((len(viewers), 2), np.int64)
    pairs[:, 0] = np.where(finite, finite.cumsum() - 1, -1).repeat(track_lengths)
    pairs[:, 1] = frame_of[viewers]
    if pairs.min(initial=0) < 0:
        pairs = pairs[(pairs >= 0).all(axis=1)]
    return SparsePoints(torch.from_numpy(positions[finite]), torch.from_numpy(pairs))


def _measure_pictures(images: list[Path], optics: list[Optics], source: Path) -> tuple[list[Size], list[bool]]:
    """Each picture's size, and whether that is after the turn that its EXIF tag asks for."""
    sizes, headers, turns = [], [], []
    rescaled: list[str] = []
    stretched: list[str] = []
    worst_dropped = 0.0, ""
    for image, lens in zip(images, optics, strict=True):
        headers.append(header := read_header(image))
        size = header.width, header.height
        if fault := lens.fault(size):
            raise UserError(f"{source}: the camera of {image.name} has an impossible {fault}. Check its calibration.")
        stated, turned = lens.stated_size(size), size[::-1]
        sideways = _stretch(stated, turned) < min(_stretch(stated, size), MAX_STRETCH)
        turns.append(sideways and header.orientation in QUARTER_TURNS)
        sizes.append(size := turned if turns[-1] else size)
        worst_dropped = max(worst_dropped, _dropped(lens, size, source))
        if size == stated:
            continue
        mismatch = f"{image} is {size[0]}x{size[1]}, but its camera is {stated[0]:g}x{stated[1]:g}"
        if _stretch(stated, size) > MAX_STRETCH:
            cause = "It was turned after posing, and no EXIF tag says which way" if sideways else "The shapes differ"
            raise UserError(f"{mismatch} in {source}. {cause}. Use the pictures that were posed, or pose these anew.")
        (stretched if _stretch(stated, size) else rescaled).append(mismatch)
    if worst_dropped[0] > 0.001:
        pixels, term = worst_dropped
        log.warning(f"The lens of {source} is read without {term}, which moves no pixel by more than {pixels:.2g}.")
    # A half turn shows in no size, so it is treated as the capture's quarter turns are.
    if {turn for turn, header in zip(turns, headers, strict=True) if header.orientation in QUARTER_TURNS} == {True}:
        turns = [header.orientation > 1 for header in headers]
    if any(turns):
        log.info(f"Pictures turned by their EXIF tags, to match their cameras: {sum(turns):,}")
    if rescaled:
        log.info(f"Cameras scaled to their pictures: {len(rescaled):,}. {rescaled[0]}")
    if stretched:
        log.warning(
            f"Pictures of a slightly different shape than their cameras: {len(stretched):,}. {stretched[0]}. "
            "Each axis is scaled by its own ratio, which is wrong if they were cropped."
        )
    return sizes, [turn != header.opens_upright for turn, header in zip(turns, headers, strict=True)]


def _dropped(lens: Optics, size: Size, source: Path) -> tuple[float, str]:
    pixels, term = lens.worst_dropped(size)
    if not pixels <= max(0.25, MAX_DROPPED * max(size)):
        raise UserError(
            f"The lens of {source} has {term}, which is not supported, and moves pixels by up to {pixels:.2g}. "
            "Calibrate without it, or export undistorted pictures."
        )
    return pixels, term


def _stretch(stated: tuple[float, float], size: Size) -> float:
    """By what share the two shapes differ, past what rounding the smaller one's sides can explain."""
    x, y = size[0] / stated[0], size[1] / stated[1]
    rounding = 1 / min(size[0], stated[0]) + 1 / min(size[1], stated[1])
    return max(max(x, y) / min(x, y) - 1 - min(rounding, 0.1), 0)


def _folds(capture: Capture) -> str:
    share = max(capture.without_rays(index, (100, 100)).mean() for index in list(capture.folded)[:100])
    return (
        f"The distortion folds over, and cannot be undone, on up to {max(share, 0.01):.0%} of the pixels of "
        f"{some([capture.names[index] for index in capture.folded])}. They are left out. "
        "If they show the scene, the calibration failed: pose the photographs again, with a simpler lens model."
    )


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
