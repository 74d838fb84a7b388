"""The frames that look wrong, and why."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import scipy  # its parts load on first use, which is after training
import torch

from nerfcli.data.capture import Capture
from nerfcli.data.formats.colmap.reader import read_sightings
from nerfcli.data.formats.listing import some
from nerfcli.errors import UserError, log
from nerfcli.inspection.glances import Glance, badly_exposed, blurred, neighbours_of

Reason = Literal["pose", "blur", "exposure", "moving"]

MIN_FRAMES = 5  # with fewer, none can be called unlike the others
MISS = 0.003  # of the picture's longer side: a reprojection error under this is never suspect
MISS_OVER_USUAL = 4
LISTED = 25  # names in one message

_WORDS: dict[Reason, str] = {
    "pose": "Probably posed wrongly",
    "blur": "Blurred",
    "exposure": "Much lighter or darker than the views next to them",
    "moving": "Partly unlike the other views, as if something had moved",
}

MIN_SIGHTINGS = 5
MIN_SEQUENCE = 12
SMOOTH_TURN, SMOOTH_MOVE = 30.0, 0.5  # a sequence's usual step is under these: degrees, and a share of its spread
JUMP_TURN, JUMP_MOVE = 60.0, 0.5  # a jump is over one of these
JUMP_STEPS = 5  # and as long as this many of the steps round it
DETOUR_TURN, DETOUR_MOVE = 7.0, 0.15
DETOUR_OVER_USUAL = 10
DETOUR_STEPS = 1.5  # the way to a stray frame and back is this many times longer than its pictures explain
ALIKE = 0.4  # the correlation of two thumbnails that show the same
_AROUND = 9  # steps
_LAST_NUMBER = re.compile(r"(.*[^0-9]|)([0-9]{1,18})([^0-9/]*)", re.DOTALL)


class Jump(NamedTuple):
    before: int
    after: int
    degrees: float


@dataclass
class Findings:
    suspects: dict[str, list[Reason]] = field(default_factory=dict)
    """By frame name."""
    warnings: list[str] = field(default_factory=list)
    """About the capture as a whole."""
    held_out_psnr: float | None = None
    """After training: the median over a few held-out views, from a sample of their pixels."""

    def add(self, reason: Reason, names: Iterable[str]) -> None:
        for name in names:
            self.suspects[name] = [each for each in _WORDS if each in (reason, *self.suspects.get(name, ()))]
        self.suspects = dict(sorted(self.suspects.items()))

    def messages(self) -> Iterator[str]:
        """The warnings, and then the suspects by their reasons."""
        yield from self.warnings
        for reason, words in _WORDS.items():
            if names := [name for name, reasons in self.suspects.items() if reason in reasons]:
                rest = f" and {len(names) - LISTED:,} more, which --json names" if len(names) > LISTED else ""
                yield f"{words} ({reason}): {' '.join(name[-200:] for name in names[:LISTED])}{rest}"

    def advice(self) -> str:
        count = len(self.suspects)
        frames = "1 frame looks" if count == 1 else f"{count:,} frames look"
        return f"{frames} wrong: {some(list(self.suspects))}. A new run with --data.skip NAME ... leaves frames out."


def find_suspects(capture: Capture, glances: dict[int, Glance]) -> Findings:
    """glances: by frame. One that has none is judged by its reprojection error alone."""
    findings, frames = Findings(), sorted(glances)
    errors = reprojection_errors(capture)
    if np.isfinite(errors).any():
        limit = max(MISS, MISS_OVER_USUAL * float(np.nanquantile(errors, 0.25)))
        findings.add("pose", (capture.names[frame] for frame in np.flatnonzero(errors > limit)))
    if len(frames) < MIN_FRAMES:
        return findings
    names, poses = np.array(capture.names, object)[frames], capture.cameras.poses[frames].numpy()
    seen, neighbours = [glances[frame] for frame in frames], neighbours_of(capture.cameras.poses[frames])
    findings.add("blur", names[blurred(seen, neighbours)])
    findings.add("exposure", names[badly_exposed(seen, neighbours)])

    folds: list[Jump] = []
    for sequence in sequences(list(names), poses, np.stack([each.thumbnail for each in seen])):
        astray, found = strays(sequence), jumps(sequence)
        ends = {end for jump in found for end in jump[:2]}
        # Keypoints that agree with a small detour show that it was real. They agree with a jump as well.
        findings.add("pose", (names[frame] for frame in astray if frame in ends or not errors[frames[frame]] < MISS))
        folds += [jump for jump in found if jump.before not in astray and jump.after not in astray]
    if folds:
        findings.add("pose", (names[end] for jump in folds for end in jump[:2]))
        findings.warnings.append(_folded(names, folds))
    return findings


def _folded(names: np.ndarray, folds: list[Jump]) -> str:
    first = folds[0]
    others = f", and {len(folds) - 1:,} more time{'s' * (len(folds) > 2)}" if len(folds) > 1 else ""
    return (
        f"The cameras' path looks folded: it jumps between {names[first.before]} and {names[first.after]} with a turn "
        f"of {first.degrees:.0f} degrees{others}, though the pictures hardly change. Parts that look alike were "
        "probably taken for each other. Skipping frames will not mend that: find the poses again, with "
        "`nerfcli poses --matching neighbors`."
    )


def reprojection_errors(capture: Capture) -> np.ndarray:
    """How far a COLMAP model's points land from each frame's keypoints, as a share of its longer side, or NaN."""
    errors = np.full(len(capture), np.nan)
    if capture.format != "COLMAP" or capture.points is None:
        return errors
    try:
        sightings = read_sightings(capture.unpacked or capture.source)
        views = [view for view in sightings if len(view.points) >= MIN_SIGHTINGS]
    except (UserError, OSError) as error:  # nothing else needs the keypoints, and a long run may outlive its capture
        log.warning("The poses were not held against their keypoints. %s", error)
        return errors
    if not views:
        return errors
    # A view and its frame may have different names, but never different poses.
    poses = capture.cameras.poses.flatten(1).numpy()
    distances, matches = scipy.spatial.KDTree([view.pose.ravel() for view in views]).query(poses)
    for frame in np.flatnonzero(distances < 1e-6).tolist():
        view, size = views[matches[frame]], capture.cameras.sizes[frame].numpy()
        uv = capture.cameras.project(frame, torch.from_numpy(view.points))[0].numpy()
        misses = np.linalg.norm((uv - view.uv) * size / size.max(), axis=1)
        errors[frame] = np.median(np.nan_to_num(misses, nan=1).clip(max=1))
    return errors


@dataclass(frozen=True)
class Sequence:
    """A video, or photographs taken in a row, whose path may jump although its pictures do not."""

    frames: np.ndarray  # [N] indices, in the order in which they were taken
    poses: np.ndarray  # [N, 3, 4], with positions in units of their spread
    gaps: np.ndarray  # [N - 1]: how many usual steps lie between the frames' numbers, and at least 1
    changes: np.ndarray  # [N - 1]: 1 less the correlation of each picture with the next

    def steps(self, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The turn in degrees, and the move, from each frame to a later one."""
        first, second = self.poses[:-stride], self.poses[stride:]
        cosines = ((first[..., :3] * second[..., :3]).sum((1, 2)) - 1) / 2
        return _degrees(cosines), np.linalg.norm(first[..., 3] - second[..., 3], axis=1)

    @property
    def explained(self) -> np.ndarray:
        """[N - 1]: how many times longer than those round it a step may be, since its pictures differ that much."""
        return np.sqrt((self.changes / _around(self.changes).clip(1e-4)).clip(1))


