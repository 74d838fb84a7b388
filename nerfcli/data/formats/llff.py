"""LLFF's poses_bounds.npy: one row for each image, in the order of their names."""

from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy import ndarray as Array

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.listing import Listing, Shot, require_frame_count
from nerfcli.data.formats.optics import Optics
from nerfcli.errors import UserError


def read_llff(path: Path, config: DataConfig) -> Listing:
    rows = _read_rows(path)
    finder = Finder(path.parent)
    folder = finder.images_folder(config.images)
    if folder is None:
        raise UserError(f"{path} has no pictures in images/ or images_N/ beside it. Name their folder: --data.images.")
    inside = finder.folder(finder.root / folder)
    names = (
        inside.pictures if len(inside.pictures) == len(rows) else inside.photographs or finder.pictures_under(folder)
    )
    if len(names) != len(rows):
        raise UserError(
            f"{path} has {len(rows):,} poses, but {folder}/ has {len(names):,} pictures. The poses have no names, so "
            "they cannot be paired. Restore the pictures that were posed, and only those, or use the COLMAP model."
        )
    shots = []
    for name, row in zip(names, rows, strict=True):
        down, right, back, position, (height, width, focal) = row[:15].reshape(3, 5).T
        pose = np.stack([right, down, -back, position], axis=1)
        optics = Optics(width=float(width), height=float(height), fx=float(focal), fy=float(focal))
        image = finder.root / folder / name
        shots.append(Shot(f"{folder}/{name}", pose, optics, image=image, depth_bounds=(row[15], row[16])))
    return Listing(path, "LLFF", finder, shots)


def _read_rows(path: Path) -> Array:
    try:
        # Mapping holds the declared shape against the file's length, and allocates nothing.
        rows = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError, SyntaxError, TypeError, TokenError) as error:
        raise UserError(f"{path} is not a whole .npy array of numbers. Copy or export it again.") from error
    if rows.ndim != 2 or rows.shape[1] != 17 or rows.dtype.kind not in "fiu":
        raise UserError(f"{path} holds {rows.dtype} of shape {rows.shape}, but LLFF's poses are N rows of 17 numbers.")
    require_frame_count(len(rows), path)
    return np.array(rows, np.float64)
