"""The frames that look wrong, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from scipy.spatial import KDTree

from nerfcli.data.capture import Capture
from nerfcli.data.formats.colmap.reader import read_sightings
from nerfcli.data.formats.listing import some
from nerfcli.errors import UserError, log
from nerfcli.inspection.glances import Glance, badly_exposed, blurred, neighbours_of
from nerfcli.inspection.sequences import Jump, jumps, sequences, strays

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
    distances, matches = KDTree([view.pose.ravel() for view in views]).query(poses)
    for frame in np.flatnonzero(distances < 1e-6).tolist():
        view, size = views[matches[frame]], capture.cameras.sizes[frame].numpy()
        uv = capture.cameras.project(frame, torch.from_numpy(view.points))[0].numpy()
        misses = np.linalg.norm((uv - view.uv) * size / size.max(), axis=1)
        errors[frame] = np.median(np.nan_to_num(misses, nan=1).clip(max=1))
    return errors