def _degrees(cosines: np.ndarray) -> np.ndarray:
    return np.degrees(np.arccos(cosines.clip(-1, 1)))


def _around(values: np.ndarray) -> np.ndarray:
    return scipy.ndimage.median_filter(values, _AROUND, mode="mirror")


def sequences(names: list[str], poses: np.ndarray, thumbnails: np.ndarray) -> Iterator[Sequence]:
    """The groups of frames whose names differ only in their last number, and whose cameras follow each other."""
    groups = defaultdict(list)
    for index, name in enumerate(names):
        if match := _LAST_NUMBER.fullmatch(name.rpartition(".")[0] or name):
            groups[match[1], match[3]].append((int(match[2]), index))
    for group in groups.values():
        if len(group) < MIN_SEQUENCE:
            continue
        numbers, frames = np.array(sorted(group)).T
        own, pictures = poses[frames], thumbnails[frames].reshape(len(frames), -1)
        own[..., 3] /= np.median(np.linalg.norm(own[..., 3] - own[..., 3].mean(0), axis=1)) or 1
        pictures = pictures - pictures.mean(1, keepdims=True)
        pictures /= np.linalg.norm(pictures, axis=1, keepdims=True).clip(1)
        gaps = (np.diff(numbers) / max(np.median(np.diff(numbers)), 1)).clip(1)
        sequence = Sequence(frames, own, gaps, np.square(np.diff(pictures, axis=0)).sum(1) / 2)
        turns, moves = sequence.steps()
        if np.median(turns) < SMOOTH_TURN and np.median(moves) < SMOOTH_MOVE:
            yield sequence


def jumps(sequence: Sequence) -> list[Jump]:
    """At a cut the pictures jump too. Where only the cameras do, like parts were taken for each other."""
    forward = sequence.poses[..., 2]
    turns, moves = _degrees((forward[:-1] * forward[1:]).sum(1)), sequence.steps()[1]
    allowed = JUMP_STEPS * np.maximum(sequence.gaps, sequence.explained)
    far = (turns > np.maximum(JUMP_TURN, allowed * _around(turns))) | (
        moves > np.maximum(JUMP_MOVE, allowed * _around(moves))
    )
    steps = np.flatnonzero(far & (sequence.changes < 1 - ALIKE))
    return [Jump(int(sequence.frames[step]), int(sequence.frames[step + 1]), float(turns[step])) for step in steps]


def strays(sequence: Sequence) -> list[int]:
    """The frames to which the path makes a detour, to go on afterwards as if it had not."""
    found = np.zeros(len(sequence.frames) - 2, bool)
    for step, direct, least in zip(sequence.steps(), sequence.steps(2), (DETOUR_TURN, DETOUR_MOVE), strict=True):
        way, usual = step[:-1] + step[1:], _around(step) * np.maximum(sequence.gaps, sequence.explained)
        detour = (way - direct) / 2
        # Without its share of the way, the wobble at either end of a jump would count.
        long = detour > np.maximum(way / 6, max(least, DETOUR_OVER_USUAL * np.median(detour)))
        found |= (
            long
            & (way > DETOUR_STEPS * (usual[:-1] + usual[1:]))
            & (detour == scipy.ndimage.maximum_filter1d(detour, 3))
        )
    return sequence.frames[1:-1][found].tolist()
