"""From what a user names to a capture, in one pass: locate and detect, read, split, attach masks and depth."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.archive import is_archive, unpacked
from nerfcli.data.assembly import assemble
from nerfcli.data.borders import with_borders
from nerfcli.data.capture import Capture
from nerfcli.data.depth_agreement import with_fitting_depth
from nerfcli.data.formats.colmap.reader import largest_model
from nerfcli.data.formats.detection import Candidate
from nerfcli.data.locating import locate
from nerfcli.data.masks import NO_MASKS, with_masks
from nerfcli.errors import UserError, log


def read_capture(path: Path | str, config: DataConfig | None = None) -> Capture:
    """Read a capture's folder, its pose file or its zip. Of the photographs, little but the headers is read."""
    path, config = Path(path), config or DataConfig()
    if not is_archive(path):
        return _first_usable(*locate(path), config)
    top = unpacked(path)
    try:
        capture = _first_usable(*locate(top, zipped=True), config)
    except UserError as error:
        raise UserError(str(error).replace(str(top), str(path))) from error
    return replace(capture, source=path, unpacked=capture.source, other_files=capture.other_files | {path.absolute()})


def _first_usable(folder: Path, candidates: list[Candidate], config: DataConfig) -> Capture:
    failures = []
    for candidate in candidates:
        try:
            capture = _read(candidate, config)
        except UserError as error:
            failures.append(error)
            continue
        for failure in failures:
            log.warning(f"Using {capture.source}, since an earlier pose file is unusable. {failure}")
        if later := [str(other.files[0].relative_to(folder)) for other in candidates[len(failures) + 1 :]]:
            log.info(f"Using {capture.source}. Passed over: {', '.join(later)}. To take another, name it as DATA.")
        for doubt in capture.doubts:
            log.warning(doubt)
        return capture
    raise UserError("\nAnd then: ".join(dict.fromkeys(map(str, failures))))


def _read(candidate: Candidate, config: DataConfig) -> Capture:
    """The split comes before the rest, which opens no skipped frame and learns from no held-out one."""
    with np.errstate(all="ignore"):  # what overflows is no number, and its frame is skipped
        listing = candidate.read(largest_model(candidate.files), config)
    capture = assemble(listing, config)
    capture = replace(capture, files=with_masks(listing.finder, capture.files, config))
    insists = config.depth_scale is not None
    capture = with_fitting_depth(capture, insists, has_unit=insists or listing.depth_scale is not None)
    return capture if config.ignore_masks == NO_MASKS else with_borders(capture)
