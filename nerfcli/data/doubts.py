"""Faults in a capture that spoil training without stopping it, and so are looked for whenever it is read."""

import logging
from contextlib import suppress
from dataclasses import replace

from nerfcli.data.capture import Capture
from nerfcli.data.depth_agreement import DepthFit, measure_depth
from nerfcli.data.formats.listing import some
from nerfcli.data.images import without_rays
from nerfcli.errors import UserError

log = logging.getLogger("nerfcli")


def with_doubts(capture: Capture, insists: bool, has_unit: bool) -> Capture:
    """Depth gets the unit that fits the cameras, unless the user `insists` on one.

    If none fits, and nothing says that it `has_unit`, it is most likely a network's guess, and is left out.
    """
    doubts, depth = _folds(capture), None
    with suppress(UserError):  # a depth image that cannot be read is reported when it is needed
        depth = measure_depth(capture)
    if depth and depth.better_scale and not insists:
        log.info(
            f"The depth images fit the cameras in steps of {depth.better_scale:g}, not {capture.depth_scale:g}. "
            "--data.depth-scale chooses."
        )
        growth = depth.better_scale / capture.depth_scale
        capture = replace(capture, depth_scale=depth.better_scale, max_depth=capture.max_depth * growth)
        depth = measure_depth(capture)
    elif depth and not depth.fits:
        doubts.append(_misfit(capture, depth, has_unit))
        if not has_unit:
            files = [replace(each, depth=None, confidence=None) for each in capture.files]
            capture = replace(capture, files=files, other_files=frozenset(capture.all_paths))
    for doubt in doubts:
        log.warning(doubt)
    return replace(capture, depth_agreement=depth.share if depth else None, doubts=tuple(doubts))


def _misfit(capture: Capture, depth: DepthFit, has_unit: bool) -> str:
    if depth.better_scale:
        remedy = f"They would with --data.depth-scale {depth.better_scale:g}."
    elif has_unit:
        remedy = "Check the poses. --train.depth-weight 0 trains without depth."
    else:
        remedy = "They are left out. Check the poses, or insist on a unit with --data.depth-scale."
    return (
        f"The depth images do not fit the cameras in steps of {capture.depth_scale:g}: neighbouring frames agree on "
        f"{depth.share:.0%} of what both see. {remedy}"
    )


def _folds(capture: Capture) -> list[str]:
    if not capture.folded:
        return []
    share = max(without_rays(capture, index, (100, 100)).mean() for index in list(capture.folded)[:100])
    return [
        f"The distortion folds over, and cannot be undone, on up to {max(share, 0.01):.0%} of the pixels of "
        f"{some([capture.names[index] for index in capture.folded])}. They are left out. "
        "If they show the scene, the calibration failed: pose the photographs again, with a simpler lens model."
    ]
