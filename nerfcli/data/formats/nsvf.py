"""NSVF's folders, in which Tanks and Temples and BlendedMVS are shared, and those of NeRF++."""

from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.listing import Listing, Shot
from nerfcli.data.formats.optics import Optics
from nerfcli.data.formats.pairing import in_place
from nerfcli.data.formats.plain_text import read_matrix, read_pose, read_rows
from nerfcli.errors import UserError


def read_nsvf(path: Path, config: DataConfig) -> Listing:
    """path: intrinsics.txt."""
    finder, optics = Finder(path.parent), _optics(path)
    files = finder.matching(finder.root / "pose", "*.txt")
    # Real scenes have no third part, and are scored on their second.
    splits = {"0_": "train", "1_": "val" if any(file.name.startswith("2_") for file in files) else "test", "2_": "test"}
    shots = []
    for file in files:
        sides = {"empty_mask": finder.picture(f"mask/{file.stem}")}
        shots.append(Shot(f"rgb/{file.stem}", read_pose(file), optics, splits.get(file.name[:2]), sides=sides))
    box = None
    if box_file := finder.exactly("bbox.txt"):
        files.append(box_file)
        corners = [value for row in read_rows(box_file) for value in row][:6]
        box = np.reshape(corners, (2, 3)) if len(corners) == 6 else None
    return in_place(Listing(path, "NSVF", finder, shots, files, box=box), config)


def read_nerf_plus_plus(path: Path, config: DataConfig) -> Listing:
    """path: any file in train/intrinsics/."""
    finder, shots, files = Finder(path.resolve().parent.parent.parent), [], []
    for folder, split in ("train", "train"), ("validation", "val"), ("test", "test"):
        for file in finder.matching(finder.root / folder / "pose", "*.txt"):
            if (lens := finder.exactly(f"{folder}/intrinsics/{file.name}")) is None:
                raise UserError(f"{file} has no file of its name in {folder}/intrinsics/. Copy the capture again.")
            shots.append(Shot(f"{folder}/rgb/{file.stem}", read_pose(file), _optics(lens), split))
            files += [file, lens]
    return in_place(Listing(path, "NeRF++", finder, shots, files), config)


def _optics(path: Path) -> Optics:
    """A matrix, or else f, cx and cy first on the first line."""
    rows = read_rows(path)
    if rows and len(rows[0]) in (3, 4) and [len(row) for row in rows] not in ([3] * 3, [4] * 3, [4] * 4):
        return Optics(fx=rows[0][0], cx=rows[0][1], cy=rows[0][2])
    (fx, _, cx, *_), (_, fy, cy, *_), *_ = read_matrix(path)
    return Optics(fx=fx, fy=fy, cx=cx, cy=cy)
