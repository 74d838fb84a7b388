"""The cameras.npz in which IDR and NeuS keep DTU's scans. See IDR's DATA_CONVENTION.md."""

import re
import zipfile
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from nerfcli.config import DataConfig
from nerfcli.data.formats.conventions import HALF_PIXEL, UNPOSED
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.listing import Listing, Shot, require_frame_count
from nerfcli.data.formats.optics import Optics, Term
from nerfcli.data.formats.pairing import in_place
from nerfcli.errors import UserError


def read_dtu(path: Path, config: DataConfig) -> Listing:
    matrices, finder = _read_matrices(path), Finder(path.parent)
    count = 1 + max((int(key[10:]) for key in matrices if key.startswith("world")), default=-1)
    folder = "image" if finder.place("image") else finder.images_folder(None) or "image"
    pictures, masks = (finder.folder(finder.root / name).pictures for name in (folder, "mask"))
    for name, found in (folder, pictures), ("mask", masks or pictures):
        if len(found) != count:
            raise UserError(
                f"{path} has {count:,} cameras, but {name}/ has {len(found):,} pictures. "
                "They are paired by their order, so restore those that were posed, and only those."
            )
    shots = [
        Shot(
            f"{folder}/{picture}",
            *_camera(matrices.get(f"world_mat_{index}", UNPOSED)[:3]),
            sides={"empty_mask": finder.root / "mask" / masks[index]} if masks else {},
        )
        for index, picture in enumerate(pictures)
    ]
    sphere = matrices.get("scale_mat_0")  # from the unit sphere round the object to the world
    box = None if sphere is None else sphere[:3, 3] + np.outer([-1, 1], np.linalg.norm(sphere[:3, :3], axis=1))
    return in_place(Listing(path, "DTU", finder, shots, box=box), config)


def _read_matrices(path: Path) -> dict[str, Array]:
    matrices = {}
    try:
        with zipfile.ZipFile(path) as archive:
            names = [
                name for name in archive.namelist() if re.fullmatch(r"(world_mat_[0-9]{1,9}|scale_mat_0)\.npy", name)
            ]
            require_frame_count(len(names) - 1, path)
            for name in names:
                with archive.open(name) as file:
                    # The header alone first, since numpy allocates whatever shape it states.
                    np.lib.format.read_magic(file)
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                    if shape not in ((3, 4), (4, 4)) or dtype.kind not in "fiu":
                        raise ValueError(f"{name} holds {dtype} of shape {shape}")
                    file.seek(0)
                    matrices[name.removesuffix(".npy")] = np.lib.format.read_array(file).astype(np.float64)
    except UserError:
        raise
    except Exception as error:  # zipfile and numpy report damage with many types of exception
        raise UserError(f"{path} is not a whole .npz file of 4x4 matrices: {error!s:.200}. Copy it again.") from error
    if not any(key.startswith("world") for key in matrices):
        raise UserError(f"{path} has no `world_mat_0`, so it is not a cameras.npz as IDR and NeuS keep it.")
    return matrices


def _camera(projection: Array) -> tuple[Array, Optics]:
    """Splits K [R | t] by an RQ decomposition, which is a QR decomposition with the rows reversed."""
    determinant = np.linalg.det(projection[:, :3])
    if not (np.isfinite(projection).all() and 0 < abs(determinant) < np.inf):
        return UNPOSED, Optics()
    projection = projection * np.sign(determinant)
    orthogonal, triangular = np.linalg.qr(projection[::-1, :3].T)
    calibration, to_camera = triangular.T[::-1, ::-1], orthogonal.T[::-1]
    signs = np.sign(calibration.diagonal())
    (fx, skew, cx), (_, fy, cy), _ = (calibration * signs / abs(calibration[2, 2])).tolist()
    pose = np.column_stack([to_camera.T * signs, np.linalg.solve(projection[:, :3], -projection[:, 3])])
    dropped = (Term("the skew", np.divide(skew, fx), 1),)
    return pose, Optics(fx=fx, fy=fy, cx=cx + HALF_PIXEL, cy=cy + HALF_PIXEL, dropped=dropped)
